package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// The tests in this file hold the command to one rule: a script is no less safe with it than without.

func TestCtrlCStopsTheScript(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ line, ready, state string }{
		"run":              {`idemstore run --key k/ -- sh migrate.sh`, "ready", "interrupted"},
		"run, exit 130":    {`idemstore run --key k/ -- sh -c 'trap "exit 130" INT; . ./migrate.sh'`, "ready", "interrupted"},
		"run inside a run": {`idemstore run --key outer -- idemstore run --key k/ -- sh migrate.sh`, "ready", "interrupted"},
		"each":             {`idemstore each --key k list -- sh migrate.sh`, "ready", "completed"},
		"run --wait":       {`idemstore run --key held --wait -- true`, "waiting", ""},
		"bench":            {`idemstore bench --duration 1h`, "sync", ""},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t)
			s.write("list", "a\nb\n")
			s.write("migrate.sh", "echo ready; "+untilReleased)
			held, _, err := s.store().Begin(t.Context(), "held")
			require.NoError(t, err)
			defer held.Abandon()

			p := s.bash(c.line + "; echo deploy >ledger")
			press := p.startOnTerminal()
			p.await(c.ready)
			awaitAsleep(p)
			press(ctrlC)
			if name == "each" {
				p.await("letting running items finish")
				s.write("release", "")
			}
			p.diesOf(syscall.SIGINT)
			assert.Empty(t, s.read("ledger"))
			if c.state != "" {
				assert.Regexp(t, `\A.*\n`+c.state+` .*\n\z`, s.idemstore("list", "--prefix", "k/").exits(0))
			}
		})
	}
}

// awaitAsleep waits until a shell that has started its command is waiting for it. Until then, bash dies
// of a Ctrl-C whatever the command does.
func awaitAsleep(shell *process) {
	shell.s.until("the shell to wait", func() bool {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", shell.Process.Pid))
		return strings.Contains(string(stat), ") S ")
	})
}

func TestACommandThatHandlesCtrlCHasTheLastWord(t *testing.T) {
	s := newSandbox(t)
	p := s.bash(`idemstore run -- sh -c 'trap "exit 0" INT; echo ready; ` + untilReleased + `'; echo "deploy $?" >ledger`)
	press := p.startOnTerminal()
	p.await("ready")
	awaitAsleep(p)
	press(ctrlC)
	p.exits(0)
	assert.Equal(t, "deploy 0\n", s.read("ledger"))
}

func TestRunDiesOfTheSignalThatItsGroupWasSent(t *testing.T) {
	t.Parallel()
	for _, sig := range []syscall.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM} {
		t.Run(sig.String(), func(t *testing.T) {
			s := newSandbox(t)
			s.write("job.sh", "echo charge >>ledger; echo ready; exec sleep 60")
			p := s.idemstore(runWith()...).start()
			p.await("ready")
			p.signalGroup(sig)
			out := p.diesOf(sig)
			assert.Contains(t, out, "left interrupted")
			assert.NotContains(t, out, "goroutine")
			s.idemstore(runWith()...).exits(exitInterrupted)
			assert.Equal(t, "charge\n", s.read("ledger"))
		})
	}
}

func TestWaitingForOnesOwnRunIsRefused(t *testing.T) {
	t.Parallel()
	const other = `idemstore run --key other -- `
	for name, between := range map[string]string{
		"directly":                    "",
		"through another key":         other,
		"through each":                `echo x | idemstore each -q - -- `,
		"under env -i":                `env -i `,
		"with descriptors closed":     strings.Replace(closeAll, "exec $fd>&-", "[ $fd -lt 3 ] || exec $fd>&-", 1),
		"through a key, and all that": other + `env -i ` + strings.Replace(closeAll, "exec $fd>&-", "[ $fd -lt 3 ] || exec $fd>&-", 1),
	} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t)
			s.needs("bash")
			s.write("inner.sh", `"`+binDir+`/idemstore" run --db store.db --key k --wait -- sh job.sh; echo "inner $?" >>ledger`)
			s.write("job.sh", "echo charge >>ledger; "+between+"/bin/sh inner.sh")
			assert.Contains(t, s.idemstore(runWith()...).exits(0), "part of the run that it would wait for")
			assert.Equal(t, "charge\ninner 75\n", s.read("ledger"))
		})
	}
}

func TestARunInsideAnotherKeyStillWaits(t *testing.T) {
	s := newSandbox(t)
	s.write("job.sh", "echo charge >>ledger; "+untilReleased)
	first := s.idemstore(runWith()...).start()
	s.awaitLines("ledger", 1)
	second := s.idemstore(append([]string{"run", "--key", "outer", "--", "idemstore"}, runWith("--wait")...)...).start()
	second.await("waiting")
	s.write("release", "")
	first.exits(0)
	second.exits(0)
	assert.Equal(t, "charge\n", s.read("ledger"))
}

