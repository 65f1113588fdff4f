package idemstore_test

import (
	"fmt"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/internal/conformance"
)

// TestStore holds a file to the rules of every store. The tests below it are of
// what only a file does, or only a simulated clock can show.
func TestStore(t *testing.T) {
	bothModes(t, func(t *testing.T, opts *idemstore.Options) {
		t.Parallel()
		conformance.Run(t, fileBackend(t, opts.Shared, 0))
	})
}

func TestStoreWhoseHashesCollide(t *testing.T) {
	for _, hashMask := range []uint64{0xf0 << 40, 0xfc00_0000_0001} {
		t.Run(fmt.Sprintf("%x", hashMask), func(t *testing.T) {
			bothModes(t, func(t *testing.T, opts *idemstore.Options) {
				t.Parallel()
				conformance.RunModel(t, fileBackend(t, opts.Shared, hashMask))
			})
		})
	}
}

func TestWaitersAreWokenWithoutPolling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t, nil)
		start := time.Now()
		first := begin(t, s, "k")
		const crowd = 20
		errs := make(chan error, crowd)
		for range crowd {
			go func() {
				_, _, err := idemstore.Do(bg, s, "k", returning(1, nil), idemstore.WithWait())
				errs <- err
			}()
		}
		synctest.Wait()
		for i := range 1000 { // some share the blocked key's stripe
			requireAbsent(t, s, fmt.Sprint(i))
		}
		require.NoError(t, first.Abort())
		for range crowd {
			require.NoError(t, <-errs)
		}
		assert.Zero(t, time.Since(start), "polling would have needed the clock")
	})
}

func TestReplayLeavesTheFileAsItWas(t *testing.T) {
	bothModes(t, func(t *testing.T, opts *idemstore.Options) {
		path := tempPath(t)
		opts.SweepInterval = 0
		s := openAt(t, path, opts)
		complete(t, s, "k", "result")
		require.NoError(t, s.Close())
		before := must(os.ReadFile(path))

		s = openAt(t, path, opts)
		_, _, err := s.Begin(bg, "k")
		require.ErrorIs(t, err, idemstore.ErrCompleted)
		require.NoError(t, s.Close())
		assert.Equal(t, before, must(os.ReadFile(path)))
	})
}

func TestCallsOnTheFileFailAfterClose(t *testing.T) {
	bothModes(t, func(t *testing.T, opts *idemstore.Options) {
		s := newStore(t, opts)
		require.NoError(t, s.Close())
		for _, err := range []error{s.Check(bg), s.Compact(bg), s.Backup(bg, tempPath(t)), s.View(bg, nil), s.Update(bg, nil)} {
			require.ErrorIs(t, err, idemstore.ErrClosed)
		}
	})
}

func TestStatsGivesTheFileSize(t *testing.T) {
	path := tempPath(t)
	s := openAt(t, path, manual())
	complete(t, s, "k", "result")
	assert.Equal(t, must(os.Stat(path)).Size(), stats(t, s).FileSize)
}

func TestStateText(t *testing.T) {
	for state := range idemstore.Aborted + 1 {
		var parsed idemstore.State
		require.NoError(t, parsed.UnmarshalText(must(state.MarshalText())))
		assert.Equal(t, state, parsed)
	}
	require.ErrorContains(t, new(idemstore.State).UnmarshalText([]byte("done")), "in-progress, completed")
}
