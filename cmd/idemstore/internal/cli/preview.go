package cli

import (
	"cmp"
	"errors"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/console"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/process"
)

// previewJob calls fn with the store opened read-only, and with its tracker. If the job would create
// the store, fn gets nil and a tracker that must not be used.
func previewJob(db *database, fn func(*idemstore.Store, process.Tracker) error) error {
	store, err := db.open(readOnly)
	if errors.Is(err, errNoStore) {
		return fn(nil, process.Tracker{})
	}
	if err != nil {
		return err
	}
	tracker, err := db.tracker()
	if err == nil {
		err = fn(store, tracker)
	}
	return cmp.Or(err, store.Close())
}

// warnOfMissingProgram is for a dry run, which may be made before the program is in place.
func warnOfMissingProgram(program string) {
	if _, err := process.Find(program); err != nil {
		console.Notef("a real run would fail to start: %v", err)
	}
}

// noStoreYet is added to a dry run's summary, since a mistyped --db makes everything look new.
const noStoreYet = "There is no store yet, so everything is new. If there should be one, check --db and IDEMSTORE_DB."
