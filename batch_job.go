package idemstore

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/idemstore/idemstore/internal/backend"
	"github.com/idemstore/idemstore/internal/rounds"
	"github.com/idemstore/idemstore/internal/supervise"
)

// A batchJob is one run of a Batch, as a [rounds.Job]. It applies the store's rules
// to each item, when package rounds says that its turn has come.
type batchJob[T any] struct {
	ctx    context.Context // Run's, which the items' work is given
	batch  Batch[T]
	store  *Store
	group  *supervise.Group
	counts BatchCounts
}

// A task is one item on its way through a run.
type task[T any] struct {
	item    T
	options beginOptions
	asked   time.Time   // when its turn came, if the store is observed
	row     backend.Row // as it was last seen, or is guessed to be
	err     error       // why the item is refused, or how its work failed

	claim    *Claim
	write    backend.Write // its claim, and later its ending
	ran      bool
	endsHere bool // write is the ending, since the item's function has made none
}

func (j *batchJob[T]) tasks(items iter.Seq2[T, error]) iter.Seq2[*task[T], error] {
	return func(yield func(*task[T], error) bool) {
		for item, err := range items {
			if err != nil {
				yield(nil, fmt.Errorf("idemstore: read the batch's items: %w", err))
				return
			}
			if !yield(j.newTask(item), nil) {
				return
			}
		}
	}
}

// newTask takes the first look at an item's key, which spares the coordinator.
func (j *batchJob[T]) newTask(item T) *task[T] {
	s := j.store
	key := j.batch.Key(item)
	t := &task[T]{item: item}
	t.options = beginOptions{ttl: j.batch.TTL, ownTTL: true, resume: j.batch.Resume, codec: s.opts.Codec}
	if j.batch.Fingerprint != nil {
		sum := sha256.Sum256(j.batch.Fingerprint(item))
		t.options.fingerprint = sum[:]
	}
	t.err = checkKey("key", key)
	if t.err != nil {
		return t
	}
	t.row, _, t.err = s.firstLook(j.group.Stopping, key, &t.options)
	t.row.Result = nil // a batch has no use for it
	mayPass := t.row.State == backend.InProgress || errors.Is(t.err, ErrLocked)
	if mayPass && !s.opts.ReadOnly {
		// By the item's turn the claim, which may be this run's own, can be over and
		// the file free. The commit that tries to claim the key will tell.
		t.row, t.err = backend.Row{Key: key}, nil
	}
	return t
}

func (j *batchJob[T]) Key(t *task[T]) string { return t.row.Key }

func (j *batchJob[T]) Reserve(t *task[T]) (bool, *rounds.Rival) {
	s := j.store
	t.asked = s.startTiming()
	for t.err == nil {
		t.err = checkClaimable(&t.row, &t.options)
		if t.err != nil {
			break
		}
		claim := s.newClaim(&t.row, &t.options)
		other, err := s.locks.reserve(&claim.reservation)
		switch {
		case err != nil:
			t.err = err
		case other == nil:
			t.claim = claim
			t.write = claimWrite(&t.row, &t.options)
			return true, nil
		case other.phase == working:
			t.row = other.claim.currentRow()
		default:
			await := func() error { return s.awaitRival(j.group.Stopping, other) }
			return false, &rounds.Rival{Changed: other.changed, Await: await}
		}
	}
	return false, nil
}

func (j *batchJob[T]) Commit(returned, reserved []*task[T]) (granted, undecided []*task[T]) {
	ending := slices.DeleteFunc(slices.Clone(returned), func(t *task[T]) bool { return !t.endsHere })
	results := j.write(ending, reserved)
	for i, t := range ending {
		if err := t.claim.finishEnding(&results[i]); err != nil {
			t.err = errors.Join(t.err, err)
			j.group.Stop(err)
		}
	}
	for i, t := range reserved {
		if j.takeClaim(t, &results[len(ending)+i]) {
			granted = append(granted, t)
		} else {
			undecided = append(undecided, t)
		}
	}
	return granted, undecided
}

