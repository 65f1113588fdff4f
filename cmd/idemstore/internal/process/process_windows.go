package process

import (
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/windows"
)

var (
	stopSignals = []os.Signal{syscall.SIGINT, syscall.SIGTERM}
	userSignals []os.Signal
)

func signalName(sig syscall.Signal) string { return sig.String() }

// Die returns at once, since no program dies of a signal here.
func Die(syscall.Signal) {}

// A witness tells where a signal came from. There is no need for one here.
type witness struct{}

func newWitness() *witness { return nil }

func (*witness) dismiss() syscall.Signal { return 0 }

// ReaderGone reports whether a write failed because the other end of its pipe is closed.
func ReaderGone(err error) bool {
	return errors.Is(err, windows.ERROR_BROKEN_PIPE) || errors.Is(err, windows.ERROR_NO_DATA)
}

func attributes(detached bool) *syscall.SysProcAttr {
	if detached {
		return &syscall.SysProcAttr{CreationFlags: windows.CREATE_NEW_PROCESS_GROUP}
	}
	return nil
}

// A relay has little to do here: the console sends its events to every process that shares it.
type relay struct{ detached bool }

func newRelay(_ *mark, detached bool) *relay { return &relay{detached} }

func (*relay) stop() bool { return false }

func (r *relay) forward(command *os.Process, _ syscall.Signal) {
	if r.detached {
		_ = windows.GenerateConsoleCtrlEvent(windows.CTRL_BREAK_EVENT, uint32(command.Pid))
	}
}

func exitStatus(state *os.ProcessState) (status int, killedBy syscall.Signal) {
	if windows.NTStatus(state.ExitCode()) == windows.STATUS_CONTROL_C_EXIT {
		return StatusFor(syscall.SIGINT), syscall.SIGINT
	}
	return state.ExitCode(), 0
}

// Pipes have no deadlines here, so endSoon closes them and there is nothing to read or hand over.

func readBuffered(*os.File) []byte { return nil }

func discardForever(*os.File) {}
