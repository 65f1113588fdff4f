package idemstore

import (
	"context"
	"errors"
	"slices"

	"github.com/idemstore/idemstore/internal/backend"
)

// maxRefusals bounds the items that one round passes over, so that a long run of
// finished ones does not hold up the round's endings.
const maxRefusals = 1024

// coordinate runs rounds until the input is used up or the run is stopping, and
// every claim has ended.
func (r *batchRun[T]) coordinate() {
	input, stopping := r.input, r.group.Stopping.Done()
	for {
		if r.group.Stopping.Err() != nil {
			input, stopping = nil, nil
			r.waiting, r.rival = nil, nil
		}
		if input == nil && len(r.waiting) == 0 && len(r.held) == 0 {
			close(r.claimed)
			return
		}
		if r.rival != nil && len(r.held) == 0 {
			// With nothing else to wait for, a wait that cannot end is noticed.
			if err := r.store.awaitRival(r.group.Stopping, r.rival); err != nil {
				r.group.Stop(err)
			}
			r.rival = nil
			continue
		}

		hasRoom := len(r.held) < cap(r.claimed)
		var more <-chan *task[T]
		var rivalDone <-chan struct{}
		switch {
		case r.rival != nil:
			rivalDone = r.rival.changed
		case hasRoom && len(r.waiting) == 0:
			more = input
		case hasRoom && !r.held[r.waiting[0].row.Key]:
			r.round(nil)
			continue
		}
		select {
		case t := <-r.returned:
			r.round([]*task[T]{t})
		case t, open := <-more:
			if open {
				r.waiting = append(r.waiting, t)
			} else {
				input = nil
			}
		case <-rivalDone:
			r.rival = nil
		case <-stopping:
		}
	}
}

// round ends the claims that have come back and makes new ones, in one commit.
func (r *batchRun[T]) round(returned []*task[T]) {
	for len(r.returned) > 0 {
		returned = append(returned, <-r.returned)
	}
	ending := slices.DeleteFunc(slices.Clone(returned), func(t *task[T]) bool { return !t.endsHere })
	claiming, refused := r.reserveNext(cap(r.claimed) - len(r.held) + len(returned))
	results := r.commit(ending, claiming)

	// Every key is freed or handed on before the caller's code sees any.
	for i, t := range ending {
		if err := t.claim.finishEnding(&results[i]); err != nil {
			t.err = errors.Join(t.err, err)
			r.group.Stop(err)
		}
	}
	for _, t := range returned {
		delete(r.held, t.row.Key)
	}
	var undecided []*task[T]
	for i, t := range claiming {
		if !r.takeClaim(t, &results[len(ending)+i]) {
			undecided = append(undecided, t)
		}
	}
	if len(undecided) > 0 {
		r.waiting, r.rival = append(undecided, r.waiting...), nil
	}

	for _, t := range returned {
		r.countRun(t)
	}
	for _, t := range refused {
		r.countRefusal(t)
	}
}

// reserveNext takes the items that are ready, in order, and reserves the keys of
// up to room of them. It never waits.
func (r *batchRun[T]) reserveNext(room int) (claiming, refused []*task[T]) {
	for len(claiming) < room && len(refused) < maxRefusals && r.group.Stopping.Err() == nil {
		if len(r.waiting) == 0 && len(r.input) > 0 {
			r.waiting = append(r.waiting, <-r.input)
		}
		if len(r.waiting) == 0 || r.held[r.waiting[0].row.Key] {
			break
		}
		t := r.waiting[0]
		r.rival = r.reserve(t)
		if r.rival != nil {
			break
		}
		r.waiting = r.waiting[1:]
		if t.err != nil {
			refused = append(refused, t)
		} else {
			claiming = append(claiming, t)
		}
	}
	return claiming, refused
}

// reserve readies t's claim or sets its error, unless a rival is writing its key.
func (r *batchRun[T]) reserve(t *task[T]) *rival {
	t.asked = r.store.startTiming()
	for t.err == nil {
		t.err = checkClaimable(&t.row, &t.options)
		if t.err != nil {
			break
		}
		claim := r.store.newClaim(&t.row, &t.options)
		other, err := r.store.locks.reserve(&claim.reservation)
		switch {
		case err != nil:
			t.err = err
		case other == nil:
			t.claim = claim
			t.write = claimWrite(&t.row, &t.options)
			r.held[t.row.Key] = true
			return nil
		case other.phase == working:
			t.row = other.claim.currentRow()
		default:
			return other
		}
	}
	return nil
}

// commit returns the results of the endings, and then those of the claims.
func (r *batchRun[T]) commit(ending, claiming []*task[T]) []backend.Result {
	ctx := r.group.Stopping
	writes := make([]backend.Write, 0, len(ending)+len(claiming))
	for _, t := range ending {
		ctx = context.Background() // an outcome is recorded whatever happens
		t.claim.reservation.enter(writing)
		writes = append(writes, t.write)
	}
	for _, t := range claiming {
		writes = append(writes, t.write)
	}
	results := make([]backend.Result, len(writes))
	if len(writes) > 0 {
		r.store.backend.Commit(ctx, writes, results)
	}
	return results
}

// takeClaim hands t to the workers if its claim was written. If not, t has an
// error or a fresh row on which to decide again.
func (r *batchRun[T]) takeClaim(t *task[T], result *backend.Result) (granted bool) {
	if result.Err == nil && !result.Conflict {
		t.claim.grant(&t.write, result)
		_, _ = r.store.answer(r.group.Stopping, t.asked, &t.claim.row, nil) // only to be counted
		r.claimed <- t
		return true
	}
	t.claim.reservation.release()
	delete(r.held, t.write.Key)
	t.row, t.err = result.Row, result.Err
	t.row.Key = t.write.Key
	return false
}

func (r *batchRun[T]) countRun(t *task[T]) {
	state := t.claim.outcome()
	switch {
	case !t.ran:
	case state == Completed && errors.Is(t.err, ErrResultDropped):
		r.count(t, &r.counts.Done, t.err)
	case state == Completed:
		r.count(t, &r.counts.Done, nil)
	case state == Interrupted && t.err == nil:
		r.count(t, &r.counts.Interrupted, ErrInterrupted)
	case state == Interrupted:
		r.count(t, &r.counts.Interrupted, errors.Join(t.err, ErrInterrupted))
	case t.err == nil:
		r.count(t, &r.counts.Failed, ErrClaimDone)
	default:
		r.count(t, &r.counts.Failed, t.err)
	}
}

func (r *batchRun[T]) countRefusal(t *task[T]) {
	_, err := r.store.answer(r.group.Stopping, t.asked, &t.row, t.err)
	switch {
	case errors.Is(err, ErrCompleted):
		r.count(t, &r.counts.Skipped, err)
	case errors.Is(err, ErrMismatch):
		r.count(t, &r.counts.Changed, err)
	case errors.Is(err, ErrInterrupted):
		r.count(t, &r.counts.Interrupted, err)
	case errors.Is(err, ErrInProgress):
		r.count(t, &r.counts.InProgress, err)
	case errors.Is(err, ErrInvalidKey), errors.Is(err, ErrCorrupt):
		r.count(t, &r.counts.Failed, err)
	default:
		r.group.Stop(err)
	}
}

func (r *batchRun[T]) count(t *task[T], counter *int, err error) {
	*counter++
	if r.Progress != nil && !r.group.Panicked() {
		r.group.Protect(func() { r.Progress(t.item, err, r.counts) })
	}
}
