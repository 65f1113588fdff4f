package idemotel

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/idemstore/idemstore"
)

// gauges reports the latest reading whenever metrics are collected.
type gauges struct {
	store     attribute.KeyValue
	createdAt time.Time
	latest    atomic.Pointer[reading] // nil before the first

	keys, size            metric.Int64ObservableGauge
	oldestAge, readingAge metric.Float64ObservableGauge
}

func newGauges(meter metric.Meter, store attribute.KeyValue) (*gauges, error) {
	keys, keysErr := meter.Int64ObservableGauge("idemstore.keys",
		metric.WithUnit("{key}"), metric.WithDescription("Keys in the store, by state."))
	size, sizeErr := meter.Int64ObservableGauge("idemstore.size",
		metric.WithUnit("By"), metric.WithDescription("Size of the store's file or tables."))
	oldestAge, oldestErr := meter.Float64ObservableGauge("idemstore.interrupted.oldest.age",
		metric.WithUnit("s"), metric.WithDescription("Time since the oldest interrupted attempt began, or 0 if there is none."))
	readingAge, readingErr := meter.Float64ObservableGauge("idemstore.reading.age",
		metric.WithUnit("s"), metric.WithDescription("Time since the other gauges were read from the store."))
	if err := errors.Join(keysErr, sizeErr, oldestErr, readingErr); err != nil {
		return nil, err
	}
	g := &gauges{store: store, createdAt: time.Now(), keys: keys, size: size, oldestAge: oldestAge, readingAge: readingAge}
	_, err := meter.RegisterCallback(g.collect, keys, size, oldestAge, readingAge)
	return g, err
}

func (g *gauges) collect(_ context.Context, to metric.Observer) error {
	ofStore := metric.WithAttributes(g.store)
	latest := g.latest.Load()
	if latest == nil { // no zeroes, which would say that nothing is interrupted
		to.ObserveFloat64(g.readingAge, time.Since(g.createdAt).Seconds(), ofStore)
		return nil
	}
	to.ObserveFloat64(g.readingAge, time.Since(latest.takenAt).Seconds(), ofStore)
	to.ObserveFloat64(g.oldestAge, latest.oldestInterruptedAge().Seconds(), ofStore)
	to.ObserveInt64(g.size, latest.stats.FileSize, ofStore)
	for state, count := range map[idemstore.State]int64{
		idemstore.InProgress:  latest.stats.InProgress,
		idemstore.Completed:   latest.stats.Completed,
		idemstore.Interrupted: latest.interrupted,
		idemstore.Aborted:     latest.stats.Aborted,
	} {
		to.ObserveInt64(g.keys, count, metric.WithAttributes(g.store, attribute.String("state", state.String())))
	}
	return nil
}
