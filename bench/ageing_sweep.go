package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/idemstore/idemstore"
)

// sweep measures writes while the store's own sweeper removes its oldest records.
//
// Records should expire as fast as callers add them, but TTLs are fixed before
// that rate is known. It is guessed from the reference, and a run in which the two
// rates were far apart is done again with a better guess.
func (a *ageing) sweep(ctx context.Context) error {
	const maxRuns, mostKept = 3, 1.3
	trial := &series{workload: "sweep", name: "trial", subject: a.reference, role: rival, load: busyWrites(a.reference), length: 0.5}
	if err := a.interleave(ctx, []*series{trial}); err != nil {
		return err
	}
	guess := trial.rate().median
	for runs := 1; ; runs++ {
		run, err := a.sweepAt(ctx, guess)
		if err != nil {
			return err
		}
		pair := run.pair
		kept := float64(run.swept) / float64(pair[0].ops())
		if (kept < 1 || kept > mostKept) && runs < maxRuns {
			a.logf("%.2f records were removed for each added; trying for closer to 1", kept)
			guess = (1 + mostKept) / 2 * pair[0].rate().median
			continue
		}
		title, tail := fmt.Sprintf("While sweeping, %d goroutines", busyGoroutines), ratio(pair[0], pair[1], p99)
		a.addRates(title, pair)
		a.addFigure(title+": p99", times(tail))
		a.addFigure(title+": removed for each added", fmt.Sprintf("%.2f", kept))
		a.body.paragraph("Within the turns, callers added %s records and the sweeper removed %s of the %s that were set to expire. "+
			"At most %s were waiting at the end of a turn. The sweep interval was %v. Turns that started late, after the "+
			"sweeper: %d. Runs needed to match the rate of expiry to the callers': %d.",
			count(pair[0].ops()), count(run.swept), count(run.due), count(run.backlog), a.duration/steps, run.late, runs)
		return nil
	}
}

// steps is how many expiries and sweeps there are in a turn.
const steps = 20

type sweepRun struct {
	late    int // turns
	pair    []*series
	due     int   // records set to expire
	swept   int64 // records removed within turns
	backlog int64 // the most that were due and still there when a turn ended
}

// sweepAt measures a store in which so many records expire each second.
//
// Nothing may expire during the reference's turns. So turns keep to a timetable,
// and records are given TTLs that end evenly over the store's own turns.
func (a *ageing) sweepAt(ctx context.Context, perSecond float64) (run sweepRun, err error) {
	perStep := int(perSecond*a.duration.Seconds()/steps) + 1
	run.due = perStep * steps * a.repeats
	n := max(int(a.reference.used.Load()), run.due)

	s, err := a.open(tuned(idemstore.Options{SweepInterval: a.duration / steps}), n)
	if err != nil {
		return run, err
	}
	defer func() { err = errors.Join(err, a.closeStore(s)) }()
	store, first := s.store.(idemStore), a.afterFilling(n)
	// The store goes first in even repeats and second in odd ones.
	slot := a.duration + min(3*a.duration, 700*time.Millisecond)
	startOf := func(repeat int) time.Time { return first.Add(time.Duration(2*repeat+repeat%2) * slot) }
	a.logf("filling idemstore with %s records, of which %s will expire", count(n), count(run.due))
	for i := range steps * a.repeats {
		expiry := startOf(i / steps).Add(a.duration * time.Duration(i%steps) / steps)
		if err := store.fillUntil(ctx, i*perStep, (i+1)*perStep, expiry); err != nil {
			return run, err
		}
	}
	if err := store.fillRange(ctx, run.due, n, ttl); err != nil {
		return run, err
	}

	run.pair = a.pair("sweep", "sweeping", s, busyWrites)
	sweeping := run.pair[0]
	var before idemstore.Stats
	// The reference keeps to the timetable too, so that both start equally rested.
	run.pair[1].before = func(ctx context.Context, repeat int) error {
		return sleep(ctx, time.Until(first.Add(time.Duration(2*repeat+1-repeat%2)*slot)))
	}
	sweeping.before = func(ctx context.Context, repeat int) (err error) {
		wait := time.Until(startOf(repeat))
		if wait < 0 {
			run.late++
			a.logf("turn is %s late, so the sweeper has had a head start", brief(-wait))
		}
		if err := sleep(ctx, wait); err != nil {
			return err
		}
		before, err = store.Stats(ctx)
		return err
	}
	sweeping.after = func() error {
		now, err := store.Stats(ctx)
		run.swept += now.Swept - before.Swept
		run.backlog = max(run.backlog, int64(perStep*steps*(len(sweeping.turns)+1))-now.Swept)
		return err
	}
	err = a.interleave(ctx, run.pair)
	return run, err
}
