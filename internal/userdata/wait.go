package userdata

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/idemstore/idemstore/internal/storeerr"
)

// A waiter cannot know whether it was called by the very function that it waits
// for. So it gives up once a function has kept every transaction from moving for
// LockTimeout. A long queue that moves times nobody out.

func (s *Space) acquire(ctx context.Context, write bool) error {
	request := s.lock.request(write)
	if request == nil {
		return nil
	}
	err := s.Await(ctx, request.granted)
	if err != nil && s.lock.withdraw(request) {
		return err
	}
	return nil
}

// Await waits for an event that cannot happen until transactions finish.
func (s *Space) Await(ctx context.Context, event <-chan struct{}) error {
	ticker := time.NewTicker(s.config.LockTimeout)
	defer ticker.Stop()
	progress := s.progress.Load()
	var stalled time.Duration
	for {
		select {
		case <-event:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-s.closing:
			return storeerr.ErrClosed
		case <-ticker.C:
		}
		stalled += s.config.LockTimeout
		now := s.progress.Load()
		switch {
		case now != progress:
			progress, stalled = now, 0
		case s.running.Load() > 0:
			return s.stuckError()
		case stalled >= s.config.ShareTimeout:
			return fmt.Errorf("%w: an earlier transaction has waited %v for the file", storeerr.ErrLocked, stalled)
		}
	}
}

// holdFile keeps other processes from the file. If one of them is waiting, this
// waits for the readers that are running, which may be the caller itself.
func (s *Space) holdFile(ctx context.Context, patient bool) (release func(), err error) {
	if !s.config.Shared || s.running.Load() == 0 {
		return s.keeper.HoldData(ctx, patient)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	finished := s.finished.Load()
	timer := time.AfterFunc(s.config.LockTimeout, func() { s.cancelOnceStuck(ctx, cancel, finished) })
	defer timer.Stop()

	release, err = s.keeper.HoldData(ctx, patient)
	if cause := context.Cause(ctx); err != nil && errors.Is(cause, storeerr.ErrLocked) {
		return nil, cause
	}
	return release, err
}

// cancelOnceStuck ends ctx when transactions are running and none has finished for
// LockTimeout. finished is their count as of LockTimeout ago.
func (s *Space) cancelOnceStuck(ctx context.Context, cancel context.CancelCauseFunc, finished uint64) {
	for s.running.Load() > 0 {
		now := s.finished.Load()
		if now == finished {
			cancel(s.stuckError())
			return
		}
		finished = now
		select {
		case <-ctx.Done():
			return
		case <-time.After(s.config.LockTimeout):
		}
	}
}

func (s *Space) stuckError() error {
	return fmt.Errorf("%w: no transaction has finished in %v; "+
		"a transaction's function must not start another transaction or use its own key",
		storeerr.ErrLocked, s.config.LockTimeout)
}
