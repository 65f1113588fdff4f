// Package boltfile opens and locks a bbolt database, and makes up for what bbolt
// takes on trust: that its pages are sound and that its calls do not fail.
package boltfile

import (
	"errors"
	"fmt"
	"io/fs"
	"math/bits"
	"os"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
	berrors "go.etcd.io/bbolt/errors"

	"github.com/idemstore/idemstore/internal/storeerr"
)

// A File is an open bbolt database, locked against other processes.
type File struct {
	Bolt     *bolt.DB
	OS       *os.File
	PageSize int64

	mode   Mode
	used   int64        // the size of the pages before the latest Commit
	passed atomic.Int64 // see Map.Pass
}

// A Mode is a way to open a file.
type Mode int

// The modes. Only writers keep readers out.
const (
	ReadWrite Mode = iota
	ReadOnly
	ReadWithFreelist
)

// RecoverCorruption runs fn, which reads a file's map. On a damaged page bbolt
// panics or faults, and both come back as storeerr.ErrCorrupt.
func RecoverCorruption(fn func() error) (err error) {
	old := debug.SetPanicOnFault(true)
	defer func() {
		debug.SetPanicOnFault(old)
		if cause := recover(); cause != nil {
			err = storeerr.Corruptf("unreadable page: %v", cause)
		}
	}()
	return fn()
}

// TryOpen opens an existing file. It returns nil, with no error, if the file is
// locked or has just been replaced.
func TryOpen(path string, mode Mode) (*File, error) {
	flag := os.O_RDONLY
	if mode == ReadWrite {
		flag = os.O_RDWR
	}
	handle, err := OpenNonEmpty(path, flag)
	if err != nil {
		return nil, err
	}
	f, err := wrap(handle, mode, initialMap())
	switch {
	case errors.Is(err, berrors.ErrTimeout):
		return nil, nil
	case errors.Is(err, berrors.ErrInvalid), errors.Is(err, berrors.ErrVersionMismatch), errors.Is(err, berrors.ErrChecksum):
		return nil, storeerr.Foreign("it is not a bbolt database, or its first pages are destroyed")
	case err != nil && strings.Contains(err.Error(), "file size too small"):
		return nil, storeerr.Foreign("it is too short to be a bbolt database")
	case err != nil:
		return nil, err
	case !f.IsAt(path):
		return nil, f.Close()
	}
	return f, nil
}

// Create makes a database that nobody else knows of yet.
func Create(path string) (*File, error) {
	handle, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	return wrap(handle, ReadWrite, initialMap())
}

// maxSize32 is where a file stops growing on a 32-bit system. bbolt cannot open
// one of 2 GiB there, and its own check overflows unless the largest value fits
// in the headroom.
const maxSize32 = 1<<31 - 384<<20

// wrap hands a file to bbolt. It closes the file if it fails.
func wrap(handle *os.File, mode Mode, mapSize int) (*File, error) {
	f := &File{OS: handle, mode: mode}
	err := RecoverCorruption(func() (err error) {
		f.Bolt, err = bolt.Open(handle.Name(), 0, &bolt.Options{
			ReadOnly:        mode != ReadWrite,
			PreLoadFreelist: mode == ReadWithFreelist,
			Timeout:         time.Nanosecond, // one try
			InitialMmapSize: mapSize,
			NoStatistics:    true,
			OpenFile:        func(string, int, os.FileMode) (*os.File, error) { return handle, nil },
		})
		return err
	})
	if errors.Is(err, storeerr.ErrCorrupt) {
		// bbolt panicked, and its map keeps the lock alive past Close.
		return nil, errors.Join(err, unlock(handle), handle.Close())
	}
	if err != nil {
		return nil, err
	}
	f.PageSize = int64(f.Bolt.Info().PageSize)
	if bits.UintSize < 64 {
		f.Bolt.MaxSize = maxSize32
	}
	return f, nil
}

// OpenNonEmpty keeps bbolt from making a database of an empty file, which it does
// not do atomically.
func OpenNonEmpty(path string, flag int) (*os.File, error) {
	empty, err := IsEmpty(path)
	if err != nil {
		return nil, err
	}
	if empty {
		return nil, storeerr.Foreign("it is empty")
	}
	return os.OpenFile(path, flag, 0)
}

