package idemstore

import (
	"context"
	"fmt"

	"github.com/idemstore/idemstore/internal/backend"
	"github.com/idemstore/idemstore/internal/embedded"
)

// Open opens the store at path. If the file is missing or empty it becomes a
// new store, with mode 0600 and any missing folders 0700. A file that holds
// anything else is refused and left as it is. opts may be nil.
//
// Unless [Options.Shared] is set, the file is locked until [Store.Close].
func Open(path string, opts *Options) (*Store, error) {
	return openFile(path, opts, embedded.Config{})
}

func openFile(path string, opts *Options, config embedded.Config) (*Store, error) {
	return newStore(opts, func(common backend.Config) (backend.Backend, error) {
		config.Config = common
		file, err := embedded.Open(path, config)
		if err != nil {
			return nil, fmt.Errorf("open %s: %w", path, err)
		}
		return file, nil
	})
}

// A RepairReport says what [Repair] saved and what it could not.
type RepairReport struct {
	// Records counts the records copied whole.
	Records int
	// Entries counts the entries of the caller's data that were copied.
	Entries int
	// Doubtful counts the records known to have existed but unreadable. Their
	// keys are [Interrupted] in the new store, so their work does not run again
	// unasked. List cannot show those whose key was lost too.
	Doubtful int
	// Losses has a sentence for each kind of loss. If it is empty, there was none.
	Losses []string
}

// Repair copies what can still be read of the store at from, which must not be
// in use, into a new store at to. It never changes from and never replaces a
// file. Read the report before putting the copy to use: the work of a key that
// is gone without a trace can run again.
func Repair(ctx context.Context, from, to string) (RepairReport, error) {
	report, err := embedded.Repair(ctx, from, to)
	if err != nil {
		return RepairReport{}, fmt.Errorf("repair %s: %w", from, err)
	}
	return RepairReport(report), nil
}
