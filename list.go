package idemstore

import (
	"context"
	"fmt"
	"iter"

	"github.com/idemstore/idemstore/internal/backend"
)

// A Filter picks records. The zero Filter picks all.
type Filter struct {
	Prefix string // the key starts with this
	State  State  // zero: any
}

// List yields the records that match f, in no particular order. It reads a page
// at a time, so the loop may call any method of the store. Listing the keys that
// are in progress or interrupted is cheap, however many are completed.
//
// No key appears twice. A record that is written after the loop has started may
// be left out, or shown as it was before. A damaged record yields [ErrCorrupt],
// and the loop may carry on past it; any other error is the last thing yielded.
func (s *Store) List(ctx context.Context, f Filter) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		if f.State != 0 && !f.State.valid() {
			yield(Record{}, fmt.Errorf("idemstore: the filter has the unknown state %d", f.State))
			return
		}
		for row, err := range s.backend.List(ctx, f.Prefix, backend.State(f.State)) {
			if !yield(recordOf(&row), err) {
				return
			}
		}
	}
}