// nonBlockingPipe returns a pipe, and a function that makes one of its ends non-blocking for all
// who share it, as Node does.
func nonBlockingPipe(t *testing.T) (r, w *os.File, unblock func(end *os.File)) {
	var ends [2]int
	require.NoError(t, unix.Pipe2(ends[:], unix.O_CLOEXEC))
	r, w = os.NewFile(uintptr(ends[0]), "r"), os.NewFile(uintptr(ends[1]), "w")
	t.Cleanup(func() { _, _ = r.Close(), w.Close() })
	return r, w, func(end *os.File) { require.NoError(t, unix.SetNonblock(int(end.Fd()), true)) }
}

func TestOutputSurvivesANonBlockingPipe(t *testing.T) {
	t.Parallel()
	for name, args := range map[string][]string{
		"run":    runWith(),
		"each":   {"each", "-q", "list", "--", "sh", "job.sh"},
		"replay": runWith("--wait", "-q"),
	} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t)
			s.write("list", "a\n")
			s.write("job.sh", "echo charge >>ledger; "+untilReleased+"; seq 200000")
			if name == "replay" {
				defer s.idemstore(runWith()...).start().exits(0)
				s.awaitLines("ledger", 1)
			}
			r, w, unblock := nonBlockingPipe(t)
			p := s.idemstore(args...)
			p.Stdout = w
			p.start()
			s.awaitLines("ledger", 1)
			if name == "replay" {
				s.until("the replay to have started", func() bool { return len(p.children()) > 0 })
			}
			unblock(w)
			s.write("release", "")
			s.until("a full pipe", func() bool {
				ready, err := unix.Poll([]unix.PollFd{{Fd: int32(w.Fd()), Events: unix.POLLOUT}}, 0)
				return err == nil && ready == 0
			})
			require.NoError(t, w.Close())
			got, err := io.ReadAll(r)
			require.NoError(t, err)
			p.exits(0)
			assert.True(t, string(got) == s.program("seq", "200000").exits(0), "got %d bytes", len(got))
			assert.Equal(t, "charge\n", s.read("ledger"))
		})
	}
}

// children returns the files in /proc that give the status of the process's children.
func (p *process) children() []string {
	all, _ := filepath.Glob("/proc/[0-9]*/status")
	return slices.DeleteFunc(all, func(path string) bool {
		status, _ := os.ReadFile(path)
		return !strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", p.Process.Pid))
	})
}

func TestAListSurvivesANonBlockingPipe(t *testing.T) {
	s := newSandbox(t)
	r, w, unblock := nonBlockingPipe(t)
	p := s.idemstore("each", "-", "--", "echo", "did")
	p.Stdin = r
	p.start()
	for _, item := range []string{"a", "b", "c"} {
		_, err := w.WriteString(item + "\n")
		require.NoError(t, err)
		p.await("did " + item)
		unblock(r)
	}
	require.NoError(t, w.Close())
	p.exits(0)
}

func TestAReplayTakesItsInput(t *testing.T) {
	t.Parallel()
	const run = `idemstore run -q --key k -- sh job.sh`
	for name, pipeline := range map[string]string{
		"at once":              `seq 200000 | ` + run,
		"from a late writer":   `rm -f over; { [ ! -e ledger ] || until [ -e over ]; do sleep 0.02; done; seq 200000; } | { ` + run + `; touch over; }`,
		"with --retries":       `seq 200000 | idemstore run -q --key k --retries 1 --not-done 7 -- sh job.sh`,
		"through a wrapper":    `seq 200000 | sh -c '` + run + `; exit $?'`,
		"with its output lost": `seq 200000 | idemstore run --key k -- sh -c 'head -c 5000000 /dev/zero >&2; . ./job.sh' 2>/dev/null`,
	} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t)
			s.write("job.sh", "wc -l; echo charge >>ledger")
			assert.Equal(t, "200000\n", s.bash(pipeline).exits(0))
			s.bash(pipeline).exits(0)
			assert.Equal(t, "charge\n", s.read("ledger"))
		})
	}
}

