package idemstore

import (
	"errors"
	"fmt"

	"github.com/idemstore/idemstore/internal/storeerr"
)

// Errors are wrapped with their circumstances, so test for them with [errors.Is].
var (
	// ErrCompleted means that the key's work has been done.
	ErrCompleted = errors.New("idemstore: key is completed")
	// ErrInProgress means that a live claim holds the key.
	ErrInProgress = errors.New("idemstore: key is in progress")
	// ErrInterrupted means that an earlier attempt at the key may or may not
	// have done its work. See [Store.Reclaim] and [WithResume].
	ErrInterrupted = errors.New("idemstore: key was interrupted, so its outcome is unknown")
	// ErrMismatch means that the key was first used with another fingerprint.
	ErrMismatch = errors.New("idemstore: key was used with a different fingerprint")
	// ErrNotFound means that the key is absent or has expired.
	ErrNotFound = errors.New("idemstore: key not found")
	// ErrClaimDone means that the claim has ended already.
	ErrClaimDone = errors.New("idemstore: claim has already ended")
	// ErrInvalidKey means that a key or a step's name is empty or over [MaxKeySize].
	ErrInvalidKey = errors.New("idemstore: invalid key")
	// ErrResultDropped means that the work is recorded as done, but its result
	// was over the size limit or would not have replayed as it is. See [Codec].
	ErrResultDropped = errors.New("idemstore: result was not kept")
	// ErrNotRecorded means that the end of a claim or a step could not be
	// written. The key does not become free.
	ErrNotRecorded = errors.New("idemstore: outcome was not recorded")
	// ErrClaimLost means that the key is no longer this claim's: its owner was
	// taken for dead, and another caller has resumed or settled the key. Nothing
	// was written. It also matches [ErrNotRecorded].
	ErrClaimLost = fmt.Errorf("%w: the key has been taken from this claim", ErrNotRecorded)
	// ErrLocked means that the file, or the data of [Tx], stayed in other hands
	// for longer than the [Options] allow.
	ErrLocked = storeerr.ErrLocked
	// ErrCorrupt means that the file is damaged or is no store. See [Repair].
	ErrCorrupt = storeerr.ErrCorrupt
	// ErrClosed means that the store has been closed, or takes no new work
	// because of [Store.Shutdown].
	ErrClosed = storeerr.ErrClosed
	// ErrReadOnly means that the call would write, and [Options.ReadOnly] is set.
	ErrReadOnly = storeerr.ErrReadOnly
)

var errCompletedWithoutResult = fmt.Errorf("%w: %w", ErrCompleted, ErrResultDropped)

// MaxKeySize is the most bytes in a key, a step's name or a key of [Tx].
const MaxKeySize = 1024

// checkKey refuses a key that is empty or too long. what says which kind it is.
func checkKey(what, key string) error {
	if key == "" {
		return fmt.Errorf("%w: the %s is empty", ErrInvalidKey, what)
	}
	if len(key) > MaxKeySize {
		return fmt.Errorf("%w: the %s has %d bytes, and the limit is %d", ErrInvalidKey, what, len(key), MaxKeySize)
	}
	return nil
}
