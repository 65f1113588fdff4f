package idemotel

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/metric"
)

// eventInstruments are the metrics that events feed.
type eventInstruments struct {
	answers, commits, sweeps timedCounter
	writes, swept            metric.Int64Counter
}

func newEventInstruments(meter metric.Meter) (eventInstruments, error) {
	answers, answersErr := newTimedCounter(meter, "answer", "Answers to calls that asked for a key")
	commits, commitsErr := newTimedCounter(meter, "commit", "Commits")
	sweeps, sweepsErr := newTimedCounter(meter, "sweep", "Sweeps for expired records")
	writes, writesErr := meter.Int64Counter("idemstore.commit.writes",
		metric.WithUnit("{write}"), metric.WithDescription("Writes in commits."))
	swept, sweptErr := meter.Int64Counter("idemstore.sweep.removed",
		metric.WithUnit("{record}"), metric.WithDescription("Expired records that sweeps removed."))
	instruments := eventInstruments{answers: answers, commits: commits, sweeps: sweeps, writes: writes, swept: swept}
	return instruments, errors.Join(answersErr, commitsErr, sweepsErr, writesErr, sweptErr)
}

// A timedCounter has a counter beside its histogram, because only a counter can
// start at zero.
type timedCounter struct {
	count    metric.Int64Counter
	duration metric.Float64Histogram
}

// durationBuckets reach from a replay out of memory to a long wait, in seconds.
var durationBuckets = []float64{0.0001, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10}

func newTimedCounter(meter metric.Meter, noun, description string) (timedCounter, error) {
	count, countErr := meter.Int64Counter("idemstore."+noun+"s",
		metric.WithUnit("{"+noun+"}"), metric.WithDescription(description+"."))
	duration, durationErr := meter.Float64Histogram("idemstore."+noun+".duration",
		metric.WithUnit("s"), metric.WithDescription(description+", by how long they took."),
		metric.WithExplicitBucketBoundaries(durationBuckets...))
	return timedCounter{count, duration}, errors.Join(countErr, durationErr)
}

func (c timedCounter) record(ctx context.Context, took time.Duration, labels labels) {
	c.count.Add(ctx, 1, labels.add...)
	c.duration.Record(ctx, took.Seconds(), labels.record...)
}
