package idemstore

import (
	"bytes"
	"context"
	"fmt"
	"sync"

	"github.com/idemstore/idemstore/internal/backend"
)

// A Claim is the right to do one key's work. It lasts until it is ended or its
// store is closed, however long that takes, and is safe for concurrent use.
//
// The first of [Claim.Complete], [Claim.Abort], [Claim.Abandon] and [Claim.Release]
// ends it, and later calls return [ErrClaimDone]. They return once the ending is on disk,
// and take no context: a caller that has gone away must not stop an outcome
// from being recorded. An ending that cannot be written returns
// [ErrNotRecorded] and leaves the key [Interrupted]. One that comes after another
// caller has taken the key changes nothing, and returns [ErrClaimLost]. If the key
// has no record by then, Complete still records it.
type Claim struct {
	store       *Store
	reservation reservation
	row         backend.Row // as the claim's own commit left it
	codec       Codec
	resumed     bool
	madeByDo    bool

	mu               sync.Mutex // guards the fields below
	steps            stepLog
	completionFailed bool    // its holder tried to complete it, and could not
	endsAs           State   // zero until an ending has started
	recorded         bool    // that ending is durable
	valueEnding      *ending // that ending, if Do is to return its value
	// tentative is closed when an ending in the caller's own transaction has been
	// made, or has failed and left the claim open. It is nil if there is none.
	tentative chan struct{}
}

// newClaim returns a claim on row, for which the key is yet to be reserved.
func (s *Store) newClaim(row *backend.Row, options *beginOptions) *Claim {
	c := &Claim{store: s, codec: options.codec, resumed: resumes(row, options)}
	c.reservation = reservation{key: row.Key, claim: c, active: &s.active}
	return c
}

// grant makes c its caller's, now that its write is durable.
func (c *Claim) grant(write *backend.Write, result *backend.Result) {
	c.row = backend.Row{Key: write.Key, Content: write.Content, Token: result.Row.Token, Version: result.Row.Version}
	c.row.StartedAt = result.Row.StartedAt
	c.steps.inherit(result.Steps)
	c.row.StepNames = c.steps.finishedNames()
	c.reservation.enter(working)
}

// Complete records that the work is done, with its result. A result over
// [Options.MaxResultSize] is dropped: the key is completed all the same, and
// Complete returns [ErrResultDropped].
func (c *Claim) Complete(result []byte) error {
	if c.madeByDo {
		result = bytes.Clone(result) // Do reads it after the caller may have reused it
	}
	return c.end(c.store.completion(result, nil))
}

// Abort records that this attempt did nothing beyond its finished steps, so the
// next Begin gets a claim. If there are no such steps the record is removed.
//
// Where doubt remains, Abort acts as [Claim.Abandon]: on a resumed claim, while
// a step is running or has run without being recorded, and after [CompleteTx]
// has failed through no fault of its function.
func (c *Claim) Abort() error { return c.end(ending{state: Aborted}) }

// Abandon records that the outcome is unknown, which leaves the key
// [Interrupted]. Defer it right after Begin, as you would a rollback.
func (c *Claim) Abandon() error { return c.end(ending{state: Interrupted}) }

// Release records that the caller has checked, and nothing happened beyond the
// finished steps. It is [Claim.Abort], except that it frees the key despite any
// doubt: the next Begin gets a claim, with those steps.
func (c *Claim) Release() error { return c.end(ending{state: Aborted, checked: true}) }

// Resumed reports whether an earlier attempt's outcome is unknown, in which
// case some of the work may have been done already.
func (c *Claim) Resumed() bool { return c.resumed }

// Record returns the key's record while the claim holds it, with the steps
// finished so far. For how it stands after the claim's end, use [Store.Get].
func (c *Claim) Record() Record {
	row := c.currentRow()
	return recordOf(&row)
}

func (c *Claim) currentRow() backend.Row {
	c.mu.Lock()
	defer c.mu.Unlock()
	row := c.row
	row.StepNames = c.steps.finishedNames()
	return row
}

// outcome returns the state in which the claim is known to have left its key.
func (c *Claim) outcome() State {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.endsAs == 0:
		return InProgress
	case !c.recorded:
		return Interrupted
	}
	return c.endsAs
}

// failCompletion notes that the work is done, as far as its caller knows, though
// err kept that from being recorded. It returns err.
func (c *Claim) failCompletion(err error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.completionFailed = true
	return err
}

// confirm fails unless the key is still this claim's, so that more work may start.
func (c *Claim) confirm(ctx context.Context) error {
	if err := c.store.checkOpen(ctx); err != nil {
		return err
	}
	held, err := c.store.backend.ConfirmClaim(ctx, c.row.Key, c.row.Token)
	if err == nil && !held {
		return ErrClaimLost
	}
	return err
}

// completion returns the ending for work that is done. Its result is dropped if
// it is too large, or if making it failed with encodeErr.
func (s *Store) completion(result []byte, encodeErr error) ending {
	done := ending{state: Completed}
	limit := s.opts.MaxResultSize
	switch {
	case encodeErr != nil:
		done.dropped = fmt.Errorf("%w: %w", ErrResultDropped, encodeErr)
	case len(result) > limit:
		done.dropped = fmt.Errorf("%w: it has %d bytes, and the limit is %d", ErrResultDropped, len(result), limit)
	default:
		done.result = result
	}
	return done
}

func (c *Claim) end(end ending) error {
	write, ok := c.startEnding(end)
	if !ok {
		return ErrClaimDone
	}
	c.reservation.enter(writing)
	result := c.store.commit(context.Background(), &write)
	if err := c.finishEnding(&result); err != nil {
		return err
	}
	return end.dropped
}

// startEnding returns the write that ends the claim, unless an ending has started
// already. The write's result must be passed to finishEnding.
func (c *Claim) startEnding(end ending) (write backend.Write, ok bool) {
	c.mu.Lock()
	for c.tentative != nil {
		decided := c.tentative
		c.mu.Unlock()
		<-decided
		c.mu.Lock()
	}
	if c.endsAs != 0 {
		c.mu.Unlock()
		return backend.Write{}, false
	}
	c.tentative = end.tentative
	if c.madeByDo && end.state == Completed {
		c.valueEnding = new(end)
	}
	end.state = endState(end, c.resumed || c.completionFailed || c.steps.inDoubt())
	c.endsAs = end.state
	c.mu.Unlock()

	// No step joins the queue from now on. Those in it go before the ending.
	if c.steps.queue != nil {
		c.steps.queue.Close()
	}
	row := c.currentRow()
	return endingWrite(&row, row.StepNames, end), true
}

// finishEnding frees the key, and returns an error unless the ending is durable.
func (c *Claim) finishEnding(result *backend.Result) error {
	err := recordingError(result)
	c.mu.Lock()
	c.recorded = err == nil
	c.mu.Unlock()
	c.reservation.release()
	return err
}

// recordingError says why a step or an ending was not recorded, if it was not.
func recordingError(result *backend.Result) error {
	switch {
	case result.Err != nil:
		return fmt.Errorf("%w: %w", ErrNotRecorded, result.Err)
	case result.Conflict:
		return ErrClaimLost
	}
	return nil
}
