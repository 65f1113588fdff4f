package main

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/idemstore/idemstore"
)

const maxGoroutines = 512

var (
	errNotNew    = errors.New("a new key was replayed")
	errNotStored = errors.New("a stored key did not replay its result")
)

// A load works for about d, at least once, and returns how long each operation took, by goroutine.
type load func(d time.Duration) ([][]time.Duration, error)

// callers is a load of goroutines that each start an operation as their last ends.
func callers(goroutines int, op func() error) load {
	return func(d time.Duration) ([][]time.Duration, error) {
		latencies, errs := make([][]time.Duration, goroutines), make([]error, goroutines)
		var all sync.WaitGroup
		start := time.Now()
		for g := range goroutines {
			all.Go(func() {
				var own []time.Duration
				var err error
				for last := time.Since(start); err == nil && (last < d || own == nil); {
					err = op()
					now := time.Since(start)
					own, last = append(own, now-last), now
				}
				latencies[g], errs[g] = own, err
			})
		}
		all.Wait()
		if i := slices.IndexFunc(errs, func(err error) bool { return err != nil }); i >= 0 {
			return nil, errs[i]
		}
		return latencies, nil
	}
}

// writes claims and completes new keys.
func (s *subject) writes(goroutines, size int) load {
	work := func(k key) []byte { return k.result(size) }
	return callers(goroutines, func() error {
		_, replayed, err := s.once(nthKey(s.newKey()), work)
		if replayed {
			return errNotNew
		}
		return err
	})
}

// restingWrites is one caller who rests before each key.
func (s *subject) restingWrites(rest time.Duration) load {
	oneWrite := s.writes(1, resultSize)
	return func(d time.Duration) (latencies [][]time.Duration, err error) {
		for start := time.Now(); latencies == nil || time.Since(start) < d; {
			time.Sleep(rest)
			latency, err := oneWrite(0)
			if err != nil {
				return nil, err
			}
			latencies = append(latencies, latency...)
		}
		return latencies, nil
	}
}

// replays asks for random keys among the first n, and checks the answers.
func replays(goroutines, n int, once func(key, func(key) []byte) ([]byte, bool, error)) load {
	work := func(k key) []byte { return k.result(resultSize) }
	return callers(goroutines, func() error {
		k := nthKey(rand.IntN(n))
		result, replayed, err := once(k, work)
		if err == nil && (!replayed || !bytes.Equal(result, work(k))) {
			return errNotStored
		}
		return err
	})
}

func (s *subject) transactions() load {
	store := s.store.(idemStore)
	return callers(1, func() error { return store.transact(nthKey(s.newKey())) })
}

// batches runs a Batch with one worker. An item's time counts from the end of the one before.
func (s *subject) batches() load {
	return func(d time.Duration) ([][]time.Duration, error) {
		var latencies []time.Duration
		var last time.Duration
		start, given := time.Now(), 0
		batch := idemstore.Batch[key]{TTL: ttl, Progress: func(key, error, idemstore.BatchCounts) {
			now := time.Since(start)
			latencies, last = append(latencies, now-last), now
		}}
		err := s.store.(idemStore).runBatch(context.Background(), batch, func() (int, bool) {
			if given++; given > 1 && time.Since(start) >= d {
				return 0, false
			}
			return s.newKey(), true
		})
		return [][]time.Duration{latencies}, err
	}
}
