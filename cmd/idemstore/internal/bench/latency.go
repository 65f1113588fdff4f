package bench

import (
	"math"
	"math/bits"
	"sync/atomic"
	"time"
)

// precisionBits makes each bucket at most 1/128 as wide as the values in it.
const precisionBits = 7

// latencies is a histogram that many goroutines can add to, in fixed memory.
type latencies struct {
	buckets [(64 - precisionBits) << precisionBits]atomic.Int64
}

func (l *latencies) add(d time.Duration) {
	n := uint64(max(d, 0))
	shift := max(bits.Len64(n)-precisionBits-1, 0)
	l.buckets[shift<<precisionBits+int(n>>shift)].Add(1)
}

func (l *latencies) count() (n int64) {
	for i := range l.buckets {
		n += l.buckets[i].Load()
	}
	return n
}

// quantile returns the latency that the fraction q of the values don't exceed.
func (l *latencies) quantile(q float64) time.Duration {
	rank := int64(math.Ceil(q * float64(l.count())))
	for i := range l.buckets {
		rank -= l.buckets[i].Load()
		if rank <= 0 {
			shift := max(i>>precisionBits-1, 0)
			return time.Duration(i-shift<<precisionBits) << shift
		}
	}
	return 0
}
