//go:build unix && !linux

package process

import "syscall"

// A family is a command and, if it is detached, the rest of its process group.
type family struct {
	command  *child
	detached bool
}

func newFamily(command *child, _ *mark, detached bool) *family { return &family{command, detached} }

func (f *family) terminate() {
	_ = f.signal(syscall.SIGTERM)
	_ = f.signal(syscall.SIGCONT) // A stopped process would not act on it.
}

func (f *family) kill() { _ = f.signal(syscall.SIGKILL) }

func (f *family) isAlive() bool { return f.signal(0) == nil }

func (*family) release() {}

// signal fails if no process is left.
func (f *family) signal(sig syscall.Signal) error {
	if f.detached {
		return syscall.Kill(-f.command.cmd.Process.Pid, sig)
	}
	return f.command.cmd.Process.Signal(sig)
}
