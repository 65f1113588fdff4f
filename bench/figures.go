package main

import (
	"slices"
	"time"
)

// A turn is one measurement.
type turn struct {
	ops         int
	elapsed     time.Duration // until the last operation, and any checkpoint under way, ended
	p50, p99    time.Duration
	slowest     time.Duration
	checkpoints int
	written     uint64 // bytes to the disk, including background work that the turn set off
}

// newTurn sums up latencies, which it sorts.
func newTurn(latencies []time.Duration, elapsed time.Duration) turn {
	slices.Sort(latencies)
	n := len(latencies)
	return turn{ops: n, elapsed: elapsed, p50: latencies[n/2], p99: latencies[n*99/100], slowest: latencies[n-1]}
}

func (t turn) rate() float64 { return float64(t.ops) / t.elapsed.Seconds() }

// A spread sums up repeated measurements.
type spread struct{ median, low, high float64 }

func spreadOf(values []float64) spread {
	v, n := slices.Sorted(slices.Values(values)), len(values)
	return spread{(v[(n-1)/2] + v[n/2]) / 2, v[0], v[n-1]}
}

func (s *series) spread(of func(turn) float64) spread {
	values := make([]float64, len(s.turns))
	for i, t := range s.turns {
		values[i] = of(t)
	}
	return spreadOf(values)
}

func p50(t turn) float64         { return float64(t.p50) }
func p99(t turn) float64         { return float64(t.p99) }
func slowest(t turn) float64     { return float64(t.slowest) }
func checkpoints(t turn) float64 { return float64(t.checkpoints) }

func (s *series) rate() spread { return s.spread(turn.rate) }

func (s *series) ops() (n int) {
	for _, t := range s.turns {
		n += t.ops
	}
	return n
}

// writtenPerOp is a mean, since flushes and compactions fall in few turns.
func (s *series) writtenPerOp() (written float64) {
	for _, t := range s.turns {
		written += float64(t.written)
	}
	return written / float64(s.ops())
}

// ratio divides a's median by b's. Its range is that of the ratios within each repeat.
func ratio(a, b *series, of func(turn) float64) spread {
	each := make([]float64, len(a.turns))
	for i := range each {
		each[i] = of(a.turns[i]) / of(b.turns[i])
	}
	s := spreadOf(each)
	s.median = a.spread(of).median / b.spread(of).median
	return s
}
