package job

import (
	"context"
	"errors"
	"iter"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/list"
)

// A Source is the list and the command of an [Each]: [Lines] or [Rows].
type Source interface {
	// length counts the items, repeats included, or is [list.UnknownLength].
	length() int

	// isTyped reports whether items are still being typed at a terminal.
	isTyped() bool

	// idFields is nil unless the items are rows.
	idFields() []string

	// hasTwinOfID reports whether a row has a field that is named like an id field, but for case or spaces.
	hasTwinOfID() (bool, error)

	// compare may read the standing of all the items at once, which spares a call to the store for
	// each. It fails if the list contradicts what is stored.
	compare(ctx context.Context, store *idemstore.Store, keys ItemKeys) error

	// items yields the items, once. It tells warn of what may not be as the user thinks.
	items(ctx context.Context, warn notef) iter.Seq2[item, error]
}

// notef prints a message for the user.
type notef func(format string, args ...any)

// An item is a line or a row, with its command. The text of a row is its id.
type item struct {
	list.Item

	// standing is as it was when the job began. A repeat stands as finished, so that an item is tried
	// once even if it fails. An item that stands as finished has no command.
	standing standing

	args        []string
	fingerprint []byte
}

// storedItems yields the items of just the period of keys. It passes over damaged records: an item
// that has one is not taken for finished, and fails when it is claimed.
func storedItems(ctx context.Context, store *idemstore.Store, keys ItemKeys) iter.Seq2[StoredItem, error] {
	return func(yield func(StoredItem, error) bool) {
		for stored, err := range keys.List(ctx, store, 0) {
			if errors.Is(err, idemstore.ErrCorrupt) || err == nil && (stored.Period != keys.Period || stored.Cut) {
				continue
			}
			if !yield(stored, err) {
				return
			}
		}
	}
}
