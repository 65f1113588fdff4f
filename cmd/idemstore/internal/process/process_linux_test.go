package process

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestMain(m *testing.M) {
	if !RunHelper(os.Stdin) {
		m.Run()
		StopHelpers()
	}
}

func newTracker(t *testing.T) Tracker {
	store := filepath.Join(t.TempDir(), "store.db")
	require.NoError(t, os.WriteFile(store, nil, 0o600))
	return Tracker{store}
}

func TestMarksBelongToThoseWhoMayUseTheStore(t *testing.T) {
	tracker := newTracker(t)
	require.NoError(t, os.Chmod(tracker.Store, 0o660))
	owner := os.Getuid()
	if owner == 0 {
		owner = 4321
		require.NoError(t, os.Chown(tracker.Store, owner, owner))
	}
	m, err := tracker.newMark("k")
	require.NoError(t, err)
	defer m.remove()
	for path, perm := range map[string]os.FileMode{tracker.Store + ".jobs": 0o770, m.file.Name(): 0o660} {
		info, err := os.Stat(path)
		require.NoError(t, err)
		assert.Equal(t, perm, info.Mode().Perm())
		assert.EqualValues(t, owner, info.Sys().(*syscall.Stat_t).Uid)
	}
}

// Versions that share a store must find each other's marks.
func TestMarkIsPinned(t *testing.T) {
	tracker := newTracker(t)
	before := lockLimit(os.Getpid())
	var out bytes.Buffer
	result, err := tracker.Run("k", Spec{
		Args:    []string{"sh", "-c", `ls "$0"; awk '/^Max file locks/ {print $4}' /proc/self/limits`, tracker.dir()},
		Stdout:  Output{Live: &out},
		Stderr:  Output{Live: io.Discard},
		InDoubt: Result.CutShort,
	})
	require.NoError(t, err)
	require.NoError(t, result.Flush())

	name, tag, _ := strings.Cut(strings.TrimSpace(out.String()), "\n")
	assert.Equal(t, "8254c329a92850f6d539dd376f4816ee."+tag, name)
	assert.NoFileExists(t, filepath.Join(tracker.dir(), name))
	assert.Equal(t, before, lockLimit(os.Getpid()))
}

func TestAZombieIsNoSurvivor(t *testing.T) {
	tracker := newTracker(t)
	m, err := tracker.newMark("k")
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), "sleep", "60")
	children.Lock()
	wire, err := startGuarded(cmd, m)
	children.Unlock()
	require.NoError(t, err)
	defer wire.close()
	m.keepWhileAlive()
	pid := cmd.Process.Pid
	assert.Equal(t, &AliveError{[]int{pid}}, tracker.Check("k"))
	assert.NoError(t, tracker.Check("other"))

	require.NoError(t, cmd.Process.Kill())
	require.NoError(t, unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil))
	require.Equal(t, strconv.FormatUint(m.tag, 10), lockLimit(pid))
	assert.NoError(t, tracker.Check("k"))
	assert.False(t, killedBeforeExec(pid), "it ran, so it must not be started again")
	assert.Error(t, cmd.Wait())
}

// The wrapper may be suspended from the command's end until after the deadline.
func TestOutputIsReadAfterTheDeadline(t *testing.T) {
	var live, copied bytes.Buffer
	s, err := newStream(Output{Live: &live, Copy: func(p []byte) { copied.Write(p) }})
	require.NoError(t, err)
	_, err = s.w.WriteString("last words")
	require.NoError(t, err)
	require.NoError(t, s.r.SetReadDeadline(time.Unix(1, 0)))
	ended := make(chan struct{})
	close(ended)

	s.pump(ended)
	assert.Equal(t, "last words", copied.String())
	require.NoError(t, s.flush())
	assert.Equal(t, "last words", live.String())
}

// Our own copy of a signal to the group may come after the command has ended.
func TestTheWitnessTellsOfASignal(t *testing.T) {
	assert.False(t, newRelay(nil, false).stop())
	r := newRelay(nil, false)
	require.NoError(t, r.witness.cmd.Process.Signal(syscall.SIGTERM))
	assert.True(t, r.stop())
}

func TestSignalsMayReachUsOutOfOrder(t *testing.T) {
	r := newRelay(nil, false)
	require.NoError(t, r.witness.cmd.Process.Signal(syscall.SIGTERM))
	assert.False(t, r.groupHad(syscall.SIGUSR1))
	assert.True(t, r.groupHad(syscall.SIGTERM))
	assert.False(t, r.groupHad(syscall.SIGTERM))
	assert.False(t, r.stop())
}
