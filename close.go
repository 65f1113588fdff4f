package idemstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// Close waits for the commits under way, releases waiters with [ErrClosed] and
// lets go of the back end. Claims that are still open become [Interrupted]. Later
// calls return what the first did.
func (s *Store) Close() error {
	s.closeOnce.Do(func() {
		close(s.closing)
		s.stopSweeper()
		s.closeErr = s.backend.Close()
	})
	return s.closeErr
}

// checkOpen refuses a call that comes too late, for the store or for its caller.
func (s *Store) checkOpen(ctx context.Context) error {
	select {
	case <-s.closing:
		return ErrClosed
	default:
		return ctx.Err()
	}
}

// Shutdown closes the store without interrupting work. It refuses new claims with
// [ErrClosed], goes on replaying, waits for live claims to end and for the calls
// that wait on them to be answered, and calls [Store.Close]. If ctx ends first it
// closes all the same, and returns ctx's error with the number of claims that this
// interrupted.
func (s *Store) Shutdown(ctx context.Context) error {
	drained := s.active.Drain()
	select {
	case <-drained:
	case <-s.closing:
	case <-ctx.Done():
	}
	select {
	case <-drained:
		return s.Close()
	case <-s.closing:
		return s.Close()
	default:
		live := s.locks.liveClaims()
		closeErr := s.Close()
		interrupted := len(slices.DeleteFunc(live, s.endedInTime))
		return errors.Join(fmt.Errorf("idemstore: shutting down interrupted %d claim(s): %w", interrupted, ctx.Err()), closeErr)
	}
}

// endedInTime reports whether c's ending was recorded before the store closed.
func (s *Store) endedInTime(c *Claim) bool {
	if holder := s.locks.holder(c.reservation.key); holder != nil && holder.claim == c && holder.phase == writing {
		<-holder.changed // the back end has closed, so the commit's result is at hand
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.recorded
}

var errShuttingDown = fmt.Errorf("%w to new work: it is shutting down", ErrClosed)
