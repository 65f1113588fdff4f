package main

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// closeAll runs its arguments with every inherited descriptor closed. It needs bash, as sh can't
// name those above 9.
const closeAll = `bash -c 'for fd in $(ls /proc/$$/fd); do eval "exec $fd>&-"; done; exec "$@"' - `

// survivors are ways for a job to leave work.sh running when its wrapper is killed.
var survivors = map[string]string{
	"the job itself":          `trap '' TERM; . ./work.sh`,
	"a child":                 `sh work.sh & wait`,
	"a child that hides":      `sleep 60 >&- 2>&- & trap "kill $!" TERM; (env -i setsid ` + closeAll + `sh work.sh &); wait`,
	"a child that resets tag": `bash -c 'ulimit -x unlimited; exec setsid sh work.sh' & wait`,
}

// killWrapper starts a job that leaves a survivor, kills its wrapper, and returns the survivor's PID.
//
// It waits for the wrapper to pass on some output. One that is killed while it is still starting the
// job may cause a second SIGTERM, which can hit the survivor.
func killWrapper(s *sandbox, job string, args []string) string {
	s.needs("bash", "setsid")
	s.write("job.sh", `[ -e release ] && { echo again >>log; exit; }; echo ready; exec 2>/dev/null; `+job)
	s.write("work.sh", `echo $$ >>log; `+untilReleased+`; echo ended >>log`)
	p := s.idemstore(args...).start()
	p.await("ready")
	s.awaitLines("log", 1)
	p.kill()
	return strings.TrimSpace(s.read("log"))
}

func runWith(flags ...string) []string {
	return append(append([]string{"run", "--key", "k"}, flags...), "--", "sh", "job.sh")
}

func TestRunNeverOverlapsASurvivor(t *testing.T) {
	t.Parallel()
	for name, job := range survivors {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t)
			pid := killWrapper(s, job, runWith())

			s.idemstore(runWith()...).exits(exitInProgress)
			s.idemstore(runWith("--force")...).exits(exitInProgress)
			out := s.idemstore(runWith("--resume")...).exits(exitInProgress)
			if name != "a child that resets tag" {
				assert.Contains(t, out, pid)
			}
			assert.Contains(t, s.idemstore("show", "k").exits(0), "interrupted")

			// Neither another path to the store nor the loss of the record lets it in.
			require.NoError(t, os.Symlink("store.db", s.path("link.db")))
			s.idemstore("forget", "k").exits(0)
			s.idemstore("sweep").exits(0)
			s.idemstore(runWith("--db", "link.db")...).exits(exitInProgress)

			waiter := s.idemstore(runWith("--wait")...).start()
			waiter.await("waiting")
			s.write("release", "")
			waiter.exits(0)
			assert.Equal(t, pid+"\nended\nagain\n", s.read("log"))
		})
	}
}

func TestEachNeverOverlapsASurvivor(t *testing.T) {
	t.Parallel()
	for name, job := range survivors {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t)
			s.write("list", "item\n")
			args := []string{"each", "--resume", "list", "--", "sh", "job.sh"}
			pid := killWrapper(s, job, args)

			assert.Contains(t, s.idemstore(args...).exits(exitInProgress), "1 in progress")
			s.write("release", "")
			s.until("the survivor to end", func() bool { return s.idemstore(args...).status() == 0 })
			assert.Equal(t, pid+"\nended\nagain\n", s.read("log"))
		})
	}
}

func TestASurvivorsKeyIsNotFreedAsInterrupted(t *testing.T) {
	s := newSandbox(t)
	pid := killWrapper(s, survivors["a child"], runWith())
	assert.Contains(t, s.idemstore("forget", "--state", "interrupted", "k").exits(exitInProgress), pid)
	s.idemstore("forget", "--state", "interrupted", "--prefix", "k").exits(exitInProgress)
	assert.Contains(t, s.idemstore("show", "k").exits(0), "interrupted")
	s.write("release", "")
	s.until("the survivor to end", func() bool { return s.idemstore("forget", "--state", "interrupted", "k").status() == 0 })
}

func TestWaitingOutASurvivorStillReportsTheInterruption(t *testing.T) {
	s := newSandbox(t)
	pid := killWrapper(s, survivors["a child"], runWith())
	waiter := s.idemstore(runWith("--wait")...).start()
	waiter.await("waiting")
	s.write("release", "")
	waiter.exits(exitInterrupted)
	assert.Equal(t, pid+"\nended\n", s.read("log"))
	assert.Empty(t, marks(s))
}

