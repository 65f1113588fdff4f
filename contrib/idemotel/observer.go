package idemotel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/idemstore/idemstore"
)

const instrumentationName = "github.com/idemstore/idemstore/contrib/idemotel"

// Options configures an [Observer]. The zero value gives the defaults.
type Options struct {
	// Name is the attribute "store" of every metric and span. Stores in one
	// process each need their own. The default is "default".
	Name string

	// MeterProvider and TracerProvider default to the global ones.
	MeterProvider  metric.MeterProvider
	TracerProvider trace.TracerProvider

	// WatchInterval is how long [Observer.Watch] pauses between two readings of
	// the store. The default is one minute.
	WatchInterval time.Duration
}

// An Observer turns one store's events into metrics and spans. Set it as that
// store's Options.Observer, and run [Observer.Watch] for the gauges.
type Observer struct {
	store    attribute.KeyValue
	tracer   trace.Tracer
	events   eventInstruments
	labels   map[outcome]labels
	gauges   *gauges
	interval time.Duration
}

var _ idemstore.Observer = (*Observer)(nil)

// New returns an Observer. opts may be nil.
func New(opts *Options) (*Observer, error) {
	if opts == nil {
		opts = &Options{}
	}
	if opts.WatchInterval < 0 {
		return nil, errors.New("idemotel: WatchInterval is negative")
	}
	meters, tracers := opts.MeterProvider, opts.TracerProvider
	if meters == nil {
		meters = otel.GetMeterProvider()
	}
	if tracers == nil {
		tracers = otel.GetTracerProvider()
	}
	meter := meters.Meter(instrumentationName)
	store := attribute.String("store", cmp.Or(opts.Name, "default"))

	events, eventsErr := newEventInstruments(meter)
	gauges, gaugesErr := newGauges(meter, store)
	if err := errors.Join(eventsErr, gaugesErr); err != nil {
		return nil, fmt.Errorf("idemotel: %w", err)
	}
	o := &Observer{
		store:    store,
		tracer:   tracers.Tracer(instrumentationName),
		events:   events,
		labels:   newLabels(store),
		gauges:   gauges,
		interval: cmp.Or(opts.WatchInterval, time.Minute),
	}
	o.startCountersAtZero()
	return o, nil
}

// startCountersAtZero lets a rate show the first event of each kind. A series
// that appears with the value 1 has not increased.
func (o *Observer) startCountersAtZero() {
	ctx := context.Background()
	for _, outcome := range answerOutcomes {
		o.events.answers.count.Add(ctx, 0, o.labels[outcome].add...)
	}
	for _, outcome := range sweepOutcomes {
		o.events.sweeps.count.Add(ctx, 0, o.labels[outcome].add...)
	}
	o.events.commits.count.Add(ctx, 0, o.labels[ok].add...)
	o.events.commits.count.Add(ctx, 0, o.labels[failed].add...)
}

// Observe records an event. The store calls it.
func (o *Observer) Observe(ctx context.Context, event idemstore.Event) {
	switch event.Kind {
	case idemstore.EventCommit:
		labels := o.labels[commitOutcome(event.Err)]
		o.events.commits.record(ctx, event.Duration, labels)
		o.events.writes.Add(ctx, int64(event.Count), labels.add...)
	case idemstore.EventSweep:
		outcome := outcomeOf(event.Err)
		o.events.sweeps.record(ctx, event.Duration, o.labels[outcome])
		o.events.swept.Add(ctx, int64(event.Count), o.labels[outcome].add...)
		if event.Count > 0 || outcome == failed { // idle sweeps would be a trace a minute
			o.addSpan(ctx, "idemstore.sweep", event.Duration, outcome)
		}
	case idemstore.EventFailed:
		o.observeAnswer(ctx, event.Duration, outcomeOf(event.Err))
	case idemstore.EventClaimed, idemstore.EventReplayed, idemstore.EventInProgress,
		idemstore.EventMismatch, idemstore.EventInterrupted:
		o.observeAnswer(ctx, event.Duration, outcome(event.Kind))
	}
}

func (o *Observer) observeAnswer(ctx context.Context, took time.Duration, outcome outcome) {
	o.events.answers.record(ctx, took, o.labels[outcome])
	o.addSpan(ctx, "idemstore.begin", took, outcome)
}

// addSpan records a span that has just ended. It leaves out the error's text,
// which can hold a key or a database's address.
func (o *Observer) addSpan(ctx context.Context, name string, took time.Duration, outcome outcome) {
	end := time.Now()
	_, span := o.tracer.Start(ctx, name,
		trace.WithTimestamp(end.Add(-took)),
		trace.WithAttributes(o.store, outcome.attribute()))
	if outcome == failed {
		span.SetStatus(codes.Error, "")
	}
	span.End(trace.WithTimestamp(end))
}
