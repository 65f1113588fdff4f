package idemotel_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/contrib/idemotel"
)

// secret is in every key and error, and must be in no metric or span.
const secret = "tenant-acme"

type fixture struct {
	*testing.T
	observer *idemotel.Observer
	store    *idemstore.Store
	reader   *sdkmetric.ManualReader
	spans    *tracetest.SpanRecorder
	tracers  *sdktrace.TracerProvider
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{T: t, reader: sdkmetric.NewManualReader(), spans: tracetest.NewSpanRecorder()}
	f.tracers = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(f.spans))
	var err error
	f.observer, err = idemotel.New(&idemotel.Options{
		Name:           "pay",
		MeterProvider:  sdkmetric.NewMeterProvider(sdkmetric.WithReader(f.reader)),
		TracerProvider: f.tracers,
	})
	require.NoError(t, err)
	f.store, err = idemstore.Open(filepath.Join(t.TempDir(), "keys.db"), &idemstore.Options{Observer: f.observer, SweepInterval: -1})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, f.store.Close()) })
	return f
}

func (f *fixture) begin(key string, opts ...idemstore.Option) *idemstore.Claim {
	claim, _, _ := f.store.Begin(f.Context(), secret+key, opts...) // the tests read the answer from the metrics
	return claim
}

// collect returns values by "name attributes", and for a histogram its count.
func (f *fixture) collect() map[string]float64 {
	var all metricdata.ResourceMetrics
	require.NoError(f, f.reader.Collect(f.Context(), &all))
	values := map[string]float64{}
	for _, m := range all.ScopeMetrics[0].Metrics {
		add := func(attributes attribute.Set, value float64) {
			values[m.Name+" "+attributes.Encoded(attribute.DefaultEncoder())] = value
		}
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			addPoints(data.DataPoints, add)
		case metricdata.Gauge[int64]:
			addPoints(data.DataPoints, add)
		case metricdata.Gauge[float64]:
			addPoints(data.DataPoints, add)
		case metricdata.Histogram[float64]:
			for _, point := range data.DataPoints {
				add(point.Attributes, float64(point.Count))
			}
		}
	}
	assert.NotContains(f, fmt.Sprint(values), secret)
	return values
}

func addPoints[N int64 | float64](points []metricdata.DataPoint[N], add func(attribute.Set, float64)) {
	for _, point := range points {
		add(point.Attributes, float64(point.Value))
	}
}

func TestEachAnswerIsCountedFromZero(t *testing.T) {
	f := newFixture(t)
	want := map[string]float64{"claimed": 2, "in-progress": 1, "replayed": 1, "mismatch": 1, "interrupted": 1, "canceled": 1, "closed": 1}
	for outcome := range want {
		assert.Subset(t, f.collect(), map[string]float64{"idemstore.answers outcome=" + outcome + ",store=pay": 0})
	}

	claim := f.begin("a", idemstore.WithFingerprint([]byte("tea")))
	f.begin("a")
	require.NoError(t, claim.Complete(nil))
	f.begin("a")
	f.begin("a", idemstore.WithFingerprint([]byte("milk")))
	require.NoError(t, f.begin("b").Abandon())
	f.begin("b")
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, _, err := f.store.Begin(ended, secret)
	require.ErrorIs(t, err, context.Canceled)
	require.NoError(t, f.store.Close())
	f.begin("c")

	got := f.collect()
	for outcome, count := range want {
		assert.Equal(t, count, got["idemstore.answers outcome="+outcome+",store=pay"], outcome)
		assert.Equal(t, count, got["idemstore.answer.duration outcome="+outcome+",store=pay"], outcome)
	}
	assert.Subset(t, got, map[string]float64{
		"idemstore.answers outcome=failed,store=pay":     0,
		"idemstore.commits outcome=ok,store=pay":         4,
		"idemstore.commit.duration outcome=ok,store=pay": 4,
		"idemstore.commit.writes outcome=ok,store=pay":   4,
	})
}

