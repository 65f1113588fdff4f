package idemstore

import (
	"context"

	"github.com/idemstore/idemstore/internal/doubt"
)

// NotDone marks err as a failure that had no effect, such as a declined card.
// Returned from the function of [Do], [Step] or a [Batch], it lets the work run
// again: also under [Options.Strict], for a timeout, and after the context has
// ended. It does not clear a step that is in doubt, or a resumed claim.
//
// The mark holds when the error is wrapped. Of errors that are joined, it covers
// only those that have it. The result has err's text, and [errors.Is] and
// [errors.As] see through it. NotDone(nil) is nil.
func NotDone(err error) error { return doubt.NotDone(err) }

// mayHaveLanded reports whether work that failed with err might have had its
// effect all the same.
func (s *Store) mayHaveLanded(ctx context.Context, err error) bool {
	return doubt.MayHaveLanded(ctx, err, s.opts.Strict)
}

// failure returns the ending for work that returned err.
func (s *Store) failure(ctx context.Context, err error) ending {
	if s.mayHaveLanded(ctx, err) {
		return ending{state: Interrupted}
	}
	return ending{state: Aborted}
}
