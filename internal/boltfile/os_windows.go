package boltfile

import (
	"errors"
	"math"
	"os"

	"golang.org/x/sys/windows"
)

// initialMap is zero, because Windows would grow the file to it.
func initialMap() int { return 0 }

// unlock has nothing to do: the lock ends when its file is closed.
func unlock(*os.File) error { return nil }

// readyForSecondLock releases the byte that bbolt locks, which a handle cannot
// lock twice.
func readyForSecondLock(f *os.File) error {
	at := &windows.Overlapped{Offset: math.MaxUint32, OffsetHigh: math.MaxUint32}
	return windows.UnlockFileEx(windows.Handle(f.Fd()), 0, 1, 0, at)
}

// Unlock always fails: other processes could not resize a file that is mapped here.
func (f *File) Unlock() error { return errors.ErrUnsupported }

// TryLock always fails, as [File.Unlock] does.
func (f *File) TryLock() (bool, error) { return false, errors.ErrUnsupported }
