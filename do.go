package idemstore

import (
	"context"
	"errors"
	"fmt"

	"github.com/idemstore/idemstore/internal/doubt"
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
// [ErrNotRecorded]. If fn has completed the claim itself, as with [CompleteTx], Do
// returns the value that was stored, as a replay will.
//
// The value is stored by a [Codec]. A type of which nothing would be kept is
// refused before fn runs. A stored value that does not fit a T is an error, never
// a reason to run again; a struct may gain and lose fields.
func Do[T any](ctx context.Context, s *Store, key string,
	fn func(context.Context, *Claim) (T, error), opts ...Option,
) (v T, replayed bool, err error) {
	options, err := s.beginOptions(key, opts)
	if err != nil {
		return v, false, err
	}
	if err := values.Storable[T](options.codec); err != nil {
		return v, false, err
	}
	claim, record, err := s.begin(ctx, key, &options)
	if err != nil {
		return replay[T](s, options.codec, &record, err)
	}
	v, err = runAndEnd(ctx, claim, &options, fn)
	return v, false, err
}

// runAndEnd runs Do's function, and ends its claim by how that went.
func runAndEnd[T any](ctx context.Context, c *Claim, options *beginOptions, fn func(context.Context, *Claim) (T, error)) (T, error) {
	c.madeByDo = true
	defer c.Abandon()
	ctx, stop := c.workContext(ctx, options)
	defer stop()

	v, err := fn(ctx, c)
	switch {
	case c.outcome() == Completed:
		return completedValue(c, v, err)
	case err == nil:
		err = c.end(valueCompletion(c.store, c.codec, &v))
		return v, err
	}
	endErr := c.end(c.store.failure(ctx, err))
	if endErr != nil && !errors.Is(endErr, ErrClaimDone) {
		return v, errors.Join(err, endErr)
	}
	return v, err
}

// CompleteValue is [Claim.Complete] with v stored as [Do] would store it, so that
// Do replays it. A type that Do would refuse is refused here too: the claim then
// stays open, and [Claim.Abort] acts as [Claim.Abandon].
func CompleteValue[T any](c *Claim, v T) error {
	if err := values.Storable[T](c.codec); err != nil {
		return c.failCompletion(err)
	}
	return c.end(valueCompletion(c.store, c.codec, &v))
}

// workContext returns the context for c's work. Where callers resume or force
// keys, a peer may repeat the work once its owner counts as dead, so the context
// ends before that. Elsewhere that would only turn successes into doubt.
func (c *Claim) workContext(ctx context.Context, options *beginOptions) (context.Context, context.CancelFunc) {
	ctx = withClaim(ctx, c)
	if remote := c.store.remote; remote != nil && (options.resume || options.force) {
		return remote.WatchOwner(ctx, c.row.Token)
	}
	return ctx, func() {}
}

// completedValue returns Do's results for a function that completed c itself,
// and then returned v and fnErr.
func completedValue[T any](c *Claim, v T, fnErr error) (T, error) {
	c.mu.Lock()
	done := c.valueEnding
	c.mu.Unlock()
	switch {
	case done.dropped != nil && errors.Is(fnErr, ErrResultDropped):
		return v, fnErr
	case done.dropped != nil:
		return v, errors.Join(fnErr, done.dropped)
	}
	stored, err := decodeValue[T](c.store, c.codec, done.result)
	switch {
	case err == nil:
		return stored, fnErr
	case !done.isValue: // the bytes given to Complete may be meant for Begin or Get
		return v, fnErr
	}
	return v, errors.Join(fnErr, fmt.Errorf("%w as Do's type: the claim was completed with another: %w", ErrResultDropped, err))
}

// replay turns a refusal by Begin into Do's results.
func replay[T any](s *Store, codec Codec, record *Record, refusal error) (v T, replayed bool, err error) {
	if !errors.Is(refusal, ErrCompleted) {
		return v, false, refusal
	}
	if record.ResultDropped {
		return v, true, refusal
	}
	v, err = decodeValue[T](s, codec, record.Result)
	return v, true, err
}

// NotDone marks err as a failure that had no effect, such as a declined card.
// Returned from the function of [Do], [Step] or a [Batch], it lets the work run
// again: also under [Options.Strict], for a timeout, and after the context has
// ended. It does not clear a step that is in doubt, or a resumed claim.
//
// The mark holds when the error is wrapped. Of errors that are joined, it covers
// only those that have it. The result has err's text, and [errors.Is] and
// [errors.As] see through it. NotDone(nil) is nil.
func NotDone(err error) error { return doubt.NotDone(err) }

// failure returns the ending for work that returned err.
func (s *Store) failure(ctx context.Context, err error) ending {
	if doubt.MayHaveLanded(ctx, err, s.opts.Strict) {
		return ending{state: Interrupted}
	}
	return ending{state: Aborted}
}
