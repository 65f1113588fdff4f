// Package process runs the command that a key guards. It passes on the command's output and
// signals, and on Linux it can tell whether any process of an earlier run is still alive.
//
// Nothing else in the program may start processes: see startChild.
package process

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"
)

// Spec describes a command.
type Spec struct {
	Args           []string
	Env            []string // nil: our own
	Stdin          *os.File // nil: the null device
	Stdout, Stderr Output

	// Signals, from a [Catcher], are passed on to the command until it ends.
	Signals <-chan os.Signal

	// Timeout, unless zero, is how long the command may run. Then it is ended, with its descendants.
	Timeout time.Duration

	// Detached cuts the command off from the terminal, so that it gets no signal except through
	// Signals. Otherwise it shares our process group, as if the shell had started it.
	Detached bool

	// InDoubt reports whether an ending leaves the work in doubt. If so, what is left of the command
	// may still be doing that work, and holds up its key. If not, what is left is a daemon.
	InDoubt func(Result) bool
}

// Output says where one of a command's streams goes.
type Output struct {
	// Live gets the stream as it comes. It may block or fail without harm to Copy.
	Live io.Writer
	// Copy, if set, has seen the whole stream when [Tracker.Run] returns. It must not block.
	Copy func([]byte)
}

// Result is how a command ended.
type Result struct {
	Status    int            // as a shell would report it
	KilledBy  syscall.Signal // zero if the command exited
	Signalled bool           // a signal was sent to the command while it ran
	TimedOut  bool           // its time ran out; Status is then [StatusTimedOut], however it ended

	neverRan       bool // it was killed before its program began
	stdout, stderr *stream
}

// CutShort reports whether a signal or its timeout kept the command from finishing.
func (r Result) CutShort() bool {
	return r.TimedOut || r.KilledBy != 0 || r.Signalled && r.Status != 0
}

// String says how the command ended.
func (r Result) String() string {
	switch {
	case r.TimedOut:
		return "timed out"
	case r.KilledBy != 0:
		return "killed by " + signalName(r.KilledBy)
	case r.CutShort():
		return fmt.Sprintf("exit status %d after a signal", r.Status)
	}
	return fmt.Sprintf("exit status %d", r.Status)
}

// Flush waits until the Live writers have had all the output, and returns their errors. A reader
// that has gone away is not an error. Call it once, after recording the result: it takes as long as
// the reader likes.
func (r Result) Flush() error {
	return errors.Join(r.stdout.flush(), r.stderr.flush())
}

// Run runs a command to its end. The caller must hold the claim on key.
//
// An error means that the command never started. It is an [*AliveError] if an earlier run is in the
// way, and a [*StartError] if the command is at fault.
func (t Tracker) Run(key string, spec Spec) (Result, error) {
	if err := t.Check(key); err != nil {
		return Result{}, err
	}
	path, err := Find(spec.Args[0])
	if err != nil {
		return Result{}, err
	}
	mark, err := t.newMark(key)
	if err != nil {
		return Result{}, err
	}
	result, err := run(path, spec, mark)
	// Between its fork and its new session, a detached command is still within reach of Ctrl-C.
	for spec.Detached && result.neverRan && !result.Signalled && !result.TimedOut {
		_ = result.Flush() // It wrote nothing.
		result, err = run(path, spec, mark)
	}
	if err == nil && spec.InDoubt(result) {
		mark.keepWhileAlive()
	} else {
		mark.remove()
	}
	return result, err
}

func run(path string, spec Spec, mark *mark) (Result, error) {
	stdout, err := newStream(spec.Stdout)
	if err != nil {
		return Result{}, err
	}
	stderr, err := newStream(spec.Stderr)
	if err != nil {
		stdout.close()
		return Result{}, err
	}
	relay := newRelay(mark, spec.Detached)
	cmd := &exec.Cmd{Path: path, Args: spec.Args, Env: spec.Env, Stdout: stdout.w, Stderr: stderr.w, SysProcAttr: attributes(spec.Detached)}
	if spec.Stdin != nil {
		cmd.Stdin = spec.Stdin
	}
	command, err := startChild(cmd, mark)
	if err != nil {
		relay.stop()
		stdout.close()
		stderr.close()
		return Result{}, startError(spec.Args[0], err)
	}

	var reading sync.WaitGroup
	reading.Go(func() { stdout.pump(command.ended) })
	reading.Go(func() { stderr.pump(command.ended) })
	timeout := make(chan bool, 1)
	go func() { timeout <- enforceTimeout(spec, command, mark) }()
	forwarded := forwardSignals(spec.Signals, relay, command)
	// A command can answer Ctrl-C and exit before our own copy of the signal reaches the channel.
	missed := relay.stop() || len(spec.Signals) > 0
	timedOut := <-timeout
	stdout.endSoon()
	stderr.endSoon()
	reading.Wait()

	status, killedBy := exitStatus(cmd.ProcessState)
	if timedOut {
		status = StatusTimedOut
	}
	return Result{
		Status: status, KilledBy: killedBy, Signalled: forwarded || missed, TimedOut: timedOut,
		neverRan: command.neverRan, stdout: stdout, stderr: stderr,
	}, nil
}

// forwardSignals passes signals on until the command has ended, and reports whether there were any.
func forwardSignals(signals <-chan os.Signal, relay *relay, command *child) bool {
	forwarded := false
	for {
		select {
		case sig := <-signals:
			forwarded = true
			relay.forward(command.cmd.Process, sig.(syscall.Signal))
		case <-command.ended:
			return forwarded
		}
	}
}

// A child is a process that we started. It is reaped as soon as it ends.
type child struct {
	cmd      *exec.Cmd
	ended    chan struct{} // closed once cmd.ProcessState and neverRan are set
	neverRan bool          // it was killed before its program began
}
