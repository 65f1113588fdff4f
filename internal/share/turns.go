package share

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/idemstore/idemstore/internal/files"
	"github.com/idemstore/idemstore/internal/storeerr"
)

const (
	linger    = 2 * time.Millisecond  // an idle process keeps the file this long
	turnSlice = 10 * time.Millisecond // a busy one then looks whether others wait
	// keepOpen is how long a file stays open after it has been let go. It is short,
	// because a file that another process has compacted takes up room until then.
	keepOpen = time.Second
)

// turns shares one turn at the file among the goroutines of this process.
//
// The file is attached if and only if held is set, and held stays set while any
// hold is under way. Once another process waits, new holds wait too, so that those
// under way run out.
type turns struct {
	file   File
	locks  *files.Locks
	config Config

	mu        sync.Mutex // guards the fields below
	held      bool
	taking    bool // one goroutine is getting the file for all
	yielding  bool // another process waits
	drained   bool // Close has taken over
	holds     int  // under way, Long ones aside
	longHolds int
	waiting   int       // calls of Hold that have not returned
	checked   time.Time // when yielding was last decided
	idle      *time.Timer
	changed   chan struct{} // closed on any change that a waiter cares about
}

// InTurns shares a file with other processes. It creates the file first, unless
// config is ReadOnly, and attaches it once.
func InTurns(file File, locks *files.Locks, config Config) (Access, error) {
	if err := create(file, config); err != nil {
		return nil, err
	}
	t := &turns{file: file, locks: locks, config: config}
	if err := t.Hold(context.Background(), Brief); err != nil {
		return nil, errors.Join(err, file.Detach())
	}
	t.Release(Brief)
	return t, nil
}

func (t *turns) isClosing() bool {
	select {
	case <-t.config.Closing:
		return true
	default:
		return false
	}
}

func (t *turns) nextChange() <-chan struct{} {
	if t.changed == nil {
		t.changed = make(chan struct{})
	}
	return t.changed
}

func (t *turns) announceChange() {
	if t.changed != nil {
		close(t.changed)
		t.changed = nil
	}
}

func (t *turns) counter(use Use) *int {
	if use&Long != 0 {
		return &t.longHolds
	}
	return &t.holds
}

func (t *turns) Hold(ctx context.Context, use Use) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.isClosing() {
		return storeerr.ErrClosed
	}
	t.waiting++
	err := t.awaitTurn(ctx, use)
	t.waiting--
	if err == nil {
		*t.counter(use)++
	}
	if t.isClosing() {
		t.announceChange()
	}
	return err
}

// awaitTurn returns nil once a hold may start. It unlocks mu while it waits.
func (t *turns) awaitTurn(ctx context.Context, use Use) error {
	start := time.Now()
	var expired <-chan time.Time
	for now := start; ; now = time.Now() {
		if t.held && !t.yielding && now.Sub(t.checked) > turnSlice {
			t.checked, t.yielding = now, t.locks.Wanted()
			t.rest()
		}
		if !t.held && !t.taking {
			if err := t.takeForAll(ctx, use, start); err != nil {
				return err
			}
		}
		// A Long hold cannot finish unless the holds that its code starts are let in.
		if t.held && (!t.yielding || t.longHolds > 0 && use&Long == 0) {
			return nil
		}
		if expired == nil && use&NoTimeout == 0 {
			expired = time.After(max(t.config.ShareTimeout, t.config.LockTimeout))
		}
		if err := t.awaitChange(ctx, use, start, expired); err != nil {
			return err
		}
	}
}

func (t *turns) takeForAll(ctx context.Context, use Use, start time.Time) error {
	shareTimeout, lockTimeout := max(0, t.config.ShareTimeout-time.Since(start)), t.config.LockTimeout
	if use&NoTimeout != 0 {
		shareTimeout, lockTimeout = noTimeout, noTimeout
	}
	t.taking = true
	t.mu.Unlock()
	err := t.take(ctx, shareTimeout, lockTimeout)
	// The outcome of work is worth more than a moment without descriptors.
	for use&NoTimeout != 0 && files.OutOfDescriptors(err) && !t.isClosing() {
		time.Sleep(turnSlice)
		err = t.take(ctx, shareTimeout, lockTimeout)
	}
	t.mu.Lock()
	t.taking, t.held, t.checked = false, err == nil, time.Now()
	t.announceChange()
	return err
}

func (t *turns) awaitChange(ctx context.Context, use Use, start time.Time, expired <-chan time.Time) error {
	closing := t.config.Closing
	if use == NoTimeout {
		closing = nil // but a Long hold would wait for one that may be calling Close
	}
	changed := t.nextChange()
	t.mu.Unlock()
	defer t.mu.Lock()
	select {
	case <-changed:
		return nil
	case <-expired:
		return fmt.Errorf("%w: the file did not come free within %v", storeerr.ErrLocked, time.Since(start).Round(time.Millisecond))
	case <-ctx.Done():
		return ctx.Err()
	case <-closing:
		return storeerr.ErrClosed
	}
}

func (t *turns) Release(use Use) {
	t.mu.Lock()
	defer t.mu.Unlock()
	*t.counter(use)--
	t.rest()
	if t.isClosing() {
		t.announceChange()
	}
}

// rest lets go of a file that nobody here is using: at once if another process
// waits, and else after a pause.
func (t *turns) rest() {
	switch {
	case !t.held || t.drained || t.holds+t.longHolds > 0:
	case t.yielding:
		t.logFailure(errors.Join(t.file.Suspend(), t.locks.Hold.Unlock()))
		t.held, t.yielding = false, false
		t.announceChange()
		t.whenIdleFor(keepOpen)
	default:
		t.whenIdleFor(linger)
	}
}

func (t *turns) whenIdleFor(d time.Duration) {
	if t.idle == nil {
		t.idle = time.AfterFunc(d, t.onIdle)
	} else {
		t.idle.Reset(d)
	}
}

func (t *turns) onIdle() {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.drained || t.taking || t.holds+t.longHolds > 0:
	case t.held:
		t.yielding = true
		t.rest()
	default:
		t.logFailure(t.file.Detach())
	}
}

func (t *turns) logFailure(err error) {
	if err != nil {
		t.config.Logger.Error("idemstore: letting go of the file failed", "error", err)
	}
}

func (t *turns) Drain() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for t.holds+t.waiting > 0 {
		changed := t.nextChange()
		t.mu.Unlock()
		<-changed
		t.mu.Lock()
	}
	t.drained = true
	if t.idle != nil {
		t.idle.Stop()
	}
}

func (t *turns) TryLastHold() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.held || t.take(context.Background(), 0, 0) == nil
}

func (t *turns) Close() error { return errors.Join(t.file.Detach(), t.locks.Hold.Unlock()) }
