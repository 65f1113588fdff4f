package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/idemstore/idemstore"
)

// coldReplay measures the first replays of a store that is in no cache.
func (st *study) coldReplay(ctx context.Context) error {
	us, err := st.filledStore(ctx, idemstore.Options{})
	if err != nil {
		return err
	}
	group := []*series{st.coldSeries(us)}
	for _, k := range kinds {
		if k.name != mainRival || !slices.Contains(st.stores, k.name) {
			continue
		}
		them, err := st.openFilled(ctx, k, st.records)
		if err != nil {
			return err
		}
		group = append(group, st.coldSeries(them))
	}
	if err := st.runVersus(ctx, "Cold replay, 1 goroutine", group...); err != nil {
		return err
	}
	st.body.paragraph("Before each turn of %v the store is closed, dropped from the page cache, and opened.", st.turnLength(group[0]))
	for _, them := range group[1:] {
		err = errors.Join(err, st.closeStore(them.subject))
	}
	return err
}

func (st *study) coldSeries(s *subject) *series {
	return &series{
		workload: "cold-replay", name: s.kind.name, role: s.kind.role, subject: s, length: 0.5, cold: true,
		before: func(context.Context, int) error { return s.reopenCold() },
		load:   func(d time.Duration) ([][]time.Duration, error) { return replays(1, st.records, s.once)(d) },
	}
}

// interruptedKeys is how many of the listed records are interrupted.
const interruptedKeys = 10

// list measures List, cold, warm and by state, on a store of half the records.
func (st *study) list(ctx context.Context) error {
	s, err := st.open(tuned(idemstore.Options{}), 0)
	if err != nil {
		return err
	}
	part := max(st.records/2/interruptedKeys, 1)
	records := part * interruptedKeys
	for first := 0; first < records; first += part {
		store := s.store.(idemStore)
		claim, _, err := store.Begin(ctx, nthKey(first).text)
		if err != nil {
			return err
		}
		if err := errors.Join(claim.Abandon(), store.fillRange(ctx, first+1, first+part, ttl)); err != nil {
			return err
		}
	}

	var read, cold, warm, byState, extraReads, shares []float64
	for range st.repeats {
		t, err := timeLists(ctx, s, records)
		if err != nil {
			return err
		}
		read = append(read, float64(t.read))
		cold = append(cold, float64(t.cold))
		warm = append(warm, float64(t.warm))
		byState = append(byState, float64(t.byState))
		extraReads = append(extraReads, float64(t.cold-t.warm)/float64(t.read))
		shares = append(shares, float64(t.warm)/float64(t.byState))
	}
	size, err := s.size()
	share := spreadOf(shares)
	st.addFigure(fmt.Sprintf("List of all %s records", count(records)), briefSpread(spreadOf(warm)))
	st.addFigure(fmt.Sprintf("List of %d interrupted records", interruptedKeys), briefSpread(spreadOf(byState)))
	st.addFigure("The same, as a share of listing all", fmt.Sprintf("1/%s (1/%s–1/%s)", count(share.median), count(share.high), count(share.low)))
	st.addFigure("List of all, cold", briefSpread(spreadOf(cold)))
	st.addFigure(fmt.Sprintf("A cold sequential read of its %s", humanize.IBytes(uint64(size))), briefSpread(spreadOf(read)))
	st.addFigure("What being cold adds to List, in such reads", times(spreadOf(extraReads)))
	return errors.Join(err, st.closeStore(s))
}

type listTimes struct{ read, cold, warm, byState time.Duration }

func timeLists(ctx context.Context, s *subject, records int) (t listTimes, err error) {
	if err := s.chill(); err != nil {
		return t, err
	}
	start := time.Now()
	err = s.eachFile(readThrough)
	t.read = time.Since(start)
	if err := errors.Join(err, s.reopenCold()); err != nil {
		return t, err
	}
	var errs [3]error
	t.cold, errs[0] = timeList(ctx, s, idemstore.Filter{}, records)
	t.warm, errs[1] = timeList(ctx, s, idemstore.Filter{}, records)
	t.byState, errs[2] = timeList(ctx, s, idemstore.Filter{State: idemstore.Interrupted}, interruptedKeys)
	return t, errors.Join(errs[:]...)
}

func timeList(ctx context.Context, s *subject, filter idemstore.Filter, want int) (time.Duration, error) {
	start, listed := time.Now(), 0
	for _, err := range s.store.(idemStore).List(ctx, filter) {
		if err != nil {
			return 0, err
		}
		listed++
	}
	if listed != want {
		return 0, fmt.Errorf("listed %d records, not %d", listed, want)
	}
	return time.Since(start), nil
}