// A replay gives up on a named pipe whose writer stalls for a second, so its input is there beforehand.
func TestAReplayTakesItsInputFromANamedPipe(t *testing.T) {
	const size = 256 << 10 // more than one read takes
	const run = `idemstore run -q --key k -- sh job.sh <fifo`
	s := newSandbox(t)
	s.write("job.sh", "wc -l; echo charge >>ledger")
	assert.Equal(t, "200000\n", s.bash(`mkfifo fifo; seq 200000 >fifo & `+run+` && wait $!`).exits(0))

	fifo, err := unix.Open(s.path("fifo"), unix.O_RDWR|unix.O_CLOEXEC, 0)
	require.NoError(t, err)
	writer := os.NewFile(uintptr(fifo), "fifo")
	defer writer.Close()
	_, err = unix.FcntlInt(writer.Fd(), unix.F_SETPIPE_SZ, size)
	require.NoError(t, err)
	_, err = writer.Write(make([]byte, size))
	require.NoError(t, err)

	// The shell stays, or we would be the replay's parent, and it would leave the pipe to us.
	start := time.Now()
	assert.Equal(t, "200000\n", s.bash(run+`; exit $?`).exits(0))
	assert.GreaterOrEqual(t, time.Since(start), time.Second, "it did not wait for more")
	unread, err := unix.IoctlGetInt(fifo, unix.TIOCINQ)
	require.NoError(t, err)
	assert.Zero(t, unread)
	assert.Equal(t, "charge\n", s.read("ledger"))
}

func TestAReplayDoesNotWaitForAnIdlePipe(t *testing.T) {
	s := newSandbox(t)
	s.write("job.sh", "echo charged")
	s.idemstore(runWith()...).exits(0)
	p := s.bash(`out=$(idemstore run -q --key k -- sh job.sh 3>&1 4>&1); echo "$out"`)
	p.Stdin, _, _ = nonBlockingPipe(t)
	assert.Equal(t, "charged\n", p.exits(0))
}

func TestAReplayEndsAWriterThatTheCommandEnded(t *testing.T) {
	s := newSandbox(t)
	for range 2 {
		assert.Equal(t, "y\n", s.bash(`while echo y; do sleep 0.02; done | idemstore run -q --key k -- head -n 1`).exits(141))
	}
}

func TestAReplayLeavesAScriptItsInput(t *testing.T) {
	s := newSandbox(t)
	s.idemstore("run", "--key", "k", "--", "true").exits(0)
	// Each line is sent when the replay before it is over, and waits in the pipe through the next.
	s.bash(`for n in 1 2 3; do echo $n; echo $n; until [ -e seen$n ]; do sleep 0.02; done; done |
		while read -r n; do idemstore run -q --key k -- true; sleep 0.1; echo $n >>ledger; touch seen$n; done`).exits(0)
	assert.Equal(t, "1\n1\n2\n2\n3\n3\n", s.read("ledger"))
}

func TestAReplayLeavesAScriptItsNamedPipe(t *testing.T) {
	s := newSandbox(t)
	s.idemstore("run", "--key", "k", "--", "true").exits(0)
	s.bash(`mkfifo fifo; { seq 3; until [ -e ledger ]; do sleep 0.02; done; } >fifo &
		while read -r n; do idemstore run -q --key k -- true; echo $n >>ledger; done <fifo`).exits(0)
	assert.Equal(t, "1\n2\n3\n", s.read("ledger"))
}

func TestAReplayGivesUpOnAnIdleNamedPipe(t *testing.T) {
	s := newSandbox(t)
	s.idemstore("run", "--key", "k", "--", "true").exits(0)
	s.bash(`mkfifo fifo; { ` + untilReleased + `; } >fifo & idemstore run --key k -- true <fifo && touch release`).exits(0)
}

// retried is the flags under which run tries again at once after status 7.
var retried = []string{"-q", "--not-done", "7", "--retries", "5", "--retry-delay", "0"}

// forEachKindOfPipe calls test with a pipe, as from a shell, and with a socket, as from Node.
func forEachKindOfPipe(t *testing.T, test func(s *sandbox, r, w *os.File)) {
	t.Parallel()
	t.Run("pipe", func(t *testing.T) {
		r, w, _ := nonBlockingPipe(t)
		test(newSandbox(t), r, w)
	})
	t.Run("socket", func(t *testing.T) {
		ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		require.NoError(t, err)
		r, w := os.NewFile(uintptr(ends[0]), "r"), os.NewFile(uintptr(ends[1]), "w")
		t.Cleanup(func() { _, _ = r.Close(), w.Close() })
		test(newSandbox(t), r, w)
	})
}

func TestRetriesDoNotWaitForAnIdlePipe(t *testing.T) {
	forEachKindOfPipe(t, func(s *sandbox, r, _ *os.File) {
		s.write("job.sh", `echo try >>ledger; [ $(wc -l <ledger) = 2 ] || exit 7`)
		for range 2 {
			p := s.idemstore(runWith(retried...)...)
			p.Stdin = r
			p.exits(0)
		}
		assert.Equal(s, "try\ntry\n", s.read("ledger"))
	})
}

