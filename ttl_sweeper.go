package idemstore

import (
	"context"
	"errors"
	"sync"
	"time"
)

// The sweeper removes expired records, which are invisible already, so that
// their space is used again.
type sweeper struct {
	stop    context.CancelFunc
	running sync.WaitGroup
}

func (s *Store) startSweeper() {
	ctx, stop := context.WithCancel(context.Background())
	s.sweeper.stop = stop
	if s.opts.SweepInterval > 0 && !s.opts.ReadOnly {
		s.sweeper.running.Go(func() { s.runSweeper(ctx) })
	}
}

func (s *Store) runSweeper(ctx context.Context) {
	ticker := time.NewTicker(s.opts.SweepInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if _, err := s.Sweep(ctx); err != nil && s.checkOpen(ctx) == nil {
			s.opts.Logger.Error("idemstore: sweep failed", "error", err)
		}
	}
}

func (s *Store) stopSweeper() {
	s.sweeper.stop()
	s.sweeper.running.Wait()
}

// Sweep removes the records that have expired, and returns how many. It works
// in short transactions, so other calls go on meanwhile. A damaged record is
// left in place: Sweep carries on, and returns [ErrCorrupt] at the end.
//
// A store sweeps by itself unless [Options.SweepInterval] is negative.
func (s *Store) Sweep(ctx context.Context) (removed int, err error) {
	if s.opts.ReadOnly {
		return 0, ErrReadOnly
	}
	if err := s.checkOpen(ctx); err != nil {
		return 0, err
	}
	started := s.startTiming()
	removed, err = s.backend.Sweep(ctx)
	s.observe(ctx, started, Event{Kind: EventSweep, Count: removed, Err: err})
	if err == nil || errors.Is(err, ErrCorrupt) {
		s.counters.sweeps.Add(1)
	}
	return removed, err
}
