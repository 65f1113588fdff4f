package group

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// stalled returns a queue whose first commit, of item 1, lasts until resume is closed.
func stalled(t *testing.T, all *sync.WaitGroup) (q *Queue[int], batches *[][]int, resume chan struct{}) {
	batches, resume = new([][]int), make(chan struct{})
	q = New(func(items []int) {
		<-resume
		*batches = append(*batches, items)
	})
	submit(t.Context(), t, all, q, nil, 1)
	return q, batches, resume
}

func submit(ctx context.Context, t *testing.T, all *sync.WaitGroup, q *Queue[int], want error, items ...int) {
	ticket, ok := q.Add(items...)
	require.True(t, ok)
	all.Go(func() { assert.Equal(t, want, ticket.Wait(ctx)) })
	synctest.Wait()
}

func TestWhatQueuesDuringACommitSharesTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var all sync.WaitGroup
		q, batches, resume := stalled(t, &all)
		submit(t.Context(), t, &all, q, nil, 2, 3)
		submit(t.Context(), t, &all, q, nil, 4)
		close(resume)
		q.Close()
		assert.Equal(t, [][]int{{1}, {2, 3, 4}}, *batches)
		_, ok := q.Add(5)
		assert.False(t, ok)
		all.Wait()
	})
}

func TestCancelledCallersAreWithdrawn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var all, cancelled sync.WaitGroup
		q, batches, resume := stalled(t, &all)
		ctx, cancel := context.WithCancel(t.Context())
		submit(ctx, t, &cancelled, q, context.Canceled, 2) // the batch's leader
		submit(t.Context(), t, &all, q, nil, 3)
		submit(ctx, t, &cancelled, q, context.Canceled, 4, 5)
		cancel()
		cancelled.Wait()
		close(resume)
		all.Wait()
		assert.Equal(t, [][]int{{1}, {3}}, *batches)
	})
}

func TestACommitUnderWayIsSeenThrough(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var all sync.WaitGroup
		q, batches, resume := stalled(t, &all)
		ctx, cancel := context.WithCancel(t.Context())
		submit(ctx, t, &all, q, nil, 2)
		submit(ctx, t, &all, q, nil, 3)
		resume <- struct{}{}
		synctest.Wait()
		cancel()
		synctest.Wait()
		close(resume)
		all.Wait()
		assert.Equal(t, [][]int{{1}, {2, 3}}, *batches)
	})
}

func TestItemsWaitOutAPauseAndCanBeWithdrawn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var all, cancelled sync.WaitGroup
		q, batches, resume := stalled(t, &all)
		submit(t.Context(), t, &all, q, nil, 2)
		close(resume)
		q.Pause(func() {
			ctx, cancel := context.WithCancel(t.Context())
			submit(ctx, t, &cancelled, q, context.Canceled, 3)
			submit(t.Context(), t, &all, q, nil, 4)
			cancel()
			cancelled.Wait()
			assert.Equal(t, [][]int{{1}, {2}}, *batches)
		})
		all.Wait()
		assert.Equal(t, [][]int{{1}, {2}, {4}}, *batches)
	})
}

func TestGatheringEndsThoughTheClockStandsStill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var all sync.WaitGroup
		q, batches, resume := stalled(t, &all)
		submit(t.Context(), t, &all, q, nil, 2)
		time.Sleep(time.Second) // a long commit, whose caller is then waited for in vain
		close(resume)
		all.Wait()
		assert.Equal(t, [][]int{{1}, {2}}, *batches)
	})
}
