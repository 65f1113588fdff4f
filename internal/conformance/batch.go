package conformance

import (
	"context"
	"fmt"
	"iter"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

// endless is more items than a batch will ever reach.
const endless = 1 << 30

// A shape is how many items a batch runs at once, and how many more it claims.
type shape struct{ workers, ahead int }

// batch returns a batch of this shape, whose items have the keys item0, item1 and so on.
func (sh shape) batch(do func(item int) error) idemstore.Batch[int] {
	return idemstore.Batch[int]{
		Key:     func(item int) string { return fmt.Sprint("item", item) },
		Do:      func(_ context.Context, _ *idemstore.Claim, item int) ([]byte, error) { return nil, do(item) },
		Workers: sh.workers,
		Ahead:   sh.ahead,
	}
}

func batchCases() []testCase {
	cases := []testCase{
		{"Errors", testBatchErrors},
		{"ReportsADroppedResult", testBatchWithADroppedResult},
	}
	shapes := []shape{{1, 0}, {4, 50}, {4, 0}, {1, 50}}
	for _, sh := range shapes[:sized(2, len(shapes))] {
		suffix := fmt.Sprintf(",workers=%d,ahead=%d", sh.workers, sh.ahead)
		cases = append(cases,
			testCase{"Rerun" + suffix, sh.testRerun},
			testCase{"ARepeatedKeySucceedsOnce" + suffix, sh.testRepeatedKey},
			testCase{"HoldsNoMoreClaimsThanItSays" + suffix, sh.testWindow},
			testCase{"CancelReleasesWhatHadNotStarted" + suffix, sh.testCancel},
			testCase{"StopsWhenItsFunctionDoesNotReturn" + suffix, sh.testWithoutAReturn},
		)
	}
	return cases
}

func runBatch(t *testing.T, b idemstore.Batch[int], s *idemstore.Store, items iter.Seq2[int, error]) idemstore.BatchCounts {
	t.Helper()
	counts, err := b.Run(bg, s, items)
	require.NoError(t, err)
	return counts
}

func (sh shape) testRerun(t *testing.T, f *fixture) {
	s, peer := f.openPair()
	failures := map[int]error{1: errDeclined, 2: context.DeadlineExceeded}
	contents := map[int][]byte{3: []byte("old")}
	reported := map[int]error{}
	b := sh.batch(func(item int) error { return failures[item] })
	b.Fingerprint = func(item int) []byte { return contents[item] }
	b.Progress = func(item int, err error, _ idemstore.BatchCounts) { reported[item] = err }
	held := begin(t, peer, "item4")
	assert.Equal(t, idemstore.BatchCounts{Done: 3, Failed: 1, Interrupted: 1, InProgress: 1}, runBatch(t, b, s, upTo(6)))
	assert.ErrorIs(t, reported[1], errDeclined)
	assert.Equal(t, idemstore.Forever, get(t, s, "item0").TTL)

	clear(failures)
	contents[3] = []byte("new")
	require.NoError(t, held.Abort())
	assert.Equal(t, idemstore.BatchCounts{Done: 2, Skipped: 2, Changed: 1, Interrupted: 1}, runBatch(t, b, s, itemsOf(5, 4, 3, 2, 1, 0)))
	for item, want := range []error{idemstore.ErrCompleted, nil, idemstore.ErrInterrupted, idemstore.ErrMismatch} {
		assert.ErrorIs(t, reported[item], want)
	}

	contents[3] = []byte("old")
	b.Resume = true
	assert.Equal(t, idemstore.BatchCounts{Done: 1, Skipped: 5}, runBatch(t, b, s, upTo(6)))
	commits := stats(t, s).Commits
	assert.Equal(t, idemstore.BatchCounts{Skipped: 6}, runBatch(t, b, s, upTo(6)))
	f.requireCommits(s, commits)
}

func (sh shape) testRepeatedKey(t *testing.T, f *fixture) {
	var runs [3]atomic.Int32
	b := sh.batch(func(item int) error {
		attempt := runs[item].Add(1)
		if item == 2 && attempt == 1 {
			return errDeclined
		}
		return nil
	})
	assert.Equal(t, idemstore.BatchCounts{Done: 3, Skipped: 4, Failed: 1}, runBatch(t, b, f.open(), itemsOf(0, 0, 1, 2, 2, 0, 2, 1)))
	assert.Equal(t, []int32{1, 1, 2}, []int32{runs[0].Load(), runs[1].Load(), runs[2].Load()})
}

func (sh shape) testWindow(t *testing.T, f *fixture) {
	s := f.open()
	window := sh.workers + sh.ahead
	var read, started atomic.Int64
	b := sh.batch(func(int) error {
		st, err := s.Stats(bg)
		assert.LessOrEqual(t, st.InProgress, int64(window))
		assert.LessOrEqual(t, read.Load()-started.Add(1), int64(2*window+2), "it reads only a little ahead")
		return err
	})
	b.Key = func(item int) string {
		read.Add(1)
		return fmt.Sprint(item)
	}
	items := 3*window + 30
	assert.Equal(t, idemstore.BatchCounts{Done: items}, runBatch(t, b, s, upTo(items)))
}

func (sh shape) testCancel(t *testing.T, f *fixture) {
	s := f.open()
	ctx, cancel := context.WithCancel(bg)
	defer cancel()
	var ran atomic.Int64
	counts, err := sh.batch(func(int) error {
		if ran.Add(1) == 10 {
			cancel()
		}
		return nil
	}).Run(ctx, s, upTo(endless))
	require.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, idemstore.BatchCounts{Done: int(ran.Load())}, counts)
	assert.Len(t, listKeys(t, s, idemstore.Filter{}), counts.Done)
	f.requireReserved(s, 0)
}

