package idemstore_test

import (
	"encoding/binary"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/idemstore/idemstore"
)

func TestOpenCreatesASmallPrivateStore(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a", "b", "store.db")
	complete(t, openAt(t, path, nil), "k", "result")
	info := must(os.Stat(path))
	assert.Less(t, info.Size(), int64(256<<10))
	assert.Len(t, must(os.ReadDir(filepath.Dir(path))), 1)
	if runtime.GOOS != "windows" {
		assert.Equal(t, fs.FileMode(0o600), info.Mode().Perm())
		assert.Equal(t, fs.FileMode(0o700), must(os.Stat(filepath.Dir(path))).Mode().Perm())
	}
}

func TestRacingOpensMakeOneStore(t *testing.T) {
	for _, startsEmpty := range []bool{false, true} {
		path := tempPath(t)
		if startsEmpty {
			require.NoError(t, os.WriteFile(path, nil, 0o600))
		}
		var all sync.WaitGroup
		for i := range 10 {
			all.Go(func() {
				if s, err := idemstore.Open(path, &idemstore.Options{LockTimeout: time.Minute}); assert.NoError(t, err) {
					assert.NoError(t, mustBegin(s, string(rune('a'+i))).Complete(nil))
					assert.NoError(t, s.Close())
				}
			})
		}
		all.Wait()
		assert.EqualValues(t, 10, stats(t, openAt(t, path, nil)).Completed)
	}
}

func editBolt(t *testing.T, path string, edit func(*bolt.Tx) error) {
	t.Helper()
	db := must(bolt.Open(path, 0o600, &bolt.Options{NoFreelistSync: true}))
	require.NoError(t, db.Update(edit))
	require.NoError(t, db.Close())
}

func TestOpenRefusesAndChangesNothing(t *testing.T) {
	files := map[string]func(t *testing.T, path string){
		"too short to be a bbolt|not a bbolt database": func(t *testing.T, path string) {
			require.NoError(t, os.WriteFile(path, []byte("notes\n"), 0o600))
		},
		"not a bbolt database": func(t *testing.T, path string) {
			require.NoError(t, os.WriteFile(path, []byte(strings.Repeat("notes\n", 9000)), 0o600))
		},
		"another program": func(t *testing.T, path string) {
			editBolt(t, path, func(tx *bolt.Tx) error { _, err := tx.CreateBucket([]byte("users")); return err })
		},
		"format 3, newer": func(t *testing.T, path string) {
			require.NoError(t, openAt(t, path, nil).Close())
			version := []byte{0, 0, 0, 3}
			sum := crc32.Checksum(append([]byte("format"), version...), crc32.MakeTable(crc32.Castagnoli))
			editBolt(t, path, func(tx *bolt.Tx) error {
				return tx.Bucket([]byte("idemstore")).Put([]byte("format"), binary.BigEndian.AppendUint32(version, sum))
			})
		},
	}
	for cause, write := range files {
		bothModes(t, func(t *testing.T, opts *idemstore.Options) {
			path := tempPath(t)
			write(t, path)
			before := must(os.ReadFile(path))
			_, err := idemstore.Open(path, opts)
			require.Error(t, err)
			assert.Regexp(t, cause, err.Error())
			assert.Equal(t, before, must(os.ReadFile(path)))
			assert.Len(t, must(os.ReadDir(filepath.Dir(path))), 1)
		})
	}
}

func TestOpenNamesWhatIsWrongWithItsArguments(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "new", "store.db")
	for cause, opts := range map[string]*idemstore.Options{
		"TTL is negative":           {TTL: -1},
		"LockTimeout is negative":   {LockTimeout: -1},
		"MaxResultSize is negative": {MaxResultSize: -1},
		"the limit is":              {MaxResultSize: 1 << 30},
	} {
		_, err := idemstore.Open(path, opts)
		require.ErrorContains(t, err, cause)
	}
	_, err := idemstore.Open(path, &idemstore.Options{ReadOnly: true, Shared: true})
	require.ErrorIs(t, err, fs.ErrNotExist)
	_, err = idemstore.Open(dir, nil)
	require.ErrorContains(t, err, "directory")
	_, err = idemstore.Open("", nil)
	require.ErrorContains(t, err, "path is empty")
	assert.Empty(t, must(os.ReadDir(dir)))
}

func TestLockedFile(t *testing.T) {
	path := tempPath(t)
	openAt(t, path, nil)
	_, err := idemstore.Open(path, &idemstore.Options{LockTimeout: time.Millisecond})
	require.ErrorIs(t, err, idemstore.ErrLocked)
	_, err = idemstore.Open(path, &idemstore.Options{Shared: true, LockTimeout: time.Millisecond, ShareTimeout: time.Hour})
	require.ErrorIs(t, err, idemstore.ErrLocked)
	require.ErrorContains(t, err, "unshared")
}

