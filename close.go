package idemstore

import (
	"context"
	"errors"
	"fmt"
	"sync"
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
// [ErrClosed], goes on replaying, waits for live claims to end, and calls
// [Store.Close]. If ctx ends first it closes all the same, and returns ctx's error
// with the number of claims that this interrupted.
func (s *Store) Shutdown(ctx context.Context) error {
	select {
	case <-s.active.drain():
	case <-s.closing:
	case <-ctx.Done():
		if claims := s.locks.countWorking(); claims > 0 {
			return errors.Join(fmt.Errorf("idemstore: shutting down interrupted %d claim(s): %w", claims, ctx.Err()), s.Close())
		}
	}
	return s.Close()
}

var errShuttingDown = fmt.Errorf("%w to new work: it is shutting down", ErrClosed)

// activeWork counts the claims and keyed transactions that Shutdown waits for.
type activeWork struct {
	mu      sync.Mutex
	count   int
	drained chan struct{} // nil until Shutdown; closed once count is zero
}

func (w *activeWork) start() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.drained != nil {
		return errShuttingDown
	}
	w.count++
	return nil
}

func (w *activeWork) finish() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.count--
	if w.drained != nil && w.count == 0 {
		close(w.drained)
	}
}

// drain refuses new work, and returns a channel that is closed when none is left.
func (w *activeWork) drain() <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.drained == nil {
		w.drained = make(chan struct{})
		if w.count == 0 {
			close(w.drained)
		}
	}
	return w.drained
}