func (sh shape) testWithoutAReturn(t *testing.T, f *fixture) {
	s := f.open()
	b := sh.batch(func(item int) error {
		switch item {
		case 5:
			panic("boom")
		case -1:
			runtime.Goexit()
		}
		return nil
	})
	assert.PanicsWithValue(t, "boom", func() { _, _ = b.Run(bg, s, upTo(endless)) })
	_, err := b.Run(bg, s, itemsOf(-1, 0))
	require.ErrorContains(t, err, "did not return")
	assert.ElementsMatch(t, []string{"item5", "item-1"}, listKeys(t, s, idemstore.Filter{State: idemstore.Interrupted}))
	f.requireReserved(s, 0)
}

func testBatchErrors(t *testing.T, f *fixture) {
	s := f.open()
	b := shape{}.batch(func(int) error { return nil })
	counts, err := b.Run(bg, s, func(yield func(int, error) bool) {
		if yield(1, nil) && yield(0, errDeclined) {
			yield(2, nil)
		}
	})
	require.ErrorIs(t, err, errDeclined)
	assert.Equal(t, idemstore.BatchCounts{Done: 1}, counts)

	keyless := b
	keyless.Key = func(int) string { return "" }
	assert.Equal(t, idemstore.BatchCounts{Failed: 2}, runBatch(t, keyless, s, upTo(2)))
	_, err = idemstore.Batch[int]{}.Run(bg, s, upTo(1))
	require.ErrorContains(t, err, "required")

	require.NoError(t, s.Close())
	_, err = b.Run(bg, s, upTo(endless))
	require.ErrorIs(t, err, idemstore.ErrClosed)
}

func testBatchWithADroppedResult(t *testing.T, f *fixture) {
	s := f.openWith(idemstore.Options{MaxResultSize: 4})
	var reported error
	b := idemstore.Batch[int]{
		Key:      func(int) string { return "k" },
		Do:       func(context.Context, *idemstore.Claim, int) ([]byte, error) { return []byte("too long"), nil },
		Progress: func(_ int, err error, _ idemstore.BatchCounts) { reported = err },
	}
	assert.Equal(t, idemstore.BatchCounts{Done: 1}, runBatch(t, b, s, upTo(1)))
	assert.ErrorIs(t, reported, idemstore.ErrResultDropped)
}
