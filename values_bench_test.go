package idemstore_test

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/idemstore/idemstore"
)

type benchReceipt[ID any] struct {
	ID       ID
	Customer string
	Cents    int64
	Currency string
	Paid     bool
	At       time.Time
	Lines    []benchLine
}

type benchLine struct {
	SKU      string
	Quantity int32
}

func newBenchReceipt[ID any](id ID) benchReceipt[ID] {
	return benchReceipt[ID]{id, "cus_8f14e45fceea167a", 1999, "EUR", true, time.Unix(1_790_000_000, 0), []benchLine{{"A-100", 2}, {"B-200", 1}}}
}

// BenchmarkValueChecks reports Do's rate at 64 goroutines as a percentage of that
// of Begin and Complete around the bare codec, which check nothing.
func BenchmarkValueChecks(b *testing.B) {
	plain := newBenchReceipt("ch_3MmlLrLkdIwHu7ix")
	b.Run("msgpack", func(b *testing.B) { benchChecks(b, idemstore.Msgpack, msgpack.Marshal, msgpack.Unmarshal, plain) })
	b.Run("msgpack-marshaler", func(b *testing.B) {
		benchChecks(b, idemstore.Msgpack, msgpack.Marshal, msgpack.Unmarshal, newBenchReceipt(uuid.Max))
	})
	b.Run("json", func(b *testing.B) { benchChecks(b, idemstore.JSON, json.Marshal, json.Unmarshal, plain) })
}

func benchChecks[T any](b *testing.B, codec idemstore.Codec, marshal func(any) ([]byte, error), unmarshal func([]byte, any) error, v T) {
	s := openForValues(b, "", idemstore.Options{Codec: codec})
	ctx := context.Background()
	checked := func(key string) error {
		_, _, err := idemstore.Do(ctx, s, "c"+key, func(context.Context, *idemstore.Claim) (T, error) { return v, nil })
		return err
	}
	unchecked := func(key string) error {
		c, rec, err := s.Begin(ctx, "u"+key)
		if errors.Is(err, idemstore.ErrCompleted) {
			return unmarshal(rec.Result, new(T))
		}
		if err != nil {
			return err
		}
		result, err := marshal(new(v))
		return errors.Join(err, c.Complete(result))
	}

	// The two take short turns, so that both meet the same disk and the same store.
	const keysPerTurn = 2048
	var firstRuns, replays [2]time.Duration
	for turn := 0; b.Loop(); turn++ {
		for i := range 2 {
			side := (turn + i) % 2
			call := []func(string) error{checked, unchecked}[side]
			firstRuns[side] += timeCalls(b, turn*keysPerTurn, keysPerTurn, call)
			replays[side] += timeCalls(b, turn*keysPerTurn, keysPerTurn, call)
		}
	}
	b.ReportMetric(100*firstRuns[1].Seconds()/firstRuns[0].Seconds(), "%first")
	b.ReportMetric(100*replays[1].Seconds()/replays[0].Seconds(), "%replay")
	b.ReportMetric(float64(b.N*keysPerTurn)/firstRuns[0].Seconds(), "first/s")
	b.ReportMetric(float64(b.N*keysPerTurn)/replays[0].Seconds(), "replay/s")
}

// timeCalls shares n keys among 64 goroutines.
func timeCalls(b *testing.B, firstKey, n int, call func(key string) error) time.Duration {
	var taken atomic.Int64
	var callers sync.WaitGroup
	errs := make([]error, 64)
	start := time.Now()
	for caller := range errs {
		callers.Go(func() {
			for i := int(taken.Add(1)); i <= n && errs[caller] == nil; i = int(taken.Add(1)) {
				errs[caller] = call(strconv.Itoa(firstKey + i))
			}
		})
	}
	callers.Wait()
	elapsed := time.Since(start)
	require.NoError(b, errors.Join(errs...))
	return elapsed
}