// IsEmpty fails unless path is a regular file.
func IsEmpty(path string) (bool, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return false, err
	case info.IsDir():
		return false, errors.New("it is a directory; a store is a file")
	case !info.Mode().IsRegular():
		return false, errors.New("it is not a regular file")
	}
	return info.Size() == 0, nil
}

// Close closes and unlocks the file.
func (f *File) Close() error { return f.Bolt.Close() }

// IsAt reports whether path still names the file.
func (f *File) IsAt(path string) bool {
	held, err := f.OS.Stat()
	if err != nil {
		return false
	}
	named, err := os.Stat(path)
	return err == nil && os.SameFile(held, named)
}

// View runs fn in a read transaction, having checked that all the pages are there.
func (f *File) View(fn func(*bolt.Tx) error) error {
	return RecoverCorruption(func() error {
		return f.Bolt.View(func(tx *bolt.Tx) error {
			info, err := f.OS.Stat()
			if err != nil {
				return err
			}
			if info.Size() < tx.Size() {
				return storeerr.Corruptf("it is cut short, at %d of %d bytes", info.Size(), tx.Size())
			}
			return fn(tx)
		})
	})
}

// TxID returns the ID of the newest transaction that the file shows.
func (f *File) TxID() (id int, err error) {
	err = RecoverCorruption(func() error {
		return f.Bolt.View(func(tx *bolt.Tx) error {
			id = tx.ID()
			return nil
		})
	})
	return id, err
}

// Commit commits tx. The file grows in steps that suit its size.
func (f *File) Commit(tx *bolt.Tx) error {
	f.used = tx.Size()
	f.Bolt.AllocSize = int(min(max(f.used/32, 64<<10), 16<<20))
	return withErrno(RecoverCorruption(tx.Commit))
}

// withErrno recovers the cause of an error from growing the file, which bbolt
// passes on only as text.
func withErrno(err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, berrors.ErrMaxSizeReached) {
		return fmt.Errorf("%w: a 32-bit program could not open a larger store (%w)", syscall.EFBIG, err)
	}
	for _, errno := range []syscall.Errno{syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG, syscall.EIO, syscall.EROFS, syscall.ENOMEM} {
		if text, ok := strings.CutSuffix(err.Error(), errno.Error()); ok && !errors.Is(err, errno) {
			return fmt.Errorf("%s%w", text, errno)
		}
	}
	return err
}

// FailedBeforeSync reports whether a commit failed for want of room, or in a write.
// After any other failure the system may have dropped pages that it still shows.
func FailedBeforeSync(err error) bool {
	var call *fs.PathError
	return errors.As(err, &call) && call.Op == "write" ||
		strings.Contains(err.Error(), "file resize error") ||
		errors.Is(err, berrors.ErrMaxSizeReached) ||
		LostMap(err)
}

// LostMap reports whether err comes from a file that bbolt unmapped in order to
// map it larger, and then could not. Only [File.Remap] helps.
func LostMap(err error) bool {
	return errors.Is(err, berrors.ErrInvalidMapping) || err != nil && strings.Contains(err.Error(), "mmap allocate error")
}

// Remap returns a File that takes the place of one that has lost its map in a
// Commit, and keeps its lock.
func (f *File) Remap() (*File, error) {
	// bbolt maps the whole file, whose unused end may lie beyond the map that did fit.
	_ = f.OS.Truncate(f.used)
	if err := readyForSecondLock(f.OS); err != nil {
		return nil, err
	}
	return wrap(f.OS, f.mode, 0)
}

// RedirtyMeta writes bbolt's two meta pages again, unchanged. When a sync fails,
// Linux marks its pages clean and goes on showing them. The next process to sync
// and trust the file would otherwise build on a commit that is not on the disk.
func (f *File) RedirtyMeta() {
	meta := make([]byte, 2*f.PageSize)
	if _, err := f.OS.ReadAt(meta, 0); err != nil {
		return
	}
	for page := range int64(2) { // one may fail, on a disk that is failing
		_, _ = f.OS.WriteAt(meta[page*f.PageSize:][:f.PageSize], page*f.PageSize)
	}
}

// FillOut extends the file to the end of its last page, which bbolt leaves to chance
// when it is told not to grow the file itself.
func (f *File) FillOut() error {
	return f.Bolt.View(func(tx *bolt.Tx) error {
		info, err := f.OS.Stat()
		if err != nil || info.Size() >= tx.Size() {
			return err
		}
		return f.OS.Truncate(tx.Size())
	})
}
