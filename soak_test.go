package idemstore_test

import (
	"fmt"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/idemstore/idemstore"
)

func liveHeap() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // empties the pools
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

type footprint struct{ file, heap, goroutines int64 }

// soak churns a store for twenty periods of its longest TTL, and returns its
// footprint after the fifth and the last. It calls also six times a period.
func soak(t *testing.T, opts *idemstore.Options, also func(*testing.T)) (early, late footprint) {
	const period, slices = time.Hour, 6
	perSlice := 150
	if *long {
		perSlice = 10000
	}
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t, opts)
		for slice := range 20 * slices {
			inState(t, s, fmt.Sprint("steps", slice), idemstore.Aborted)
			also(t)
			// A fill's number of commits is up to the scheduler. Three at once could be enough
			// to grow the log, at any point of the run.
			for _, ttl := range []time.Duration{period, period / 4, time.Minute} {
				fill(t, s, fmt.Sprint(slice, ttl), perSlice, ttl)
				time.Sleep(period / slices / 3)
			}
			synctest.Wait()
			if slice+1 == 5*slices || slice+1 == 20*slices {
				early, late = late, footprint{stats(t, s).FileSize, liveHeap(), int64(runtime.NumGoroutine())}
			}
		}
		t.Logf("%d records; file, heap and goroutines after 5 periods %v, after 20 %v", 20*slices*3*perSlice, early, late)
	})
	return early, late
}

func TestSoak(t *testing.T) {
	type growth struct{ file, heap, goroutines bool }
	grew := func(early, late footprint) growth {
		const slack = 128 << 10 // a small file grows 64 KiB at a time
		return growth{late.file > early.file*5/4+slack, late.heap > early.heap*5/4+slack, late.goroutines > early.goroutines}
	}
	assert.Zero(t, grew(soak(t, &idemstore.Options{TTL: time.Hour}, func(*testing.T) {})))

	// The control has no sweeper, and leaves stores open.
	leak := func(t *testing.T) { openAt(t, tempPath(t), nil) }
	assert.Equal(t, growth{true, true, true}, grew(soak(t, manual(), leak)))
}

func TestFootprintPerRecord(t *testing.T) {
	const records = 30000
	path := tempPath(t)
	s := openAt(t, path, nil)
	preload(t, s, records, time.Hour)
	assert.Less(t, stats(t, s).FileSize, int64(450*records))
	assert.NoError(t, s.Close())

	before := liveHeap()
	s = openAt(t, path, nil)
	assert.Less(t, liveHeap()-before, int64(8*records))
	runtime.KeepAlive(s)
}
