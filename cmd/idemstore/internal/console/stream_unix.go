//go:build unix

package console

import (
	"errors"

	"golang.org/x/sys/unix"
)

// These use select, because poll does not work on the terminals of macOS.

func (s Stream) awaitReadable() error {
	fd, set := s.descriptor()
	_, err := unix.Select(fd+1, set, nil, nil, nil)
	return unlessEINTR(err)
}

func (s Stream) awaitWritable() error {
	fd, set := s.descriptor()
	_, err := unix.Select(fd+1, nil, set, nil, nil)
	return unlessEINTR(err)
}

func (s Stream) descriptor() (int, *unix.FdSet) {
	fd := int(s.file.Fd())
	set := new(unix.FdSet)
	set.Set(fd)
	return fd, set
}

// unlessEINTR drops the error of a wait that a signal cut short, since the caller tries again.
func unlessEINTR(err error) error {
	if errors.Is(err, unix.EINTR) {
		return nil
	}
	return err
}
