package process

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// restoreDefault makes sig end the program without a word, and reports whether it could.
// signal.Reset would leave Go's own handler, which answers SIGQUIT with a stack dump.
func restoreDefault(sig syscall.Signal) bool {
	const signalSetSize = 8
	var defaultAction [8]uint64 // A struct sigaction of zeros, in any architecture's layout.

	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) // Our core would overwrite the command's.
	_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(&defaultAction)), 0, signalSetSize, 0, 0)
	return errno == 0
}
