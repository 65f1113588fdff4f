package release_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/internal/release"
)

const refusal = "format 2"

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return content
}

func complete(t *testing.T, s *idemstore.Store, key string) {
	t.Helper()
	claim, _, err := s.Begin(t.Context(), key)
	require.NoError(t, err)
	require.NoError(t, claim.Complete([]byte("result")))
}

func TestUpgrade(t *testing.T) {
	program := release.Build(t)
	// share returns a file of format 1, and the release sharing it.
	share := func(t *testing.T) (string, *release.Process) {
		path, old := filepath.Join(t.TempDir(), "store.db"), program.Start(t)
		old.Must(release.Request{Op: release.Open, Path: path, Shared: true})
		old.Must(release.Request{Op: release.Do, Key: "old", Value: "receipt"})
		return path, old
	}

	t.Run("a reader changes nothing", func(t *testing.T) {
		path, old := share(t)
		before := readFile(t, path)
		for _, shared := range []bool{false, true} {
			reader := open(t, path, idemstore.Options{ReadOnly: true, Shared: shared, LockTimeout: time.Minute})
			require.NoError(t, reader.Check(t.Context()))
			require.NoError(t, reader.Backup(t.Context(), filepath.Join(t.TempDir(), "backup.db")))
			require.NoError(t, reader.Close())
		}
		assert.Equal(t, before, readFile(t, path))
		assert.True(t, old.Must(release.Request{Op: release.Do, Key: "later"}).Ran)
	})

	t.Run("the release does not open format 2", func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "store.db")
		s := open(t, path, idemstore.Options{})
		complete(t, s, "new")
		require.NoError(t, s.Close())
		before, old := readFile(t, path), program.Start(t)
		for _, shared := range []bool{false, true} {
			assert.Contains(t, old.Call(release.Request{Op: release.Open, Path: path, Shared: shared}).Error, refusal)
		}
		assert.Equal(t, before, readFile(t, path))
	})

	// The release's Repair reads free pages too, and believes the last format that it finds.
	t.Run("no page is left that says format 1", func(t *testing.T) {
		path, old := share(t)
		for i := range 2000 {
			old.Must(release.Request{Op: release.Do, Key: fmt.Sprint(i)})
		}
		old.Must(release.Request{Op: release.Close})
		format1 := []byte("format\x00\x00\x00\x01")
		require.True(t, bytes.Contains(readFile(t, path), format1), "the control")
		s := open(t, path, idemstore.Options{})
		assert.False(t, bytes.Contains(readFile(t, path), format1))
		require.NoError(t, s.Check(t.Context()))
	})

	t.Run("the release stops sharing an upgraded file", func(t *testing.T) {
		path, old := share(t)
		s := open(t, path, idemstore.Options{Shared: true})
		complete(t, s, "new")
		for _, op := range []release.Op{release.Get, release.Do, release.DoTx, release.Forget, release.Put} {
			reply := old.Call(release.Request{Op: op, Key: "new", Name: "entry"})
			assert.Contains(t, reply.Error, refusal, op)
			assert.False(t, reply.Ran, op)
		}
		old.Call(release.Request{Op: release.Close})
		receipt, err := replay[string](t, s, "old")
		require.NoError(t, err)
		assert.Equal(t, "receipt", receipt)
		require.NoError(t, s.Check(t.Context()))
	})

	t.Run("it waits for the release's live claim", func(t *testing.T) {
		path, old := share(t)
		// The short timeout below is for the claim, and must not be spent on waiting for the file.
		awaitFile := func() {
			require.NoError(t, open(t, path, idemstore.Options{Shared: true, ReadOnly: true, ShareTimeout: time.Minute}).Close())
		}
		old.Must(release.Request{Op: release.Begin, Key: "live"})
		awaitFile()
		s := open(t, path, idemstore.Options{Shared: true, ShareTimeout: time.Second})
		_, _, err := s.Begin(t.Context(), "live")
		require.ErrorIs(t, err, idemstore.ErrInProgress)
		_, _, err = s.Begin(t.Context(), "new")
		require.ErrorIs(t, err, idemstore.ErrLocked)
		require.ErrorContains(t, err, "older version")

		old.Must(release.Request{Op: release.Complete, Key: "live", Value: "in time"})
		awaitFile()
		complete(t, s, "new")
		record, err := s.Get(t.Context(), "live")
		require.NoError(t, err)
		assert.Equal(t, "in time", string(record.Result))
		assert.Contains(t, old.Call(release.Request{Op: release.Begin, Key: "new"}).Error, refusal)
	})

	t.Run("a large value is moved aside once", func(t *testing.T) {
		path, old := share(t)
		old.Must(release.Request{Op: release.Put, Name: "m", Value: largeValue})
		old.Must(release.Request{Op: release.Close})
		var sizes []int
		for _, name := range []string{"a", "l", "n", "l"} {
			s := open(t, path, idemstore.Options{})
			sizes = append(sizes, bytesAllocatedBy(func() {
				require.NoError(t, s.Update(t.Context(), func(tx *idemstore.Tx) error { return tx.Put(name, []byte{1}) }))
				require.NoError(t, s.Close())
			}))
		}
		assert.Greater(t, sizes[0], len(largeValue), "the control")
		assert.Less(t, slices.Max(sizes[1:]), len(largeValue)/2)
		require.NoError(t, open(t, path, idemstore.Options{}).Check(t.Context()))
	})
}

// bytesAllocatedBy stands in for bytes written: bbolt allocates every page that it writes.
func bytesAllocatedBy(work func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}