func TestRetriesTakeOnlyWhatTheCommandReads(t *testing.T) {
	forEachKindOfPipe(t, func(s *sandbox, r, w *os.File) {
		s.write("job.sh", `read -r line; echo $line >>ledger; [ $(wc -l <ledger) = 2 ] || exit 7`)
		_, err := w.WriteString("ours\nthe script's\n")
		require.NoError(s, err)
		require.NoError(s, w.Close())
		p := s.idemstore(runWith(retried...)...)
		p.Stdin = r
		p.exits(0)
		assert.Equal(s, "ours\nours\n", s.read("ledger"))
		rest, err := io.ReadAll(r)
		require.NoError(s, err)
		assert.Equal(s, "the script's\n", string(rest))
	})
}

func TestEveryTryGetsAllOfItsInput(t *testing.T) {
	forEachKindOfPipe(t, func(s *sandbox, r, w *os.File) {
		s.write("job.sh", `echo try >>ledger; case $(wc -l <ledger) in
			1) head -c 70001 >/dev/null;; 2) head -c 5 >/dev/null;; 3) cat >/dev/null;; 4) exec cat >got;; esac; exit 7`)
		input := s.program("seq", "200000").exits(0)
		p := s.idemstore(runWith(retried...)...)
		p.Stdin = r
		p.start()
		_, err := w.WriteString(input)
		require.NoError(s, err)
		require.NoError(s, w.Close())
		p.exits(0)
		assert.True(s, s.read("got") == input, "got %d bytes of %d", len(s.read("got")), len(input))
	})
}

func TestInputThatCouldNotBeKeptIsNotTriedAgain(t *testing.T) {
	s := newSandbox(t)
	s.write("job.sh", "cat >>ledger; exit 7")
	p := s.idemstore(runWith(retried...)...)
	p.Env = append(p.Env, "TMPDIR="+s.path("missing"))
	p.Stdin = strings.NewReader("charge\n")
	assert.Contains(t, p.exits(exitFailure), "keeping stdin for another try")
	assert.Equal(t, "charge\n", s.read("ledger"))
	s.idemstore("status").exits(0)
}

func TestOrphansAreReapedByAContainersFirstProcess(t *testing.T) {
	t.Parallel()
	for name, args := range map[string][]string{
		"run":  {"run", "--", "sh", "job.sh", "3"},
		"each": {"each", "-j", "4", "list", "--", "sh", "job.sh"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t)
			container := []string{"--user", "--map-root-user", "--pid", "--fork", "--kill-child"}
			if err := exec.Command("unshare", append(container, "true")...).Run(); err != nil {
				t.Skipf("needs unshare and a PID namespace: %v", err)
			}
			s.write("list", "0\n00\n000\n3\n")
			s.write("job.sh", `for n in 1 2 3 4 5; do
				orphan=$(sh -c 'sleep 0.01 >/dev/null & echo $!')
				while kill -0 $orphan 2>/dev/null; do sleep 0.01; done
			done; exit $1`)
			p := s.program("unshare", slices.Concat(container, []string{"idemstore"}, args)...)
			if name == "run" {
				p.exits(3)
			} else {
				assert.Contains(t, p.exits(exitNo), "3 done, 0 skipped, 1 failed")
			}
		})
	}
}

func TestKillingTheWrapperSendsOneTerm(t *testing.T) {
	t.Parallel()
	for name, args := range map[string][]string{"run": runWith(), "each": {"each", "list", "--", "sh", "job.sh"}} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t)
			s.write("list", "a\n")
			// Signals that come close together merge, unless their target is awake to take each.
			s.write("job.sh", `n=0; trap 'n=$((n+1))' TERM; echo ready
				until [ -e release ] || [ ! -e store.db ]; do :; done; echo $n >terms`)
			p := s.idemstore(args...).start()
			p.await("ready")
			p.kill()
			s.write("release", "")
			s.awaitLines("terms", 1)
			assert.Equal(t, "1\n", s.read("terms"))
		})
	}
}

// A command can get this far before its wrapper has been told that it started.
func TestAWrapperKilledAtOnceStillSendsTerm(t *testing.T) {
	s := newSandbox(t)
	s.write("job.sh", `trap 'echo TERM >>ledger; exit' TERM; kill -9 $PPID; `+untilReleased)
	for round := range 10 {
		s.idemstore("run", "--key", fmt.Sprint(round), "--", "sh", "job.sh").diesOf(syscall.SIGKILL)
		s.awaitLines("ledger", round+1)
	}
}

// timeout(1) and a shell end while what they started may go on.
func TestWhatADoubtfulFailureLeavesBlocksResume(t *testing.T) {
	s := newSandbox(t)
	s.write("job.sh", `echo start >>ledger; (`+untilReleased+`; echo end >>ledger) >/dev/null 2>&1 & exit 124`)
	s.idemstore(runWith()...).exits(124)
	s.idemstore(runWith("--resume")...).exits(exitInProgress)
	s.write("release", "")
	s.awaitLines("ledger", 2)
	assert.Equal(t, "start\nend\n", s.read("ledger"))
}
