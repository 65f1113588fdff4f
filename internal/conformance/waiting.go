package conformance

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

var waitingCases = []testCase{
	{"AWaiterDecidesAgainAfterEachEnding", testWaiterAfterEachEnding},
	{"OneOfACrowdGetsTheFreedKey", testCrowdOfWaiters},
	{"AWaiterObeysItsContext", testWaiterObeysItsContext},
	{"ACancelledBeginLeavesNoClaim", testCancelledBegin},
}

// An answer is what Begin returned.
type answer struct {
	claim  *idemstore.Claim
	record idemstore.Record
	err    error
}

// startWaiter starts a Begin that has to wait for key. It returns a function that
// waits for the answer.
func startWaiter(t *testing.T, s *idemstore.Store, key string, opts ...idemstore.Option) func() answer {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	answers := make(chan answer, 1)
	go func() {
		defer cancel()
		c, rec, err := s.Begin(ctx, key, append(opts, idemstore.WithWait())...)
		answers <- answer{c, rec, err}
	}()
	// Nothing shows that a call has begun to wait. If it takes longer than this
	// to get there, it must still give the same answer.
	select {
	case early := <-answers:
		t.Fatalf("Begin did not wait for %q: %v", key, early.err)
	case <-time.After(20 * time.Millisecond):
	}
	return func() answer { return <-answers }
}

func testWaiterAfterEachEnding(t *testing.T, f *fixture) {
	s, peer := f.openPair()
	want := [len(endings)]error{idemstore.ErrCompleted, nil, idemstore.ErrInterrupted}
	for i, ending := range endings {
		c := begin(t, s, ending.name)
		await := startWaiter(t, peer, ending.name)
		complete(t, peer, "not held up by "+ending.name, "")
		require.NoError(t, ending.end(c))
		got := await()
		require.ErrorIs(t, got.err, want[i], ending.name)
		assert.Equal(t, withoutTimes(get(t, s, ending.name)), withoutTimes(got.record))
	}

	c := begin(t, s, "forced")
	await := startWaiter(t, peer, "forced", idemstore.WithForce())
	require.NoError(t, c.Complete(nil))
	require.NoError(t, await().err)
}

func testCrowdOfWaiters(t *testing.T, f *fixture) {
	const crowd, aborts = 20, 3
	s, peer := f.openPair()
	first := begin(t, s, "k")
	var claims, replays atomic.Int32
	var waiters sync.WaitGroup
	for i := range crowd {
		store := []*idemstore.Store{s, peer}[i%2]
		waiters.Go(func() {
			c, rec, err := store.Begin(t.Context(), "k", idemstore.WithWait())
			switch {
			case err != nil:
				assert.ErrorIs(t, err, idemstore.ErrCompleted)
				assert.Equal(t, "result", string(rec.Result))
				replays.Add(1)
			case claims.Add(1) <= aborts:
				assert.NoError(t, c.Abort())
			default:
				assert.NoError(t, c.Complete([]byte("result")))
			}
		})
	}
	complete(t, s, "another", "")
	assert.Zero(t, claims.Load())
	require.NoError(t, first.Abort())
	waiters.Wait()
	assert.EqualValues(t, aborts+1, claims.Load())
	assert.EqualValues(t, crowd-aborts-1, replays.Load())
}

func testWaiterObeysItsContext(t *testing.T, f *fixture) {
	s, peer := f.openPair()
	c := begin(t, s, "k")
	ctx, cancel := context.WithTimeout(bg, 20*time.Millisecond)
	defer cancel()
	_, _, err := peer.Begin(ctx, "k", idemstore.WithWait())
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.NoError(t, c.Abort())
	requireAbsent(t, peer, "k")
}

func testCancelledBegin(t *testing.T, f *fixture) {
	s := f.open()
	ended, cancel := context.WithCancel(bg)
	cancel()
	_, _, err := s.Begin(ended, "k")
	require.ErrorIs(t, err, context.Canceled)
	requireAbsent(t, s, "k")

	var granted atomic.Int64
	var callers sync.WaitGroup
	for i := range sized(100, 500) {
		key := fmt.Sprint(i)
		ctx, cancel := context.WithCancel(bg)
		callers.Go(func() {
			_, _, err := s.Begin(ctx, key)
			if err == nil {
				granted.Add(1)
				return
			}
			assert.ErrorIs(t, err, context.Canceled)
			_, err = s.Get(bg, key)
			assert.ErrorIs(t, err, idemstore.ErrNotFound)
		})
		callers.Go(func() {
			_, _ = s.Get(bg, "k") // lets Begin get some way
			cancel()
		})
	}
	callers.Wait()
	assert.Equal(t, granted.Load(), stats(t, s).InProgress)
	f.requireReserved(s, int(granted.Load()))
}