func TestReadOnlyAnswersAndNeverWrites(t *testing.T) {
	bothModes(t, func(t *testing.T, opts *idemstore.Options) {
		path := tempPath(t)
		s := openAt(t, path, nil)
		complete(t, s, "done", "result")
		begin(t, s, "open")
		require.NoError(t, s.Close())
		before := must(os.ReadFile(path))

		opts.ReadOnly = true
		s = openAt(t, path, opts)
		_, _, err := s.Begin(bg, "done")
		require.ErrorIs(t, err, idemstore.ErrCompleted)
		_, _, err = s.Begin(bg, "open")
		require.ErrorIs(t, err, idemstore.ErrInterrupted)
		_, _, beginErr := s.Begin(bg, "new")
		_, sweepErr := s.Sweep(bg)
		for _, err := range []error{beginErr, sweepErr, s.Forget(bg, "done"), s.Compact(bg), s.Update(bg, nil)} {
			require.ErrorIs(t, err, idemstore.ErrReadOnly)
			require.ErrorContains(t, err, "read-only")
		}
		require.NoError(t, s.Close())
		assert.Equal(t, before, must(os.ReadFile(path)))
		assert.Len(t, must(os.ReadDir(filepath.Dir(path))), 1)
	})
}

func TestSharersAgreeThroughASymlink(t *testing.T) {
	path, link := tempPath(t), tempPath(t)
	if err := os.Symlink(path, link); err != nil {
		t.Skip("no symlinks:", err)
	}
	begin(t, openAt(t, link, &idemstore.Options{Shared: true}), "k")
	assert.Equal(t, idemstore.InProgress, get(t, openAt(t, path, &idemstore.Options{Shared: true}), "k").State)
}

func TestSharerNoticesThatItsFileWasReplaced(t *testing.T) {
	path, other := tempPath(t), tempPath(t)
	s := openAt(t, path, &idemstore.Options{Shared: true})
	c := begin(t, s, "k")
	require.NoError(t, openAt(t, other, nil).Close())
	require.NoError(t, openAt(t, path, &idemstore.Options{Shared: true}).Close()) // s lets go of the file
	require.NoError(t, os.Rename(other, path))
	err := c.Complete(nil)
	require.ErrorIs(t, err, idemstore.ErrNotRecorded)
	require.ErrorContains(t, err, "replaced")
}

func TestCloseReleasesACallThatWaitsForTheFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := tempPath(t)
		s := openAt(t, path, &idemstore.Options{Shared: true, LockTimeout: idemstore.Forever})
		openAt(t, path, nil)
		waited := make(chan error)
		go func() {
			_, err := s.Get(bg, "k")
			waited <- err
		}()
		synctest.Wait()
		require.NoError(t, s.Close())
		require.ErrorIs(t, <-waited, idemstore.ErrClosed)
	})
}

func TestEndingWaitsForTheFileHoweverLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, opts := tempPath(t), &idemstore.Options{Shared: true, LockTimeout: 50 * time.Millisecond}
		s, other := openAt(t, path, opts), openAt(t, path, opts)
		plain, withData := begin(t, s, "plain"), begin(t, s, "with data")
		var all sync.WaitGroup
		require.NoError(t, other.View(bg, func(*idemstore.Tx) error {
			all.Go(func() { assert.NoError(t, plain.Complete(nil)) })
			all.Go(func() {
				_, err := idemstore.CompleteTx(withData, increment)
				assert.NoError(t, err)
			})
			_, err := s.Get(bg, "plain")
			assert.ErrorIs(t, err, idemstore.ErrLocked)
			time.Sleep(time.Second)
			return nil
		}))
		all.Wait()
	})
}

// Either side may give way, so long as they do not wait for each other.
func TestAnUnsharedReaderNeverBlocksASharersEnding(t *testing.T) {
	path := tempPath(t)
	c := begin(t, openAt(t, path, &idemstore.Options{Shared: true}), "k")
	reader, err := idemstore.Open(path, &idemstore.Options{ReadOnly: true})
	if err == nil {
		defer reader.Close()
	} else {
		require.ErrorIs(t, err, idemstore.ErrLocked)
	}

	ended := make(chan error, 1)
	go func() { ended <- c.Complete([]byte("result")) }()
	select {
	case err := <-ended:
		require.NoError(t, err)
	case <-time.After(30 * time.Second):
		t.Fatal("Complete is waiting for the reader")
	}
	assert.Equal(t, "result", string(get(t, openAt(t, path, &idemstore.Options{ReadOnly: true}), "k").Result))
}
