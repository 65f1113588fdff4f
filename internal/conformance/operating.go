package conformance

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

var operatingCases = []testCase{
	{"ShutdownLetsLiveClaimsFinish", testShutdownDrains},
	{"ShutdownSaysWhatItInterrupted", testShutdownCutShort},
	{"AnObserverSeesAnswersCommitsAndSweeps", testObserver},
}

// awaitShutdown returns once s refuses new claims.
func awaitShutdown(t *testing.T, s *idemstore.Store) {
	t.Helper()
	for {
		c, _, err := s.Begin(bg, "probe")
		if errors.Is(err, idemstore.ErrClosed) {
			return
		}
		require.NoError(t, err)
		require.NoError(t, c.Abort())
	}
}

func testShutdownDrains(t *testing.T, f *fixture) {
	s := f.open()
	seed(t, s, "completed", idemstore.Completed)
	seed(t, s, "interrupted", idemstore.Interrupted)
	live := begin(t, s, "live")
	finished := make(chan error, 1)
	go func() { finished <- s.Shutdown(bg) }()
	awaitShutdown(t, s)

	_, _, err := s.Reclaim(bg, "interrupted")
	require.ErrorIs(t, err, idemstore.ErrClosed)
	assert.Equal(t, "result", string(refused(t, s, "completed", idemstore.ErrCompleted).Result))
	refused(t, s, "live", idemstore.ErrInProgress)
	finishStep(t, live, "first", "value")
	require.Empty(t, finished)
	require.NoError(t, live.Complete([]byte("late")))
	require.NoError(t, <-finished)

	refused(t, s, "completed", idemstore.ErrClosed)
	require.NoError(t, s.Shutdown(bg))
	assert.Equal(t, "late", string(get(t, f.open(), "live").Result))
}

func testShutdownCutShort(t *testing.T, f *fixture) {
	s := f.open()
	complete(t, s, "done", "result")
	keys := numbered("live", 3)
	for _, key := range keys {
		begin(t, s, key)
	}
	ended, cancel := context.WithCancel(bg)
	cancel()
	err := s.Shutdown(ended)
	require.ErrorIs(t, err, context.Canceled)
	require.ErrorContains(t, err, "interrupted 3 claim")

	idle := f.open()
	assert.ElementsMatch(t, keys, listKeys(t, idle, idemstore.Filter{State: idemstore.Interrupted}))
	require.NoError(t, idle.Shutdown(ended), "nothing was interrupted")
}

// An eventLog is an observer that keeps what it is told.
type eventLog struct {
	mu     sync.Mutex
	events map[idemstore.EventKind][]idemstore.Event
}

func (l *eventLog) Observe(_ context.Context, event idemstore.Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.events[event.Kind] = append(l.events[event.Kind], event)
}

func testObserver(t *testing.T, f *fixture) {
	log := &eventLog{events: map[idemstore.EventKind][]idemstore.Event{}}
	s := f.openWith(idemstore.Options{Observer: log})
	seedEachState(t, s)
	refused(t, s, "completed", idemstore.ErrCompleted)
	refused(t, s, "completed", idemstore.ErrMismatch, withPayload("other"))
	refused(t, s, "in-progress", idemstore.ErrInProgress)
	refused(t, s, "interrupted", idemstore.ErrInterrupted)
	completeAll(t, s, numbered("item", 2), idemstore.Forever)
	f.advance(seededTTL + time.Hour)
	require.Equal(t, 3, sweep(t, s))
	require.NoError(t, s.Close())
	refused(t, s, "completed", idemstore.ErrClosed)

	for kind, want := range map[idemstore.EventKind]int{
		idemstore.EventClaimed:     6,
		idemstore.EventReplayed:    1,
		idemstore.EventMismatch:    1,
		idemstore.EventInProgress:  1,
		idemstore.EventInterrupted: 1,
		idemstore.EventFailed:      1,
		idemstore.EventSweep:       1,
	} {
		require.Len(t, log.events[kind], want, kind)
	}
	assert.Equal(t, 3, log.events[idemstore.EventSweep][0].Count)
	assert.ErrorIs(t, log.events[idemstore.EventFailed][0].Err, idemstore.ErrClosed)
	assert.Positive(t, log.events[idemstore.EventClaimed][0].Duration)
	writes := 0
	for _, commit := range log.events[idemstore.EventCommit] {
		require.NoError(t, commit.Err)
		writes += commit.Count
	}
	assert.GreaterOrEqual(t, writes, 15, "six claims, four steps and five endings")
}
