package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/idemstore/idemstore"
)

// newStore measures the files of a store that has done one key.
func (st *study) newStore(context.Context) error {
	s, err := st.open(tuned(idemstore.Options{}), 0)
	if err != nil {
		return err
	}
	_, err = s.writes(1, resultSize)(0)
	if err := errors.Join(err, s.shut()); err != nil {
		return err
	}
	size, err := s.size()
	st.addFigure("A new store's files, with one record", humanize.IBytes(uint64(size)))
	return errors.Join(err, st.closeStore(s))
}

// heap measures what a store holds on to. That depends on how long ago its last
// checkpoint was, so it takes the most after several bursts of writes.
func (st *study) heap(ctx context.Context) error {
	s, err := st.filledStore(ctx, idemstore.Options{})
	if err != nil {
		return err
	}
	var most float64
	for range st.repeats {
		_, err := s.writes(maxGoroutines, resultSize)(st.duration / 8)
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		most = max(most, liveHeap())
	}
	if err := s.shut(); err != nil {
		return err
	}
	heap, records := most-liveHeap(), s.used.Load()
	st.addFigure(fmt.Sprintf("Heap of a busy store of %s records, at most", count(records)),
		fmt.Sprintf("%.1f MiB, or %.1f B a record", heap/(1<<20), heap/float64(records)))
	return s.reopen()
}

// openClosed measures opening a store that was closed.
func (st *study) openClosed(ctx context.Context) error {
	took, err := st.timeOpens(ctx, func(*subject) error { return nil })
	st.addFigure("Open and one look-up", briefSpread(took))
	return err
}

// openFullLog measures opening a store whose process died with no room in its log.
func (st *study) openFullLog(ctx context.Context) error {
	took, err := st.timeOpens(ctx, func(s *subject) error {
		return st.childCommand(ctx, fillLogJob, s).Run()
	})
	st.addFigure("Open and one look-up after a crash, with a full log", briefSpread(took))
	return err
}

// timeOpens times Open and one look-up, each after prepare has had the shut store.
func (st *study) timeOpens(ctx context.Context, prepare func(*subject) error) (spread, error) {
	s, err := st.filledStore(ctx, idemstore.Options{})
	if err != nil {
		return spread{}, err
	}
	var took []float64
	for repeat := range st.repeats {
		if err := errors.Join(s.shut(), s.recache(), prepare(s)); err != nil {
			return spread{}, err
		}
		runtime.GC()
		start := time.Now()
		if err := s.reopen(); err != nil {
			return spread{}, err
		}
		if _, err := s.store.(idemStore).Get(ctx, nthKey(repeat%st.records).text); err != nil {
			return spread{}, err
		}
		took = append(took, float64(time.Since(start)))
	}
	return spreadOf(took), nil
}
