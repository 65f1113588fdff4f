//go:build unix

package boltfile

import (
	"errors"
	"math"
	"math/bits"
	"os"

	"golang.org/x/sys/unix"
)

// initialMap is large where address space is free, because a remap stalls readers
// and throws away their page tables.
func initialMap() int {
	if bits.UintSize < 64 || addressSpaceLimit() < math.MaxInt64 {
		return 0
	}
	return 1 << 30
}

func unlock(f *os.File) error { return unix.Flock(int(f.Fd()), unix.LOCK_UN) }

// readyForSecondLock has nothing to do: a descriptor may take its own lock again.
func readyForSecondLock(*os.File) error { return nil }

// Unlock lets other processes have the file while it stays open and mapped here.
// It must not be used until [File.TryLock] has succeeded.
func (f *File) Unlock() error { return unlock(f.OS) }

// TryLock undoes [File.Unlock]. It reports false if another process has the file.
func (f *File) TryLock() (bool, error) {
	how := unix.LOCK_SH
	if f.mode == ReadWrite {
		how = unix.LOCK_EX
	}
	err := unix.Flock(int(f.OS.Fd()), how|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return false, nil
	}
	return err == nil, err
}
