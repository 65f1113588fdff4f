package idemstore_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

func fileSize(path string) int64 { return must(os.Stat(path)).Size() }

func TestCompactMakesNoStoreLarger(t *testing.T) {
	for _, keys := range []int{0, 1, 10, 100, 1000, 5000} {
		path, m := tempPath(t), &machine{wall: today}
		s := m.open(t, path, nil)
		fill(t, s, "kept", keys, time.Hour)
		for round := range 3 {
			if round == 2 {
				complete(t, s, "brief", "", idemstore.WithTTL(time.Second))
			}
			require.NoError(t, s.Close())
			before := fileSize(path)
			m.pass(time.Second)

			s = m.open(t, path, nil)
			require.NoError(t, s.Compact(bg))
			require.NoError(t, s.Close())
			assert.LessOrEqual(t, fileSize(path), before, "%d keys, round %d", keys, round)
			s = m.open(t, path, nil)
		}
	}
}

// A copyWatcher is a context that calls act once, when it is asked for its error
// while a compaction's copy exists.
type copyWatcher struct {
	context.Context
	path string
	act  func()
}

func (w *copyWatcher) Err() error {
	if _, err := os.Stat(w.path + ".compact-file"); err == nil && w.act != nil {
		act := w.act
		w.act = nil
		act()
	}
	return w.Context.Err()
}

func TestCompactHeedsItsContextWhileItCopies(t *testing.T) {
	path := tempPath(t)
	s := openAt(t, path, nil)
	fill(t, s, "k", 1000, time.Hour)
	before := must(os.Stat(path))
	ctx, cancel := context.WithCancel(bg)
	defer cancel()

	require.ErrorIs(t, s.Compact(&copyWatcher{ctx, path, cancel}), context.Canceled)
	assert.True(t, os.SameFile(before, must(os.Stat(path))))
	assert.Len(t, must(os.ReadDir(filepath.Dir(path))), 1)
	complete(t, s, "later", "")
	assert.Len(t, listKeys(t, s, idemstore.Filter{}), 1001)
}

func TestCompactSparesTheStoreThatTookItsFolder(t *testing.T) {
	for _, when := range []string{"before", "during"} {
		t.Run(when, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "folder", "store.db")
			old := openAt(t, path, nil)
			complete(t, old, "old", "")
			takeFolder := func() {
				require.NoError(t, os.RemoveAll(filepath.Dir(path)))
				successor := openAt(t, path, nil)
				complete(t, successor, "new", "")
				require.NoError(t, successor.Close())
			}
			ctx := &copyWatcher{bg, path, takeFolder}
			if when == "before" {
				takeFolder()
				ctx.act = nil
			}
			require.ErrorContains(t, old.Compact(ctx), "replaced")
			require.NoError(t, old.Close())
			assert.Equal(t, []string{"new"}, listKeys(t, openAt(t, path, nil), idemstore.Filter{}))
		})
	}
}

func TestTheFirstBeginSweepsFewBytes(t *testing.T) {
	const results, mebibyte = 40, 1 << 20
	path, m := tempPath(t), &machine{wall: today}
	s := m.open(t, path, nil)
	for i := range results {
		complete(t, s, fmt.Sprint(i), strings.Repeat("r", mebibyte), idemstore.WithTTL(time.Minute))
	}
	require.NoError(t, s.Close())
	m.pass(time.Minute)

	s = m.open(t, path, nil)
	begin(t, s, "first")
	swept := int(stats(t, s).Swept)
	assert.Positive(t, swept)
	assert.LessOrEqual(t, swept, 8)
	assert.Equal(t, results-swept, must(s.Sweep(bg)))
}

// bbolt allocates every page that it writes, and Close writes the log into the trees.
func TestASmallPutLeavesALargeNeighbourAlone(t *testing.T) {
	const large = 4 << 20
	path, opts := tempPath(t), &idemstore.Options{MaxResultSize: large}
	put := func(key string, size int) uint64 {
		return bytesAllocatedBy(func() {
			s := openAt(t, path, opts)
			require.NoError(t, s.Update(bg, func(tx *idemstore.Tx) error { return tx.Put(key, make([]byte, size)) }))
			require.NoError(t, s.Close())
		})
	}
	require.Greater(t, put("m", large), uint64(2*large), "the control")
	for _, key := range []string{"a", "l", "l", "n", "z"} {
		assert.Less(t, put(key, 1), uint64(large/4), key)
	}
	assert.Len(t, allData(t, openAt(t, path, opts))["m"], large)
}

func TestASharerGoesOnAfterItsOwnerFileWasRemoved(t *testing.T) {
	for name, pattern := range map[string]string{"the file": ".locks/owner-*", "the folder": ".locks"} {
		t.Run(name, func(t *testing.T) {
			path, opts := tempPath(t), &idemstore.Options{Shared: true}
			s, other := openAt(t, path, opts), openAt(t, path, opts)
			taken, spared := begin(t, s, "taken"), begin(t, s, "spared")
			remove := func() {
				files := must(filepath.Glob(path + pattern))
				require.NotEmpty(t, files)
				for _, file := range files {
					require.NoError(t, os.RemoveAll(file))
				}
			}
			remove()
			complete(t, other, "taken", "the successor's", idemstore.WithResume())

			// A transaction keeps the file, so this removal falls within one turn.
			var later *idemstore.Claim
			require.NoError(t, s.View(bg, func(*idemstore.Tx) error {
				complete(t, s, "quick", "")
				remove()
				later = begin(t, s, "later")
				return nil
			}))
			_, _, err := other.Begin(bg, "later", idemstore.WithResume())
			require.ErrorIs(t, err, idemstore.ErrInProgress)

			_, err = idemstore.Step(bg, taken, "late", func(context.Context) (int, error) {
				t.Error("a lost claim ran a step")
				return 0, nil
			})
			require.ErrorIs(t, err, idemstore.ErrClaimLost)
			require.ErrorIs(t, taken.Complete([]byte("late")), idemstore.ErrClaimLost)
			require.NoError(t, spared.Complete([]byte("kept")))
			require.NoError(t, later.Complete([]byte("kept")))
			for key, want := range map[string]string{"taken": "the successor's", "spared": "kept", "later": "kept"} {
				assert.Equal(t, want, string(get(t, other, key).Result))
			}
		})
	}
}
