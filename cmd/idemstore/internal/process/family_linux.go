package process

import (
	"os"
	"strconv"
	"syscall"
)

// A family is a command and its descendants.
//
// The mark finds those that have lost their parent. Parentage finds those that have lost the mark, as
// the command of an inner idemstore has. A member is held by a handle from when it is first seen, so
// it stays one when its parent dies, and its number can't come to mean another process.
type family struct {
	command  *child
	mark     *mark
	detached bool
	members  map[int]*os.Process // by PID, without the command
}

func newFamily(command *child, m *mark, detached bool) *family {
	return &family{command: command, mark: m, detached: detached, members: map[int]*os.Process{}}
}

func (f *family) terminate() {
	f.update()
	f.signal(syscall.SIGTERM)
	f.signal(syscall.SIGCONT) // A stopped process would not act on it.
}

func (f *family) kill() { f.signal(syscall.SIGKILL) }

func (f *family) isAlive() bool {
	f.update()
	return len(f.members) > 0 || !f.command.hasEnded()
}

func (f *family) release() {
	for _, member := range f.members {
		_ = member.Release()
	}
}

// signal sends sig to each member once. Errors mean that a process is gone or is not ours to signal.
func (f *family) signal(sig syscall.Signal) {
	if f.detached && !ownProc() {
		_ = syscall.Kill(-f.command.cmd.Process.Pid, sig) // Its group is all that can be found.
		return
	}
	_ = f.command.cmd.Process.Signal(sig)
	for _, member := range f.members {
		_ = member.Signal(sig)
	}
}

// update drops the members that have ended, and adds the new ones.
func (f *family) update() {
	if !ownProc() {
		return
	}
	found := f.mark.processes()
	if !f.command.hasEnded() {
		found = append(found, f.command.cmd.Process.Pid)
	}
	for pid, member := range f.members {
		if member.Signal(syscall.Signal(0)) == nil && running(pid) {
			found = append(found, pid)
		} else {
			_ = member.Release()
			delete(f.members, pid)
		}
	}

	childrenOf := runningChildren()
	for i := 0; i < len(found); i++ {
		pid := found[i]
		found = append(found, childrenOf[pid]...)
		delete(childrenOf, pid)
		if f.members[pid] != nil || pid == f.command.cmd.Process.Pid {
			continue
		}
		if member, err := os.FindProcess(pid); err == nil {
			f.members[pid] = member
		}
	}
}

// runningChildren returns the machine's processes by the PID of their parent.
func runningChildren() map[int][]int {
	childrenOf := map[int][]int{}
	names, _ := readNames("/proc") // Without it, the mark is all there is to go by.
	for _, name := range names {
		pid, err := strconv.Atoi(name)
		if err != nil {
			continue
		}
		if fields := stat(pid); isRunning(fields) {
			parent, _ := strconv.Atoi(fields[statParent])
			childrenOf[parent] = append(childrenOf[parent], pid)
		}
	}
	return childrenOf
}
