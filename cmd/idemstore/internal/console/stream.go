package console

import (
	"errors"
	"os"
	"syscall"

	"golang.org/x/term"
)

// The program reads and writes its standard streams only through these.
var (
	Stdin  = Stream{os.Stdin}
	Stdout = Stream{os.Stdout}
	Stderr = Stream{os.Stderr}
)

// A Stream is a standard stream that waits until it is ready.
//
// Any process that shares a pipe or terminal can make it non-blocking at any moment, as Node does,
// and an [os.File] then fails with EAGAIN. Changing the mode back would break that process.
type Stream struct{ file *os.File }

// Read reads at least one byte, unless the stream has ended or failed.
func (s Stream) Read(p []byte) (int, error) {
	for {
		n, err := s.file.Read(p)
		if !errors.Is(err, syscall.EAGAIN) {
			return n, err
		}
		if err := s.awaitReadable(); err != nil {
			return 0, err
		}
	}
}

// Write writes all of p, unless the stream has failed.
func (s Stream) Write(p []byte) (int, error) {
	written := 0
	for {
		n, err := s.file.Write(p[written:])
		written += n
		if !errors.Is(err, syscall.EAGAIN) {
			return written, err
		}
		if err := s.awaitWritable(); err != nil {
			return written, err
		}
	}
}

// IsTerminal reports whether the stream is a terminal.
func (s Stream) IsTerminal() bool { return IsTerminal(s.file) }

// IsTerminal reports whether file is a terminal.
func IsTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }
