package idempg

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/idemstore/idemstore/internal/storeerr"
)

var (
	errGaveUp   = errors.New("idempg: gave up on the server")
	errNoAnswer = errors.New("the server did not answer in time")
)

// withCause adds to the reason why a call stopped trying what had kept it from
// succeeding, if anything had.
func withCause(reason, obstacle error) error {
	if obstacle == nil {
		return reason
	}
	return fmt.Errorf("%w: %w", reason, obstacle)
}

// withoutDeadline keeps the store's own time limits from being mistaken for the
// end of a caller's context.
func withoutDeadline(err error) error {
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return errNoAnswer
	}
	return err
}

// whyCutShort returns an error if the store has closed or ctx has ended. obstacle is
// what had kept the call from succeeding, if anything had.
func (db *database) whyCutShort(ctx context.Context, obstacle error) error {
	switch {
	case db.open.Err() != nil:
		return storeerr.ErrClosed
	case ctx.Err() != nil:
		return withCause(ctx.Err(), obstacle)
	}
	return nil
}

// retry calls try until it succeeds or fails for good, ctx ends, the store closes
// or its patience runs out. try is told how often it has failed.
func (db *database) retry(ctx context.Context, try func(failures int) error) error {
	started := time.Now()
	var backoff backoff
	var obstacle error
	for failures := 0; ; failures++ {
		if err := db.whyCutShort(ctx, obstacle); err != nil {
			return err
		}
		if time.Since(started) > db.timing.patience() {
			return withCause(errGaveUp, obstacle)
		}
		err := try(failures)
		if err == nil || !isTransient(err) {
			return err
		}
		if ctx.Err() == nil {
			obstacle = withoutDeadline(err)
		}
		_ = backoff.pause(ctx) // its error is ctx's, which is checked next
	}
}

// run makes one try at a transaction outside the lanes, which Close cuts short.
func (db *database) run(ctx context.Context, failures int, queries ...query) error {
	ctx, cancel := context.WithTimeout(ctx, db.timing.attempt(failures))
	defer cancel()
	defer context.AfterFunc(db.life, cancel)()
	return db.conns.transact(ctx, queries...)
}
