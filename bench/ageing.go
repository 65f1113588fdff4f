package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/idemstore/idemstore"
)

// busyGoroutines is how many callers there are where a scenario does not say.
const busyGoroutines = 64

var scenarios = []struct {
	name string
	run  func(*ageing, context.Context) error
}{
	{"large", (*ageing).large},
	{"sweep", (*ageing).sweep},
	{"expiry", (*ageing).expiry},
	{"sizes", (*ageing).sizes},
}

// ageing sets idemstore in some state against a fresh reference store.
type ageing struct {
	*runner
	reference *subject
	fillTime  time.Duration // the reference's
	figures   [][]string
	body      report
}

func (r *runner) age(ctx context.Context, out *report) (err error) {
	a := &ageing{runner: r}
	for _, scenario := range scenarios {
		if !slices.Contains(r.workloads, scenario.name) {
			continue
		}
		r.logf("scenario %s", scenario.name)
		start := time.Now()
		if a.reference, err = r.openFilled(ctx, tuned(idemstore.Options{}), r.records); err != nil {
			return err
		}
		a.fillTime = time.Since(start)
		if err := errors.Join(scenario.run(a, ctx), r.closeStores()); err != nil {
			return fmt.Errorf("%s: %w", scenario.name, err)
		}
	}
	out.heading("idemstore as it grows and ages", r)
	out.table([]string{"Measure", ">Figure"}, a.figures)
	out.paragraph("Ratios are to a reference store of %s records, made anew for each section. "+
		"Both stores grow as they are written to.", count(r.records))
	out.explainBytes()
	fmt.Fprint(out, a.body.String())
	return nil
}

// pair returns the series of a load on s and on the reference, in that order.
func (a *ageing) pair(workload, name string, s *subject, load func(*subject) load) []*series {
	return []*series{
		{workload: workload, name: name, role: ours, subject: s, load: load(s)},
		{workload: workload, name: "reference", role: rival, subject: a.reference, load: load(a.reference)},
	}
}

func busyWrites(s *subject) load { return s.writes(busyGoroutines, resultSize) }

func (a *ageing) addFigure(measure, figure string) {
	a.figures = append(a.figures, []string{measure, figure})
}

// addRates reports a pair, with the first's rate over the second's.
func (a *ageing) addRates(measure string, pair []*series) {
	a.addFigure(measure, times(ratio(pair[0], pair[1], turn.rate)))
	a.body.paragraph("## %s", measure)
	a.body.details(pair)
}

// large measures a store of ten times the records.
func (a *ageing) large(ctx context.Context) error {
	n := 10 * a.records
	s, err := a.openFilled(ctx, tuned(idemstore.Options{}), n)
	if err != nil {
		return err
	}
	name, stored := count(n)+" records", map[*subject]int{s: n, a.reference: a.records}
	for _, replay := range []bool{true, false} { // replays first, before the stores grow
		for _, w := range workloads {
			if w.own != nil || w.replay != replay {
				continue
			}
			pair := a.pair(w.name, name, s, func(s *subject) load {
				if replay {
					return replays(w.goroutines, stored[s], s.once)
				}
				return s.writes(w.goroutines, resultSize)
			})
			switch {
			case replay:
				if err := a.warm(ctx, pair); err != nil {
					return err
				}
				setLength(pair, 0.5)
			case w.goroutines < busyGoroutines:
				setLength(pair, 2) // checkpoints are further apart
			}
			if err := a.interleave(ctx, pair); err != nil {
				return err
			}
			a.addRates(name+": "+w.title, pair)
		}
	}

	// The store's heap, after all that work, is what goes away with it.
	open := liveHeap()
	if err := a.closeStore(s); err != nil {
		return err
	}
	each := (open - liveHeap()) / float64(s.used.Load())
	a.addFigure(name+": heap per record", fmt.Sprintf("%.2f B", each))
	return nil
}

func liveHeap() float64 {
	runtime.GC()
	runtime.GC() // pools empty in two rounds
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}

// afterFilling returns a time by which a store of n records should be full.
func (a *ageing) afterFilling(n int) time.Time {
	return time.Now().Add(time.Duration(1.5*float64(n)/float64(a.records)*float64(a.fillTime)) + a.duration)
}

// sizes measures writes of larger results, each four times the last.
func (a *ageing) sizes(ctx context.Context) error {
	s, err := a.openFilled(ctx, tuned(idemstore.Options{}), a.records)
	if err != nil {
		return err
	}
	const growth = 4
	bytes := func(size int) string { return humanize.IBytes(uint64(size)) }
	group := []*series{{workload: "sizes", name: bytes(resultSize), role: rival, subject: a.reference, load: busyWrites(a.reference)}}
	for size := growth * resultSize; size <= maxResultSize; size *= growth {
		group = append(group, &series{
			workload: fmt.Sprint("size-", size), name: bytes(size), role: ours, subject: s, load: s.writes(busyGoroutines, size),
		})
	}
	if err := a.interleave(ctx, group); err != nil {
		return err
	}
	addTimes := func(small, large *series) {
		a.addFigure(fmt.Sprintf("Time for results of %s over %s", large.name, small.name), times(ratio(small, large, turn.rate)))
	}
	for i := range group[1:] {
		addTimes(group[i], group[i+1])
	}
	addTimes(group[0], group[len(group)-1])
	a.body.paragraph("## Result sizes, %d goroutines", busyGoroutines)
	a.body.details(group)
	a.body.paragraph("The first row is the reference.")
	return nil
}
