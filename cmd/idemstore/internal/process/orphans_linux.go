package process

import (
	"os"
	"os/signal"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ReapOrphans does the duty of init from now on, if orphans are handed to us, as they are to a
// container's first process. Otherwise they would stay as zombies, which look alive to kill -0.
func ReapOrphans() {
	if os.Getpid() != 1 && !isSubreaper() {
		return
	}
	ended := make(chan os.Signal, 1)
	signal.Notify(ended, unix.SIGCHLD)
	go func() {
		for {
			for pid := nextZombie(); pid != 0; pid = nextZombie() {
				reap(pid)
			}
			<-ended
		}
	}()
}

// isSubreaper reports whether a program asked for its descendants' orphans before it became us.
func isSubreaper() bool {
	var set int32
	_, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_GET_CHILD_SUBREAPER, uintptr(unsafe.Pointer(&set)), 0)
	return errno == 0 && set != 0
}

// nextZombie returns a child that has ended, without reaping it, or zero.
func nextZombie() int {
	// The start of a siginfo_t, whose union unix.Siginfo hides.
	type childInfo struct {
		_   [3]int32
		_   [0]uintptr // the union's alignment
		pid int32
	}
	var info unix.Siginfo
	if err := unix.Waitid(unix.P_ALL, 0, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil); err != nil {
		return 0 // There are no children.
	}
	return int((*childInfo)(unsafe.Pointer(&info)).pid)
}

// reap returns once a zombie is gone. One that we started is left to startChild, which needs its status.
func reap(pid int) {
	children.Lock()
	ours := children.byPID[pid]
	if ours == nil {
		_, _ = unix.Wait4(pid, nil, unix.WNOHANG, nil) // If it failed to start, it is gone already.
	}
	children.Unlock()
	if ours != nil {
		<-ours.ended
	}
}
