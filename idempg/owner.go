package idempg

import (
	"context"
	"errors"
	"sync"
	"time"
)

// An owner is the name under which a store makes its claims, and what the store
// knows of its own standing. One that has been taken for dead takes a new name.
type owner struct {
	timing timing
	check  chan struct{} // asks for a heartbeat now

	mu        sync.Mutex // guards the fields below
	id        uint64     // zero while the store has none
	confirmed time.Time  // when the last heartbeat that was answered was sent

	// standing ends when others may soon take this id for dead.
	standing    context.Context
	endStanding context.CancelFunc
	lapse       *time.Timer
}

// errOwnerInDoubt is the cause with which the context of resumable work ends.
var errOwnerInDoubt = errors.Join(context.Canceled,
	errors.New("idempg: the store has lost touch with the server, so another may soon take its keys"))

// confirm notes that the server knew id after the time sent. It returns false if
// the store does not go by that id.
func (o *owner) confirm(id uint64, isNew bool, sent time.Time) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if isNew && o.id == 0 {
		o.id = id
	}
	if o.id != id {
		return false
	}
	if sent.After(o.confirmed) {
		o.confirmed = sent
	}
	if o.lapse == nil || !o.lapse.Stop() {
		o.standing, o.endStanding = context.WithCancel(context.Background())
	}
	o.lapse = time.AfterFunc(time.Until(o.confirmed.Add(o.timing.grace)), o.endStanding)
	return true
}

// retire gives up id, unless the store has done so already.
func (o *owner) retire(id uint64) (wasCurrent bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if id == 0 || o.id != id {
		return false
	}
	o.id = 0
	o.lapse.Stop()
	o.endStanding()
	return true
}

// confirmedID returns the store's id, and whether new work may start under it.
func (o *owner) confirmedID() (id uint64, ok bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.id, o.id != 0 && time.Since(o.confirmed) < o.timing.startsWork()
}

func (o *owner) currentID() uint64 {
	id, _ := o.confirmedID()
	return id
}

func (o *owner) isCurrent(id uint64) bool { return id == o.currentID() }

func (o *owner) mayStartWork(id uint64) bool {
	current, ok := o.confirmedID()
	return ok && current == id
}

func (o *owner) isConfirmedSince(t time.Time) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.confirmed.After(t)
}

func (o *owner) checkSoon() { signal(o.check) }

// watch returns a context that also ends when others may soon take id for dead.
func (o *owner) watch(ctx context.Context, id uint64) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.id != id || o.standing.Err() != nil {
		cancel(errOwnerInDoubt)
		return ctx, func() {}
	}
	stop := context.AfterFunc(o.standing, func() { cancel(errOwnerInDoubt) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}
