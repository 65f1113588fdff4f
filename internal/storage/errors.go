package storage

import (
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/idemstore/idemstore/internal/storeerr"
)

// The errors that the root package exports, and ErrReadOnly.
var (
	ErrCorrupt  = storeerr.ErrCorrupt
	ErrLocked   = storeerr.ErrLocked
	ErrClosed   = storeerr.ErrClosed
	ErrReadOnly = storeerr.ErrReadOnly
)

var (
	errReplaced = errors.New("idemstore: the file was replaced by another store or an older copy; open it again")
	errMissing  = corrupt("an entry is missing")
)

func corrupt(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrCorrupt, fmt.Sprintf(format, args...))
}

// foreignError says that a file is no store. A store whose first pages are
// destroyed looks the same, so it is also an ErrCorrupt.
type foreignError string

func (e foreignError) Error() string      { return "not an idemstore file: " + string(e) }
func (foreignError) Is(target error) bool { return target == ErrCorrupt }

// guard runs fn, which reads the file's map. On a damaged page bbolt panics or
// faults, and guard turns both into ErrCorrupt.
func guard(fn func() error) (err error) {
	old := debug.SetPanicOnFault(true)
	defer func() {
		debug.SetPanicOnFault(old)
		if cause := recover(); cause != nil {
			err = corrupt("unreadable page: %v", cause)
		}
	}()
	return fn()
}