func TestAnAnswersSpanIsAChildThatCoversItsWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		claim := f.begin("a")
		time.AfterFunc(3*time.Second, func() { assert.NoError(t, claim.Complete(nil)) })
		ctx, request := f.tracers.Tracer("shop").Start(t.Context(), "request")
		_, _, err := f.store.Begin(ctx, secret+"a", idemstore.WithWait())
		require.ErrorIs(t, err, idemstore.ErrCompleted)

		require.Len(t, f.spans.Ended(), 2)
		span := f.spans.Ended()[1]
		assert.Equal(t, "idemstore.begin", span.Name())
		assert.Equal(t, request.SpanContext(), span.Parent())
		assert.Equal(t, 3*time.Second, span.EndTime().Sub(span.StartTime()))
		assert.Equal(t, []attribute.KeyValue{attribute.String("store", "pay"), attribute.String("outcome", "replayed")}, span.Attributes())
		assert.Equal(t, codes.Unset, span.Status().Code)
	})
}

func TestFailuresAreReportedWithoutTheirText(t *testing.T) {
	f := newFixture(t)
	for _, kind := range []idemstore.EventKind{idemstore.EventFailed, idemstore.EventCommit, idemstore.EventSweep, "a later kind"} {
		f.observer.Observe(t.Context(), idemstore.Event{Kind: kind, Err: errors.New(secret)})
	}
	assert.Subset(t, f.collect(), map[string]float64{
		"idemstore.answers outcome=failed,store=pay": 1,
		"idemstore.commits outcome=failed,store=pay": 1,
		"idemstore.sweeps outcome=failed,store=pay":  1,
	})
	require.Len(t, f.spans.Ended(), 2)
	for _, span := range f.spans.Ended() {
		assert.Equal(t, codes.Error, span.Status().Code)
		assert.NotContains(t, fmt.Sprint(span.Status(), span.Attributes(), span.Events()), secret)
	}
}

func TestSweepsAreCountedAndTracedUnlessIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		require.NoError(t, f.begin("a", idemstore.WithTTL(time.Minute)).Complete(nil))
		f.spans.Reset()
		for range 2 {
			time.Sleep(time.Hour)
			_, err := f.store.Sweep(t.Context())
			require.NoError(t, err)
		}
		assert.Subset(t, f.collect(), map[string]float64{
			"idemstore.sweeps outcome=ok,store=pay":        2,
			"idemstore.sweep.removed outcome=ok,store=pay": 1,
		})
		require.Len(t, f.spans.Ended(), 1)
		assert.Equal(t, "idemstore.sweep", f.spans.Ended()[0].Name())
	})
}

func TestGaugesFollowInterruptedKeys(t *testing.T) {
	const (
		interrupted = "idemstore.keys state=interrupted,store=pay"
		oldest      = "idemstore.interrupted.oldest.age store=pay"
		readingAge  = "idemstore.reading.age store=pay"
	)
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		require.NoError(t, f.begin("old").Abandon())
		time.Sleep(time.Hour)
		require.NoError(t, f.begin("new", idemstore.WithTTL(10*time.Minute)).Abandon())
		assert.NotContains(t, f.collect(), interrupted)
		assert.Subset(t, f.collect(), map[string]float64{readingAge: 3600})

		go f.observer.Watch(t.Context(), f.store)
		time.Sleep(30 * time.Second)
		assert.Subset(t, f.collect(), map[string]float64{interrupted: 2, oldest: 3630, readingAge: 30})

		claim, _, err := f.store.Reclaim(t.Context(), secret+"old")
		require.NoError(t, err)
		require.NoError(t, claim.Complete(nil))
		time.Sleep(time.Minute)
		assert.Subset(t, f.collect(), map[string]float64{interrupted: 1, oldest: 90, "idemstore.keys state=completed,store=pay": 1})

		time.Sleep(time.Hour) // the other has expired, and is not swept
		assert.Subset(t, f.collect(), map[string]float64{interrupted: 0, oldest: 0})
	})
}

func TestWatchEndsWithTheStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		time.AfterFunc(90*time.Second, func() { assert.NoError(t, f.store.Close()) })
		f.observer.Watch(t.Context(), f.store)
		assert.Subset(t, f.collect(), map[string]float64{"idemstore.reading.age store=pay": 60})
	})
}

func TestOptions(t *testing.T) {
	_, err := idemotel.New(nil)
	require.NoError(t, err)
	_, err = idemotel.New(&idemotel.Options{WatchInterval: -1})
	require.ErrorContains(t, err, "WatchInterval")
}