// write returns the results of the endings, and then those of the claims.
func (j *batchJob[T]) write(ending, reserved []*task[T]) []backend.Result {
	ctx := j.group.Stopping
	writes := make([]backend.Write, 0, len(ending)+len(reserved))
	for _, t := range ending {
		ctx = context.Background() // an outcome is recorded whatever happens
		t.claim.reservation.enter(writing)
		writes = append(writes, t.write)
	}
	for _, t := range reserved {
		writes = append(writes, t.write)
	}
	results := make([]backend.Result, len(writes))
	if len(writes) > 0 {
		j.store.backend.Commit(ctx, writes, results)
	}
	return results
}

// takeClaim reports whether t's claim was written. If not, t has an error or a
// fresh row on which to decide again.
func (j *batchJob[T]) takeClaim(t *task[T], result *backend.Result) bool {
	if result.Err == nil && !result.Conflict {
		t.claim.grant(&t.write, result)
		_, _ = j.store.answer(j.group.Stopping, t.asked, &t.claim.row, nil) // only to be counted
		return true
	}
	t.claim.reservation.release()
	t.row, t.err = result.Row, result.Err
	t.row.Key = t.write.Key
	return false
}

// Work does a claimed item, and readies its ending for the next commit.
func (j *batchJob[T]) Work(t *task[T]) {
	end := ending{state: Aborted}
	defer func() {
		end.result = bytes.Clone(end.result) // the worker may reuse its memory
		t.write, t.endsHere = t.claim.startEnding(end)
	}()
	if err := j.checkStart(t); err != nil {
		j.group.Stop(err)
		return
	}
	ctx, stop := t.claim.workContext(j.ctx, &t.options)
	defer stop()

	// This stands if the function does not return.
	t.ran = true
	t.err = supervise.ErrNoReturn
	end = ending{state: Interrupted}
	j.group.Protect(func() {
		result, err := j.batch.Do(ctx, t.claim, t.item)
		if err != nil {
			end, t.err = j.store.failure(ctx, err), err
			return
		}
		end = j.store.completion(result, nil)
		t.err = end.dropped
	})
}

// checkStart fails if the run is stopping, or the item's key may be in other hands.
func (j *batchJob[T]) checkStart(t *task[T]) error {
	if j.batch.Ahead == 0 { // the claim is fresh from its commit
		return j.store.checkOpen(j.group.Stopping)
	}
	return t.claim.confirm(j.group.Stopping)
}

func (j *batchJob[T]) CountRun(t *task[T]) {
	state := t.claim.outcome()
	switch {
	case !t.ran:
	case state == Completed && errors.Is(t.err, ErrResultDropped):
		j.count(t, &j.counts.Done, t.err)
	case state == Completed:
		j.count(t, &j.counts.Done, nil)
	case state == Interrupted && t.err == nil:
		j.count(t, &j.counts.Interrupted, ErrInterrupted)
	case state == Interrupted:
		j.count(t, &j.counts.Interrupted, errors.Join(t.err, ErrInterrupted))
	case t.err == nil:
		j.count(t, &j.counts.Failed, ErrClaimDone)
	default:
		j.count(t, &j.counts.Failed, t.err)
	}
}

func (j *batchJob[T]) CountRefusal(t *task[T]) {
	_, err := j.store.answer(j.group.Stopping, t.asked, &t.row, t.err)
	switch {
	case errors.Is(err, ErrCompleted):
		j.count(t, &j.counts.Skipped, err)
	case errors.Is(err, ErrMismatch):
		j.count(t, &j.counts.Changed, err)
	case errors.Is(err, ErrInterrupted):
		j.count(t, &j.counts.Interrupted, err)
	case errors.Is(err, ErrInProgress):
		j.count(t, &j.counts.InProgress, err)
	case errors.Is(err, ErrInvalidKey), errors.Is(err, ErrCorrupt):
		j.count(t, &j.counts.Failed, err)
	default:
		j.group.Stop(err)
	}
}

func (j *batchJob[T]) count(t *task[T], counter *int, err error) {
	*counter++
	if j.batch.Progress != nil && !j.group.Panicked() {
		j.group.Protect(func() { j.batch.Progress(t.item, err, j.counts) })
	}
}