func TestAWaiterDoesNotTakeOverFromASurvivor(t *testing.T) {
	s := newSandbox(t)
	s.write("job.sh", `(echo start >>log; echo ready; `+untilReleased+`; echo end >>log) & wait`)
	first := s.idemstore(runWith()...).start()
	first.await("ready")
	waiter := s.idemstore(runWith("--wait", "--force")...).start()
	waiter.await("waiting")
	first.kill()

	// Once it has the claim, a signal must leave the key as the kill did.
	s.until("the waiter's claim", func() bool { return strings.Contains(s.idemstore("show", "k").exits(0), "in-progress") })
	waiter.signal(syscall.SIGTERM)
	waiter.exits(143)
	assert.Equal(t, "start\n", s.read("log"))
	assert.Contains(t, s.idemstore("show", "k").exits(0), "interrupted")
	s.write("release", "")
	s.awaitLines("log", 2)
}

func TestKillingTheWrapperStopsTheJob(t *testing.T) {
	s := newSandbox(t)
	s.write("job.sh", `echo ready; exec sleep 60`)
	p := s.idemstore(runWith()...).start()
	p.await("ready")
	p.kill()
	assert.Len(t, marks(s), 1)
	s.until("the job to end", func() bool {
		s.idemstore("sweep").exits(0)
		return len(marks(s)) == 0
	})
	s.idemstore(runWith()...).exits(exitInterrupted)
}

func TestTermReachesTheJobsChildren(t *testing.T) {
	s := newSandbox(t)
	s.write("job.sh", `sh -c 'trap "echo stopped >log; exit" TERM; echo ready; `+untilReleased+`'; true`)
	p := s.idemstore(runWith()...).start()
	p.await("ready")
	p.signal(syscall.SIGTERM)
	p.exits(143)
	s.awaitLines("log", 1)
}

func TestAChildThatOutlivesTermBlocksResume(t *testing.T) {
	s := newSandbox(t)
	s.write("job.sh", `(trap '' TERM; echo ready; `+untilReleased+`; echo end >log); true`)
	p := s.idemstore(runWith()...).start()
	p.await("ready")
	p.signal(syscall.SIGTERM)
	p.exits(143)
	s.idemstore(runWith("--resume")...).exits(exitInProgress)
	s.write("release", "")
	s.awaitLines("log", 1)
}

// Items start side by side, and none may inherit another's mark.
func TestASurvivorBlocksOnlyItsOwnItem(t *testing.T) {
	s := newSandbox(t)
	s.write("list", "1\n2\n3\nstubborn\n5\n6\n7\n8\n")
	s.write("job.sh", `[ -e second ] && exit; [ $1 = stubborn ] && trap '' TERM; echo $1 >>log; `+untilReleased+`; echo end >end`)
	args := []string{"each", "-j", "8", "--resume", "list", "--", "sh", "job.sh"}
	p := s.idemstore(args...).start()
	s.awaitLines("log", 8)
	p.kill()
	s.write("second", "")
	s.until("the other items", func() bool {
		return strings.Contains(s.idemstore(args...).exits(exitInProgress), " 1 in progress")
	})
	s.write("release", "")
	s.awaitLines("end", 1)
}

func TestOutputTakesBoundedMemory(t *testing.T) {
	t.Parallel()
	const size, limitKiB = "300000000", 100 << 10
	for name, script := range map[string]string{
		"run":   `idemstore run -- head -c ` + size + ` /dev/zero`,
		"input": `head -c ` + size + ` /dev/zero | idemstore run --input - -- cat`,
		"each":  `echo /dev/zero | idemstore each -q - -- head -c ` + size,
	} {
		t.Run(name, func(t *testing.T) {
			// A child's peak starts at that of the process it was forked from, so a small one reads it.
			script = strings.Replace(script, "idemstore", "sh peak.sh idemstore", 1)
			s := newSandbox(t)
			s.write("peak.sh", `exec 3<&0; "$@" <&3 & while grep VmHWM /proc/$!/status >>peak 2>/dev/null; do sleep 0.02; done; wait`)
			const countOnceSampled = ` | { until [ -s peak ]; do sleep 0.02; done; wc -c; }`
			assert.Equal(t, size, strings.TrimSpace(s.program("sh", "-c", script+countOnceSampled).exits(0)))
			fields := strings.Fields(s.read("peak"))
			require.NotEmpty(t, fields)
			peak, err := strconv.Atoi(fields[len(fields)-2])
			require.NoError(t, err)
			assert.Less(t, peak, limitKiB)
		})
	}
}

func marks(s *sandbox) []os.DirEntry {
	entries, err := os.ReadDir(s.path("store.db.jobs"))
	require.NoError(s, err)
	return entries
}

func TestARunThatWasTakenForDeadDoesNotCallItsKeyInterrupted(t *testing.T) {
	s := newSandbox(t)
	s.write("job.sh", `echo ready; `+untilReleased)
	p := s.idemstore(runWith()...).start()
	p.await("ready")
	owners, err := filepath.Glob(s.path("store.db.locks/owner*"))
	require.NoError(t, err)
	require.NotEmpty(t, owners)
	for _, owner := range owners {
		require.NoError(t, os.Remove(owner))
	}
	s.idemstore("resolve", "k").exits(0)
	s.write("release", "")
	assert.Contains(t, p.exits(exitFailure), "somebody has settled or taken the key")
}
