package idemstore_test

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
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
	// The median of the turns' ratios leaves out those that a stall has hit.
	sides := []func(string) error{checked, unchecked}
	var firstRuns, replays []float64
	for turn := 0; b.Loop(); turn++ {
		var first, replay [2]time.Duration
		for i := range sides {
			side := (turn + i) % 2
			first[side] = timeCalls(b, turn*keysPerTurn, 1, sides[side])
			replay[side] = timeCalls(b, turn*keysPerTurn, 8, sides[side])
		}
		firstRuns = append(firstRuns, 100*first[1].Seconds()/first[0].Seconds())
		replays = append(replays, 100*replay[1].Seconds()/replay[0].Seconds())
	}
	slices.Sort(firstRuns)
	slices.Sort(replays)
	b.ReportMetric(firstRuns[b.N/2], "%first")
	b.ReportMetric(replays[b.N/2], "%replay")
}

const keysPerTurn = 512

// timeCalls has 64 goroutines go over a turn's keys, passes times.
func timeCalls(b *testing.B, firstKey, passes int, call func(key string) error) time.Duration {
	var taken atomic.Int64
	var callers sync.WaitGroup
	errs := make([]error, 64)
	start := time.Now()
	for caller := range errs {
		callers.Go(func() {
			for i := int(taken.Add(1)); i <= passes*keysPerTurn && errs[caller] == nil; i = int(taken.Add(1)) {
				errs[caller] = call(strconv.Itoa(firstKey + i%keysPerTurn))
			}
		})
	}
	callers.Wait()
	elapsed := time.Since(start)
	require.NoError(b, errors.Join(errs...))
	return elapsed
}
