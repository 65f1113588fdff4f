package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/idemstore/idemstore"
)

// expiry measures writes when the oldest nine tenths of the records expire at once.
func (a *ageing) expiry(ctx context.Context) error {
	s, err := a.open(tuned(idemstore.Options{SweepInterval: -1}), a.records)
	if err != nil {
		return err
	}
	store, doomed, end := s.store.(idemStore), a.records*9/10, a.afterFilling(a.records)
	a.logf("filling idemstore with %s records, of which %s will expire", count(a.records), count(doomed))
	if err := store.fillUntil(ctx, 0, doomed, end); err != nil {
		return err
	}
	if err := store.fillRange(ctx, doomed, a.records, ttl); err != nil {
		return err
	}
	// A record outlives end by at most the time that its chunk took to store.
	if err := sleep(ctx, max(time.Until(end), 0)+a.fillTime/10); err != nil {
		return err
	}

	swept, err := a.duringSweep(ctx, s)
	if err != nil {
		return err
	}

	stage := func(workload, title, verb string, prepare func() error) error {
		before, err := s.usage()
		start := time.Now()
		err = errors.Join(err, prepare())
		if err != nil {
			return err
		}
		took := time.Since(start)
		after, usageErr := s.usage()
		stats, err := store.Stats(ctx)
		err = errors.Join(err, usageErr)
		if err != nil {
			return err
		}
		pair := a.pair(workload, workload, s, busyWrites)
		if err := a.interleave(ctx, pair); err != nil {
			return err
		}
		a.addRates(fmt.Sprintf("%s, %d goroutines", title, busyGoroutines), pair)
		a.body.paragraph("%s took %s, wrote %s, and left %s records in a file of %s.",
			verb, brief(took), humanize.IBytes(after.device-before.device), count(stats.Completed), humanize.IBytes(uint64(stats.FileSize)))
		return nil
	}
	err = stage("expired", "After nine tenths expired", "Sweeping the rest", func() error {
		for left, giveUp := doomed-swept, time.Now().Add(a.fillTime+time.Minute); ; {
			removed, err := store.Sweep(ctx)
			left -= removed
			if err != nil || left == 0 {
				return err
			}
			if left < 0 || time.Now().After(giveUp) {
				return fmt.Errorf("sweeping removed %d records, not %d", doomed-left, doomed)
			}
		}
	})
	if err != nil {
		return err
	}
	return stage("compacted", "Then after Compact", "Compacting", func() error { return store.Compact(ctx) })
}

// duringSweep measures writes while Sweep works through a backlog, as it does for
// a part of every interval. The sweep stops between turns.
func (a *ageing) duringSweep(ctx context.Context, s *subject) (swept int, err error) {
	pair := a.pair("backlog", "sweeping", s, busyWrites)
	setLength(pair, 0.6) // or the backlog would run out
	writes, finished := pair[0].load, 0
	pair[0].load = func(d time.Duration) ([][]time.Duration, error) {
		turn, stop := context.WithCancel(ctx)
		done := make(chan error)
		go func() {
			removed, err := s.store.(idemStore).Sweep(turn)
			swept += removed
			if err == nil {
				finished++
			} else if errors.Is(err, context.Canceled) {
				err = nil
			}
			done <- err
		}()
		latencies, err := writes(d)
		stop()
		return latencies, errors.Join(err, <-done)
	}
	if err := a.interleave(ctx, pair); err != nil {
		return 0, err
	}
	a.addRates(fmt.Sprintf("While nine tenths are swept, %d goroutines", busyGoroutines), pair)
	a.body.paragraph("Callers added %s records and the sweep removed %s. Turns in which it ran out of work: %d.",
		count(pair[0].ops()), count(swept), finished)
	return swept, nil
}
