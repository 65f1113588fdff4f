package idemstore_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

// These tests need synctest. The rest of Batch's are in internal/conformance.

func batchOf(do func(item int) error) idemstore.Batch[int] {
	return idemstore.Batch[int]{
		Key: func(i int) string { return fmt.Sprint("item", i) },
		Do:  func(_ context.Context, _ *idemstore.Claim, i int) ([]byte, error) { return nil, do(i) },
	}
}

func TestBatchSharesCommitsButDoesNotWaitForInput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t, nil)
		b := batchOf(func(int) error { time.Sleep(time.Second); return nil })
		must(b.Run(bg, s, upTo(20)))
		assert.EqualValues(t, 21, stats(t, s).Commits)

		must(b.Run(bg, s, func(yield func(int, error) bool) {
			yield(100, nil)
			time.Sleep(2 * time.Second)
			assert.Equal(t, idemstore.Completed, get(t, s, "item100").State)
		}))
	})
}

func TestBatchStartsNothingOnceTheStoreIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, ran := newStore(t, nil), 0
		b := batchOf(func(int) error {
			ran++
			synctest.Wait() // for the others to be claimed
			return s.Close()
		})
		b.Ahead = 10
		_, err := b.Run(bg, s, upTo(10))
		require.ErrorIs(t, err, idemstore.ErrClosed)
		assert.Equal(t, 1, ran)
	})
}

func TestABatchOutlastsAPeerThatKeepsTheFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := tempPath(t)
		opts := &idemstore.Options{Shared: true, LockTimeout: time.Second}
		s, peer := openAt(t, path, opts), openAt(t, path, opts)
		// The second item is read while the first runs, and the peer has the file.
		items := func(yield func(int, error) bool) {
			for i := 0; i < 3 && yield(i, nil); i++ {
				time.Sleep(2 * time.Second)
			}
		}
		go func() {
			time.Sleep(time.Second)
			assert.NoError(t, peer.View(bg, func(*idemstore.Tx) error {
				time.Sleep(5 * time.Second)
				return nil
			}))
		}()
		counts, err := batchOf(func(int) error {
			time.Sleep(time.Minute)
			return nil
		}).Run(bg, s, items)
		require.NoError(t, err)
		assert.Equal(t, idemstore.BatchCounts{Done: 3}, counts)
	})
}
