package idemstore_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

// inOwnProcess runs the calling test again, alone in a process whose limits it may
// change. It reports whether this is that process.
func inOwnProcess(t *testing.T) bool {
	const variable = "IDEMSTORE_TEST_ALONE"
	if os.Getenv(variable) != "" {
		return true
	}
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=5m")
	cmd.Env = append(os.Environ(), variable+"=1", "GORACE=atexit_sleep_ms=0")
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return false
}

// lowerLimit sets a soft limit until restore is called.
func lowerLimit(t *testing.T, resource int, limit uint64) (restore func()) {
	var old syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(resource, &old))
	require.NoError(t, syscall.Setrlimit(resource, &syscall.Rlimit{Cur: limit, Max: old.Max}))
	return func() { assert.NoError(t, syscall.Setrlimit(resource, &old)) }
}

// leaveDescriptors takes all file descriptors but a few, until giveBack is called.
func leaveDescriptors(t *testing.T, spare int) (giveBack func()) {
	restore := lowerLimit(t, syscall.RLIMIT_NOFILE, 64)
	var taken []*os.File
	for {
		f, err := os.Open(os.DevNull)
		if errors.Is(err, syscall.EMFILE) {
			break
		}
		require.NoError(t, err)
		taken = append(taken, f)
	}
	closeAll := func(files []*os.File) {
		for _, f := range files {
			assert.NoError(t, f.Close())
		}
	}
	closeAll(taken[:spare])
	return func() {
		closeAll(taken[spare:])
		restore()
	}
}

func TestAnEndingRidesOutAMomentWithoutDescriptors(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	path, opts := tempPath(t), &idemstore.Options{Shared: true}
	s := openAt(t, path, opts)
	for spare := range 5 {
		key := fmt.Sprint(spare)
		c := begin(t, s, key)
		other := openAt(t, path, opts) // takes the file from s
		require.NoError(t, other.Compact(bg))
		require.NoError(t, other.Close())

		over := make(chan struct{})
		giveBack := leaveDescriptors(t, spare)
		time.AfterFunc(50*time.Millisecond, func() {
			giveBack()
			close(over)
		})
		assert.NoError(t, c.Complete([]byte("result")), "%d to spare", spare)
		<-over
		assert.Equal(t, "result", string(get(t, s, key).Result))
	}
}

func TestCompactWithoutDescriptorsLeavesTheStoreAsItWas(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	bothModes(t, func(t *testing.T, opts *idemstore.Options) {
		path, failures := tempPath(t), 0
		s := openAt(t, path, opts)
		for spare := range 10 {
			complete(t, s, fmt.Sprint(spare), "")
			giveBack := leaveDescriptors(t, spare)
			err := s.Compact(bg)
			giveBack()
			if err != nil {
				require.ErrorIs(t, err, syscall.EMFILE)
				failures++
			}
			assert.Len(t, listKeys(t, s, idemstore.Filter{}), spare+1)
			assert.Empty(t, must(filepath.Glob(path+".compact*")))
			require.NoError(t, s.Check(bg))
		}
		assert.True(t, 0 < failures && failures < 10, "%d of 10 failed", failures)
	})
}

// leaveAddressSpace lets the process map only so much more, until restore is called.
func leaveAddressSpace(t *testing.T, spare uint64) (restore func()) {
	var pages uint64
	must(fmt.Sscan(string(must(os.ReadFile("/proc/self/statm"))), &pages))
	return lowerLimit(t, syscall.RLIMIT_AS, pages*uint64(os.Getpagesize())+spare)
}

func TestATinyStoreNeedsLittleAddressSpace(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	defer leaveAddressSpace(t, 800<<20)()
	bothModes(t, func(t *testing.T, opts *idemstore.Options) {
		s := newStore(t, opts)
		complete(t, s, "k", "result")
		require.NoError(t, s.Check(bg))
		require.NoError(t, s.Backup(bg, tempPath(t)))
		require.NoError(t, s.Compact(bg))
		assert.Equal(t, "result", string(get(t, s, "k").Result))
	})
}

func TestAStoreOutlivesAFailedRemap(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	// The runtime dies if it cannot extend the heap, so that gets its room beforehand.
	runtime.KeepAlive(make([]byte, 64<<20))
	runtime.GC()
	defer leaveAddressSpace(t, 800<<20)() // under a limit, the map starts small
	s, result := newStore(t, manual()), strings.Repeat("r", 1<<20)
	write := func(i int) error {
		_, _, err := idemstore.DoTx(bg, s, fmt.Sprint(i), func(*idemstore.Tx) (string, error) { return result[:900<<10], nil })
		return err
	}
	written := 0
	for ; stats(t, s).FileSize < 28<<20; written++ {
		require.NoError(t, write(written))
	}

	// The map is to double from 32 MiB.
	restore := leaveAddressSpace(t, 28<<20)
	err := write(written)
	for err == nil && written < 100 {
		written++
		err = write(written)
	}
	require.ErrorIs(t, err, syscall.ENOMEM)
	get(t, s, "0")
	complete(t, s, "small", "fits in the log")
	restore()

	require.NoError(t, write(written))
	assert.EqualValues(t, written+2, stats(t, s).Completed)
}
