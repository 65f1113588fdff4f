package idemotel

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel"

	"github.com/idemstore/idemstore"
)

// Watch reads store for the gauges, at once and then after each
// Options.WatchInterval, until ctx ends or it finds the store closed. Run it on a
// goroutine of its own.
//
// Collecting metrics never waits for the store, which may be slow just when they
// are needed. If a reading fails, the error goes to [otel.Handle], the gauges keep
// their values, and idemstore.reading.age goes on growing.
func (o *Observer) Watch(ctx context.Context, store *idemstore.Store) {
	for {
		latest, err := read(ctx, store)
		switch {
		case ctx.Err() != nil, errors.Is(err, idemstore.ErrClosed):
			return
		case err != nil:
			otel.Handle(fmt.Errorf("idemotel: reading the store: %w", err))
		default:
			o.gauges.latest.Store(latest)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(o.interval):
		}
	}
}

// A reading is what a store held at one time.
type reading struct {
	takenAt           time.Time
	stats             idemstore.Stats
	interrupted       int64     // unlike that in stats, without keys that have expired
	oldestInterrupted time.Time // when its latest attempt began; zero if there is none
}

func read(ctx context.Context, store *idemstore.Store) (*reading, error) {
	stats, err := store.Stats(ctx)
	if err != nil {
		return nil, err
	}
	r := &reading{takenAt: time.Now(), stats: stats}
	if stats.Interrupted == 0 {
		return r, nil
	}
	for record, err := range store.List(ctx, idemstore.Filter{State: idemstore.Interrupted}) {
		if err != nil {
			return nil, err
		}
		r.interrupted++
		if record.StartedAt.IsZero() { // Repair could not save it
			continue
		}
		if r.oldestInterrupted.IsZero() || record.StartedAt.Before(r.oldestInterrupted) {
			r.oldestInterrupted = record.StartedAt
		}
	}
	return r, nil
}

func (r *reading) oldestInterruptedAge() time.Duration {
	if r.oldestInterrupted.IsZero() {
		return 0
	}
	return max(0, time.Since(r.oldestInterrupted)) // a database's clock may be ahead
}
