package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/idemstore/idemstore"
)

// sharing has a long timeout, so that a starved sharer gives a figure and not an error.
var sharing = idemstore.Options{Shared: true, ShareTimeout: 2 * time.Minute}

// loneSharer sets a shared store that no other process uses against an unshared one.
func (st *study) loneSharer(ctx context.Context) error {
	shared, err := st.filledStore(ctx, sharing)
	if err != nil {
		return err
	}
	unshared, err := st.filledStore(ctx, idemstore.Options{})
	if err != nil {
		return err
	}
	err = st.runVersus(ctx, "A lone sharer, busy",
		&series{workload: "share-lone", name: "shared", role: ours, subject: shared, load: shared.writes(1, resultSize)},
		&series{workload: "share-lone", name: "unshared", role: rival, subject: unshared, load: unshared.writes(1, resultSize)})
	if err != nil {
		return err
	}

	const rest = 10 * time.Millisecond
	resting := func(name string, role role, s *subject) *series {
		return &series{workload: "share-rest", name: name, role: role, subject: s, load: s.restingWrites(rest), rests: true, length: 0.5}
	}
	err = st.runVersus(ctx, fmt.Sprint("A lone sharer, resting ", rest), resting("shared", ours, shared), resting("unshared", rival, unshared))
	st.body.paragraph("Rates leave the rests out.")
	return err
}

// crowd sets many busy processes on one store against two.
func (st *study) crowd(ctx context.Context) (err error) {
	s, err := st.filledStore(ctx, sharing)
	if err != nil {
		return err
	}
	var sharers []*sharer
	defer func() {
		for _, p := range sharers {
			err = errors.Join(err, p.stop())
		}
	}()
	for range st.sharers {
		p, err := startSharer(st.childCommand(ctx, shareJob, s))
		if err != nil {
			return errors.Join(err, ctx.Err())
		}
		sharers = append(sharers, p)
	}
	processes := func(n int, length float64) *series {
		name := fmt.Sprint(n, " processes")
		return &series{workload: "share-crowd", name: name, role: rival, subject: s, load: together(sharers[:n]), length: length}
	}
	// No wait can be much longer than a turn, so the crowd's turns are long.
	many := processes(st.sharers, 3)
	err = st.runVersus(ctx, fmt.Sprint(st.sharers, " busy sharers"), many, processes(2, 1))
	st.body.paragraph("Each process has one goroutine. The crowd's turns are %v.", st.turnLength(many))
	return errors.Join(err, ctx.Err())
}

// together is a load in which all the sharers write at once.
func together(sharers []*sharer) load {
	return func(d time.Duration) (latencies [][]time.Duration, err error) {
		// One end for all, or those that are slow to start would have the store to themselves.
		end := time.Now().Add(d)
		for _, p := range sharers {
			if err := p.orders.Encode(end); err != nil {
				return nil, err
			}
		}
		for _, p := range sharers {
			var own [][]time.Duration
			if err := p.answers.Decode(&own); err != nil {
				return nil, fmt.Errorf("a sharer has not answered: %w", err)
			}
			latencies = slices.Concat(latencies, own)
		}
		return latencies, nil
	}
}
