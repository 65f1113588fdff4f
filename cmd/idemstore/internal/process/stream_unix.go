//go:build unix

package process

import (
	"errors"
	"os"
	"syscall"
)

// ReaderGone reports whether a write failed because the other end of its pipe is closed.
func ReaderGone(err error) bool { return errors.Is(err, syscall.EPIPE) }

// readBuffered returns what is in a non-blocking pipe, even after its deadline.
func readBuffered(pipe *os.File) []byte {
	conn, err := pipe.SyscallConn()
	if err != nil {
		return nil
	}
	buf := make([]byte, pipeCapacity)
	n := 0
	_ = conn.Control(func(fd uintptr) { n, _ = syscall.Read(int(fd), buf) })
	return buf[:max(n, 0)]
}

// discardForever hands a pipe to a process that outlives us and ends with the last writer. Without
// a reader, a daemon that the command left behind would die of SIGPIPE at its next line of output.
func discardForever(pipe *os.File) {
	cmd := cat()
	cmd.Stdin = pipe
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	_, _ = startChild(cmd, nil) // Without a cat there is nothing more to do.
}
