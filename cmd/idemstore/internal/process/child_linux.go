package process

import (
	"os/exec"
	"sync"

	"golang.org/x/sys/unix"
)

// children holds the processes that we started and have not reaped.
//
// Its lock is held while a process is started, for two reasons. A mark can only be handed down by
// wearing it, and any other process started meanwhile would inherit it too. And whoever holds the
// lock can tell our children from orphans.
var children = struct {
	sync.Mutex
	byPID map[int]*child
}{byPID: map[int]*child{}}

// startChild starts cmd. With a mark it is a guarded command, which inherits the mark and is asked
// to stop if we are killed. Without one it is a helper.
func startChild(cmd *exec.Cmd, m *mark) (*child, error) {
	children.Lock()
	defer children.Unlock()

	var wire *tripwire
	var err error
	if m == nil {
		err = cmd.Start()
	} else {
		wire, err = startGuarded(cmd, m)
	}
	if err != nil {
		return nil, err
	}
	return watchChild(cmd, wire), nil
}

// watchChild reaps a started process when it ends, and then closes its tripwire, if it has one. The
// caller holds the lock of children.
func watchChild(cmd *exec.Cmd, wire *tripwire) *child {
	pid := cmd.Process.Pid
	c := &child{cmd: cmd, ended: make(chan struct{})}
	children.byPID[pid] = c
	go func() {
		c.neverRan = killedBeforeExec(pid)
		_ = cmd.Wait() // ProcessState tells the rest.
		if wire != nil {
			wire.close()
		}
		close(c.ended)

		children.Lock()
		defer children.Unlock()
		if children.byPID[pid] == c {
			delete(children.byPID, pid)
		}
	}()
	return c
}

func startGuarded(cmd *exec.Cmd, m *mark) (*tripwire, error) {
	wire, err := newTripwire()
	if err != nil {
		return nil, err
	}
	tellBackstop(m.tag) // before wearing the mark, which a new backstop would inherit
	defer tellBackstop(0)
	takeOff, err := m.wear()
	if err != nil {
		wire.close()
		return nil, err
	}
	defer takeOff()
	if err := cmd.Start(); err != nil {
		wire.close()
		return nil, err
	}
	wire.aimAt(cmd.Process.Pid)
	return wire, nil
}

// A tripwire sends a command one SIGTERM if we are killed, since nobody is left to record its work.
//
// It is a pipe whose ends only we hold, each set to raise SIGTERM when the other closes. Whichever
// the kernel closes first sets off the second, and then nothing is left to set off. Pdeathsig would
// be simpler, but Linux sends that again for each of our threads that the command is handed to.
type tripwire struct{ ends [2]int }

func newTripwire() (*tripwire, error) {
	w := &tripwire{}
	if err := unix.Pipe2(w.ends[:], unix.O_CLOEXEC); err != nil {
		return nil, err
	}
	for _, end := range w.ends {
		// Where a sandbox lacks these the command goes on, and its mark still holds up its key.
		if _, err := unix.FcntlInt(uintptr(end), unix.F_SETSIG, int(unix.SIGTERM)); err == nil {
			_, _ = unix.FcntlInt(uintptr(end), unix.F_SETFL, unix.O_ASYNC)
		}
	}
	return w, nil
}

// aimAt binds the tripwire to a process, and not to its number, which may be used again.
func (w *tripwire) aimAt(pid int) {
	for _, end := range w.ends {
		_, _ = unix.FcntlInt(uintptr(end), unix.F_SETOWN, pid) // It has not been reaped, so it exists.
	}
}

// close sets the tripwire off, so call it only when the process has ended.
func (w *tripwire) close() {
	for _, end := range w.ends {
		_ = unix.Close(end)
	}
}
