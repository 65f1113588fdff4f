package files

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// SyncData makes a file's bytes durable, but not its times.
func SyncData(f *os.File) error {
	for {
		err := unix.Fdatasync(int(f.Fd()))
		if err == nil {
			return nil
		}
		if !errors.Is(err, unix.EINTR) {
			return &fs.PathError{Op: "sync", Path: f.Name(), Err: err}
		}
	}
}

// WillRead starts reading a part of a file into the system's cache.
func WillRead(f *os.File, offset, size int64) {
	const step = 128 << 10 // the most that every kernel reads for one call
	for end := offset + size; offset < end; offset += step {
		_ = unix.Fadvise(int(f.Fd()), offset, step, unix.FADV_WILLNEED)
	}
}

// WillOverwrite readies a part of a file for many small, synced writes. Linux
// caches what was written or read in bulk in units of up to megabytes, and then
// works through a whole unit for each write to it.
func WillOverwrite(f *os.File, offset, size int64) {
	_ = unix.Fadvise(int(f.Fd()), offset, size, unix.FADV_DONTNEED)
}

// NoReadAhead makes reads of f fetch only what they ask for, in small units.
func NoReadAhead(f *os.File) { _ = unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_RANDOM) }

// ReleasePages takes the pages of a file's map out of the process's resident memory.
// Reading one brings it back.
func ReleasePages(mapped []byte) { _ = unix.Madvise(mapped, unix.MADV_DONTNEED) }
