package idemstore

import (
	"context"
	"errors"
	"fmt"

	"github.com/idemstore/idemstore/internal/values"
)

// Do runs fn once for key. Later calls get the value that it returned, with
// replayed set. Where [Store.Begin] would refuse for another reason, so does Do.
//
// An error from fn aborts the claim, so that the work can be tried again. But
// the work may have landed if ctx has ended, or if the error is a timeout or a
// cancellation (gRPC's too) or a child's death by a signal. Then Do abandons the
// claim, as it does if fn panics. No such list is complete: see [Options.Strict].
// To say which it was, fn can return [NotDone], or call [Claim.Abort] or
// [Claim.Abandon] itself.
//
// Once fn has succeeded Do returns its value, even beside [ErrResultDropped] or
// [ErrNotRecorded]. If fn has ended the claim with [CompleteTx], Do returns the
// value that was stored, as a replay will.
//
// The value is stored by a [Codec]. A type of which nothing would be kept is
// refused before fn runs. A stored value that does not fit a T is an error, never
// a reason to run again; a struct may gain and lose fields.
func Do[T any](ctx context.Context, s *Store, key string,
	fn func(context.Context, *Claim) (T, error), opts ...Option,
) (v T, replayed bool, err error) {
	t, err := termsOf(key, opts)
	if err != nil {
		return v, false, err
	}
	if err := values.Storable[T](s.codecFor(&t)); err != nil {
		return v, false, err
	}
	c, rec, err := s.begin(ctx, key, t)
	if err != nil {
		return replay[T](s, &t, &rec, err)
	}
	defer c.Abandon()

	v, err = fn(withClaim(ctx, c), c)
	if c.outcome() == Completed {
		v, err = completedValue(c, v, err)
		return v, false, err
	}
	if err != nil {
		if endErr := c.end(s.failure(ctx, err)); endErr != nil && !errors.Is(endErr, ErrClaimDone) {
			err = errors.Join(err, endErr)
		}
		return v, false, err
	}
	return v, false, c.end(s.completion(encodeValue(s, &t, &v)))
}

// completedValue returns Do's results for a function that completed c itself,
// and then returned v and fnErr.
func completedValue[T any](c *Claim, v T, fnErr error) (T, error) {
	c.mu.Lock()
	how := c.txEnding
	c.mu.Unlock()
	switch {
	case how == nil: // by Complete, whose bytes need not be a value
		return v, fnErr
	case how.dropped != nil && errors.Is(fnErr, ErrResultDropped):
		return v, fnErr
	case how.dropped != nil:
		return v, errors.Join(fnErr, how.dropped)
	}
	stored, err := decodeValue[T](c.store, &c.terms, how.result)
	if err != nil {
		return v, errors.Join(fnErr, fmt.Errorf("%w as Do's type: CompleteTx stored another: %w", ErrResultDropped, err))
	}
	return stored, fnErr
}

// replay turns a refusal by Begin into Do's results.
func replay[T any](s *Store, t *terms, rec *Record, refusal error) (v T, replayed bool, err error) {
	if !errors.Is(refusal, ErrCompleted) {
		return v, false, refusal
	} else if rec.ResultDropped {
		return v, true, refusal
	}
	v, err = decodeValue[T](s, t, rec.Result)
	return v, true, err
}
