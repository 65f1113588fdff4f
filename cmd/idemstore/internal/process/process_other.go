//go:build !linux

package process

import (
	"errors"
	"io"
	"os"
	"os/exec"
)

// All that this file leaves out rests on /proc, or on other things that only Linux has.

// A mark is what Linux knows a run's processes by. Other systems have none.
type mark struct{}

func (Tracker) newMark(string) (*mark, error) { return &mark{}, nil }

func (*mark) remove() {}

func (*mark) keepWhileAlive() {}

func (*mark) processes() []int { return nil }

// Check finds nothing on this system.
func (Tracker) Check(string) error { return nil }

// Peek finds nothing on this system.
func (Tracker) Peek(string) error { return nil }

// IsInside finds nothing on this system.
func (Tracker) IsInside(string) (bool, error) { return false, nil }

// Sweep has nothing to remove on this system.
func (Tracker) Sweep() error { return nil }

// ReapOrphans has nothing to do on this system.
func ReapOrphans() {}

// StdinHasWriter is always false on this system.
func StdinHasWriter() bool { return false }

// DrainStdin does nothing on this system, where it can't tell whether a script still needs stdin.
func DrainStdin(_, _ *os.File) {}

// A Feed can't be made on this system.
type Feed struct{}

// NewFeed returns nil, since this system can't peek at a pipe.
func NewFeed() *Feed { return nil }

// Start is not supported on this system.
func (*Feed) Start() (stdin *os.File, finish func() error, err error) {
	return nil, nil, errors.ErrUnsupported
}

// Close has nothing to remove on this system.
func (*Feed) Close() {}

// RunHelper reports false, since this system has no helpers.
func RunHelper(io.Reader) bool { return false }

// StopHelpers has none to stop on this system.
func StopHelpers() {}

func startChild(cmd *exec.Cmd, _ *mark) (*child, error) {
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	c := &child{cmd: cmd, ended: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // ProcessState tells the rest.
		close(c.ended)
	}()
	return c, nil
}
