//go:build unix

package main

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

// untilReleased is shell code that waits for the file "release", or for the test's folder to go.
// It ends with true because a loop has the status of its last sleep, which a signal may have killed.
const untilReleased = `until [ -e release ] || [ ! -e store.db ]; do sleep 0.02; done; true`

// A sandbox is a folder with a store, for tests that need more than a script can do.
type sandbox struct {
	testing.TB
	dir string
}

func newSandbox(t *testing.T) *sandbox {
	t.Parallel()
	return &sandbox{t, t.TempDir()}
}

func (s *sandbox) path(name string) string { return filepath.Join(s.dir, name) }

func (s *sandbox) write(name, text string) {
	require.NoError(s, os.WriteFile(s.path(name), []byte(text), 0o666))
}

func (s *sandbox) read(name string) string {
	data, _ := os.ReadFile(s.path(name)) // A file that isn't there yet is empty.
	return string(data)
}

func (s *sandbox) until(what string, done func() bool) {
	s.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(5 * time.Millisecond) {
		require.True(s, time.Now().Before(deadline), "still waiting for %s", what)
	}
}

func (s *sandbox) awaitLines(name string, n int) {
	s.Helper()
	s.until(name, func() bool { return strings.Count(s.read(name), "\n") >= n })
}

// store opens the sandbox's store until the test ends.
func (s *sandbox) store() *idemstore.Store {
	store, err := idemstore.Open(s.path("store.db"), &idemstore.Options{Shared: true, LockTimeout: patience})
	require.NoError(s, err)
	s.Cleanup(func() { require.NoError(s, store.Close()) })
	return store
}

// A process has a session of its own, so that signals to its group stay within the test.
type process struct {
	*exec.Cmd
	s   *sandbox
	out lockedBuffer // stdout and stderr
}

func (s *sandbox) program(name string, args ...string) *process {
	p := &process{Cmd: exec.CommandContext(s.Context(), name, args...), s: s}
	p.Dir, p.Stdout, p.Stderr = s.dir, &p.out, &p.out
	p.Env = append(os.Environ(), "PATH="+searchPath(), "IDEMSTORE_DB="+s.path("store.db"), "TERM=xterm")
	p.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	p.WaitDelay = patience
	return p
}

func (s *sandbox) idemstore(args ...string) *process {
	return s.program(filepath.Join(binDir, "idemstore"), args...)
}

func (p *process) start() *process {
	require.NoError(p.s, p.Start())
	return p
}

func (p *process) signal(sig syscall.Signal) { require.NoError(p.s, p.Process.Signal(sig)) }

func (p *process) await(text string) {
	p.s.Helper()
	p.s.until(text, func() bool { return strings.Contains(p.out.String(), text) })
}

// status waits for the process, which it starts if need be.
func (p *process) status() int {
	if p.Process == nil {
		p.start()
	}
	defer time.AfterFunc(patience, func() { _ = p.Process.Kill() }).Stop()
	_ = p.Wait()
	return p.ProcessState.ExitCode()
}

// exits checks the status and returns the output.
func (p *process) exits(want int) string {
	p.s.Helper()
	status := p.status()
	require.Equal(p.s, want, status, "%v:\n%s", p.Args, p.out.String())
	return p.out.String()
}

// diesOf checks that a signal ended the process, and returns the output.
func (p *process) diesOf(sig syscall.Signal) string {
	p.s.Helper()
	out := p.exits(-1)
	require.Equal(p.s, sig, p.ProcessState.Sys().(syscall.WaitStatus).Signal(), out)
	return out
}

func (p *process) signalGroup(sig syscall.Signal) {
	require.NoError(p.s, syscall.Kill(-p.Process.Pid, sig))
}

// needs skips the test unless the programs are installed.
func (s *sandbox) needs(programs ...string) {
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			s.cannot("needs " + program)
		}
	}
}

func (s *sandbox) cannot(reason string) {
	if os.Getenv("IDEMSTORE_TRIALS") == "required" {
		s.Fatal(reason)
	}
	s.Skip(reason)
}

func (s *sandbox) bash(script string) *process {
	s.needs("bash")
	return s.program("bash", "-o", "pipefail", "-c", script)
}

func (p *process) kill() {
	p.signal(syscall.SIGKILL)
	p.exits(-1)
}

type lockedBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}
