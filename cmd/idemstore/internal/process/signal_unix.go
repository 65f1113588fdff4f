//go:build unix

package process

import (
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

var (
	stopSignals = []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM}
	userSignals = []os.Signal{syscall.SIGUSR1, syscall.SIGUSR2}
)

// signalName returns a name such as SIGTERM.
func signalName(sig syscall.Signal) string {
	if name := unix.SignalName(sig); name != "" {
		return name
	}
	return sig.String()
}

// Die ends the program by sig, without a stack dump. It returns if it can't, as a container's first
// process can't.
func Die(sig syscall.Signal) {
	if os.Getpid() == 1 || !restoreDefault(sig) {
		return
	}
	if err := syscall.Kill(os.Getpid(), sig); err == nil {
		time.Sleep(10 * time.Second) // Another thread may be the one to take the signal, and may be held up.
	}
}

func attributes(detached bool) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setsid: detached}
}

// A relay gives a command each of our signals once.
//
// A command in our process group has already had a signal that went to the group, as Ctrl-C does, and
// many programs take a second one as an order to skip their clean-up. Go doesn't say where a signal
// came from, so the relay keeps a witness.
type relay struct {
	mark     *mark
	detached bool
	witness  *witness
	seen     map[syscall.Signal]bool // by witnesses, but not yet by us
}

func newRelay(m *mark, detached bool) *relay {
	r := &relay{mark: m, detached: detached, seen: map[syscall.Signal]bool{}}
	if !detached {
		r.witness = newWitness()
	}
	return r
}

// stop reports whether the group has had a signal that forward was not called for.
func (r *relay) stop() bool { return r.witness.dismiss() != 0 || len(r.seen) > 0 }

// groupHad reports whether sig, which we have just had, went to our whole group.
func (r *relay) groupHad(sig syscall.Signal) bool {
	old := r.witness
	r.witness = newWitness() // first, so that no moment goes unwatched
	if killedBy := old.dismiss(); killedBy != 0 {
		r.seen[killedBy] = true
	}
	defer delete(r.seen, sig)
	return r.seen[sig]
}

// A witness is an idle process in our group, which any signal to the group kills. It is nil if
// there is no cat to run.
type witness struct {
	*child
	stdin io.Closer
}

func newWitness() *witness {
	cmd := cat()
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil
	}
	started, err := startChild(cmd, nil)
	if err != nil {
		return nil
	}
	return &witness{started, stdin}
}

// dismiss ends the witness and returns the signal that had reached it, if any.
func (w *witness) dismiss() syscall.Signal {
	if w == nil {
		return 0
	}
	_ = w.stdin.Close()
	_ = w.cmd.Process.Signal(syscall.SIGCONT) // in case only the rest of the group was continued
	<-w.ended
	_, sig := exitStatus(w.cmd.ProcessState)
	return sig
}

// forward sends a signal that means "stop" to the command's descendants as well, as a terminal would: a
// shell doesn't pass it on. Errors mean that a process is gone or is not ours to signal.
func (r *relay) forward(command *os.Process, sig syscall.Signal) {
	if r.detached {
		if Stops(sig) {
			_ = syscall.Kill(-command.Pid, sig)
		} else {
			_ = command.Signal(sig)
		}
		return
	}

	groupHadIt := r.groupHad(sig)
	// Descendants are listed first, so that those the command starts in order to clean up are spared.
	var descendants []int
	if !groupHadIt && Stops(sig) {
		descendants = r.mark.processes()
	}
	if !groupHadIt || !inOurGroup(command.Pid) {
		_ = command.Signal(sig)
	}
	for _, pid := range descendants {
		if pid != command.Pid && inOurGroup(pid) {
			_ = syscall.Kill(pid, sig)
		}
	}
}

func inOurGroup(pid int) bool {
	ours, _ := unix.Getpgid(0)
	theirs, err := unix.Getpgid(pid)
	return err == nil && theirs == ours
}

// cat returns a process that reads its input to the end and keeps no folder busy.
func cat() *exec.Cmd {
	cmd := exec.Command("cat")
	cmd.Dir = "/"
	return cmd
}

func exitStatus(state *os.ProcessState) (status int, killedBy syscall.Signal) {
	if wait := state.Sys().(syscall.WaitStatus); wait.Signaled() {
		return StatusFor(wait.Signal()), wait.Signal()
	}
	return state.ExitCode(), 0
}
