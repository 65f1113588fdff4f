// Package group lets concurrent callers share commits.
//
// Callers add items to the open batch. The first one in becomes its leader: it
// waits for the batch before, seals its own and commits it on its own
// goroutine, so a lone caller never waits for a timer or another goroutine.
//
// The invariants:
//   - Batches commit one at a time, in the order they were opened, and items
//     keep the order in which they were added.
//   - The items of one Add are in one batch.
//   - Wait returns nil only after the items' commit has returned, and an error
//     only if they never reach a commit.
package group

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// A Queue gathers items into batches.
type Queue[T comparable] struct {
	commit func([]T)

	mu     sync.Mutex // guards the fields below and every unsealed batch
	open   *batch[T]  // takes new items; nil if there is none
	last   *batch[T]  // the newest batch, open or not
	closed bool
	expect int32     // callers that the last commit released or kept waiting
	until  time.Time // how long it is worth holding a batch open for them
}

type batch[T comparable] struct {
	items   []T
	callers atomic.Int32
	sealed  bool
	done    chan struct{}
}

// New returns a queue that hands each batch to commit, which must not panic.
func New[T comparable](commit func([]T)) *Queue[T] { return &Queue[T]{commit: commit} }

// A Ticket stands for items that have been added. Its holder must call Wait
// at once, since it may be the batch's leader.
type Ticket[T comparable] struct {
	queue    *Queue[T]
	batch    *batch[T]
	from, to int
	leader   bool
	after    *batch[T] // what the leader waits for
}

// Add puts items in the open batch. It reports false if the queue is closed.
func (q *Queue[T]) Add(items ...T) (Ticket[T], bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	t := Ticket[T]{queue: q}
	if q.closed {
		return t, false
	}
	if q.open == nil {
		t.leader, t.after = true, q.last
		q.open = &batch[T]{items: make([]T, 0, max(int(q.expect), len(items))), done: make(chan struct{})}
		q.last = q.open
	}
	b := q.open
	t.batch, t.from, t.to = b, len(b.items), len(b.items)+len(items)
	b.items = append(b.items, items...)
	b.callers.Add(1)
	return t, true
}

// Wait returns once the items are committed. If ctx ends before their commit
// starts, they are withdrawn and Wait returns ctx's error.
func (t Ticket[T]) Wait(ctx context.Context) error {
	if !t.leader {
		if !await(ctx, t.batch.done) && t.withdraw() {
			return ctx.Err()
		}
		<-t.batch.done
		return nil
	}
	if t.after != nil && !await(ctx, t.after.done) {
		t.withdraw()
		go func(t Ticket[T]) {
			<-t.after.done
			t.queue.lead(t.batch)
		}(t)
		return ctx.Err()
	}
	t.queue.lead(t.batch)
	return nil
}

// await reports whether done was closed before ctx ended.
func await(ctx context.Context, done <-chan struct{}) bool {
	if ctx.Done() == nil {
		<-done
		return true
	}
	select {
	case <-done:
		return true
	case <-ctx.Done():
		return false
	}
}

// withdraw takes the items out, unless their batch is sealed.
func (t Ticket[T]) withdraw() bool {
	t.queue.mu.Lock()
	defer t.queue.mu.Unlock()
	if t.batch.sealed {
		return false
	}
	clear(t.batch.items[t.from:t.to])
	return true
}

func (q *Queue[T]) lead(b *batch[T]) {
	q.gather(b)
	q.mu.Lock()
	b.sealed = true
	if q.open == b {
		q.open = nil
	}
	q.mu.Unlock()

	var withdrawn T
	items := b.items[:0]
	for _, item := range b.items {
		if item != withdrawn {
			items = append(items, item)
		}
	}
	b.items = nil
	start := time.Now()
	if len(items) > 0 {
		q.commit(items)
	}
	end := time.Now()

	q.mu.Lock()
	q.expect, q.until = b.callers.Load(), end.Add(end.Sub(start)/2)
	if q.open != nil {
		q.expect += q.open.callers.Load()
	}
	q.mu.Unlock()
	close(b.done)
}

// lull is how long gather goes on after the last arrival.
const lull = 60 * time.Microsecond

// maxIdleYields ends a lull where the clock stands still, as under testing/synctest.
const maxIdleYields = 2000

// gather yields to the callers that the last commit has just released. Many
// come straight back, and if they missed this batch the callers would settle
// into two alternating groups, each commit half as full as it could be.
func (q *Queue[T]) gather(b *batch[T]) {
	q.mu.Lock()
	expect, until := q.expect, q.until
	q.mu.Unlock()

	var seen int32
	var arrival time.Time
	for idleYields := 0; idleYields < maxIdleYields; idleYields++ {
		n := b.callers.Load()
		if n >= expect {
			return
		}
		now := time.Now()
		if n != seen {
			seen, arrival, idleYields = n, now, 0
		}
		if !now.Before(until) || now.Sub(arrival) > lull {
			return
		}
		runtime.Gosched()
	}
}

// Pause runs fn between two commits. Items added meanwhile wait, and can still
// be withdrawn.
func (q *Queue[T]) Pause(fn func()) {
	b := &batch[T]{done: make(chan struct{})}
	defer close(b.done)
	q.mu.Lock()
	before := q.last
	q.open, q.last = nil, b
	q.mu.Unlock()
	if before != nil {
		<-before.done
	}
	fn()
}

// Close refuses new items and waits for those already added.
func (q *Queue[T]) Close() {
	q.mu.Lock()
	q.closed = true
	last := q.last
	q.mu.Unlock()
	if last != nil {
		<-last.done
	}
}
