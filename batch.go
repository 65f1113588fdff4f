package idemstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/idemstore/idemstore/internal/rounds"
	"github.com/idemstore/idemstore/internal/supervise"
)

// A Batch describes a job that does each of many items once, however often it
// is run. A rerun skips finished items without writing, whatever their order,
// and tries failed ones again.
type Batch[T any] struct {
	// Key names an item. It is required. Start it with the job's name if jobs
	// share a store. An item whose key came earlier in the input waits for that
	// one, and so succeeds at most once.
	Key func(T) string

	// Fingerprint, if set, returns an item's content. An item whose content has
	// changed since its key was used is reported, not run.
	Fingerprint func(T) []byte

	// Do does an item's work and returns the result to keep. It is required.
	// Errors and panics end the claim as in the function [Do].
	Do func(ctx context.Context, claim *Claim, item T) ([]byte, error)

	// Workers is how many items run at once. The default is 1.
	Workers int

	// Ahead lets that many more items hold a claim, waiting for a worker or for
	// their result's commit, so that many share each sync. A crash leaves up to
	// Workers+Ahead items interrupted. With the default of 0, those are only the
	// ones that were running.
	Ahead int

	// TTL is how long an item is remembered. The default is [Forever].
	TTL time.Duration

	// Resume runs interrupted items, as with [WithResume], instead of
	// reporting them.
	Resume bool

	// Progress, if set, is called once for each item whose outcome is final,
	// one call at a time, with the counts so far. The job waits for it. For an
	// item done now, err is nil or [ErrResultDropped]. Otherwise it is the item's
	// own error, [ErrCompleted], [ErrMismatch], [ErrInterrupted] or [ErrInProgress].
	Progress func(item T, err error, counts BatchCounts)
}

// BatchCounts says what became of a job's items.
type BatchCounts struct {
	Done        int // done in this run
	Skipped     int // done before
	Failed      int // failed and did nothing; a rerun tries them again
	Changed     int // not run, because their fingerprint has changed
	Interrupted int // outcome unknown, from this run or an earlier one
	InProgress  int // not run, because another caller holds them
}

// maxWindow bounds Workers and Ahead, and so a job's memory.
const maxWindow = 1 << 20

// Run does the items that are not done yet. An item's failure does not stop the
// job, so a nil error means only that every item was counted: look at the counts
// for what is left.
//
// The job stops if items yields an error, the store fails or ctx ends. Running
// items then finish, or see ctx end, and those claimed but not started are
// released. Run returns only when items has yielded again or returned, so a
// source that can block should watch ctx too. A panic in one of b's functions
// stops the job in the same way, and then carries on in Run's caller.
func (b Batch[T]) Run(ctx context.Context, s *Store, items iter.Seq2[T, error]) (BatchCounts, error) {
	switch {
	case b.Key == nil || b.Do == nil:
		return BatchCounts{}, errors.New("idemstore: Batch.Key and Batch.Do are required")
	case b.Workers < 0 || b.Workers > maxWindow || b.Ahead < 0 || b.Ahead > maxWindow:
		return BatchCounts{}, fmt.Errorf("idemstore: Batch.Workers (%d) and Batch.Ahead (%d) must be from 0 to %d", b.Workers, b.Ahead, maxWindow)
	case b.TTL < 0:
		return BatchCounts{}, fmt.Errorf("idemstore: Batch.TTL is negative (%v)", b.TTL)
	}
	b.Workers = cmp.Or(b.Workers, 1)
	b.TTL = cmp.Or(b.TTL, Forever)
	job := &batchJob[T]{ctx: ctx, batch: b, store: s, group: supervise.NewGroup(ctx)}
	config := rounds.Config{Group: job.group, Workers: b.Workers, Window: b.Workers + b.Ahead, Logger: s.opts.Logger}
	err := rounds.Run(job, job.tasks(items), config)
	return job.counts, err
}
