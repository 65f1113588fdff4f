package share

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/gofrs/flock"

	"github.com/idemstore/idemstore/internal/files"
)

// Processes get the file in three stages. They wait in a line for the turn lock.
// Whoever has that is next, which tells the process with the hold lock to let go,
// and keeps it from cutting back in. Whoever has the hold lock attaches the file.
//
// All this only orders the processes. bbolt's own lock keeps two writers apart.

const othersKeptIt = "other processes that share the file kept it"

// take waits for this process's turn and attaches the file.
func (t *turns) take(ctx context.Context, shareTimeout, lockTimeout time.Duration) error {
	wait := t.config.patience(ctx, shareTimeout)
	if err := t.becomeNext(wait); err != nil {
		return err
	}
	err := wait.poll(othersKeptIt, func() (bool, error) { return t.tryLock(t.locks.Hold) })
	err = errors.Join(err, t.locks.Turn.Unlock())
	if err == nil {
		err = t.config.patience(ctx, lockTimeout).poll("another process holds the file unshared", t.file.TryAttach)
	}
	if err != nil {
		_ = t.locks.Hold.Unlock()
	}
	return err
}

// A waiter sleeps pausePerPlace for each process before it, so that a long line
// costs little processor time.
const (
	pausePerPlace = 2 * time.Millisecond
	longestPause  = 100 * time.Millisecond
)

// becomeNext takes the turn lock.
func (t *turns) becomeNext(wait patience) (err error) {
	if !t.locks.HasLine() {
		if ok, err := t.tryLock(t.locks.Turn); ok || err != nil {
			return err
		}
	}
	place := new(files.Place) // a reader writes nothing, not even to the line
	if !t.config.ReadOnly && !wait.isSpent() {
		place = t.locks.JoinLine()
	}
	defer func() { place.Leave(err == nil) }()

	for idleAt := -1; ; {
		// If the line stands still though nobody is next, those ahead have gone.
		ahead := place.Ahead()
		idle := ahead > 0 && !t.locks.Wanted()
		if ahead == 0 || idle && ahead == idleAt || wait.isSpent() {
			if ok, err := t.tryLock(t.locks.Turn); ok || err != nil {
				return err
			}
		}
		idleAt = -1
		if idle {
			idleAt = ahead
		}
		pause := min(wait.shortPause()+time.Duration(ahead)*pausePerPlace, longestPause)
		if err := wait.pause(pause, othersKeptIt); err != nil {
			return err
		}
	}
}

// tryLock takes the turn lock or the hold lock, and makes their files if need be.
func (t *turns) tryLock(lock *flock.Flock) (bool, error) {
	ok, err := lock.TryLock()
	missing := errors.Is(err, fs.ErrNotExist)
	if t.config.ReadOnly && (missing || errors.Is(err, fs.ErrPermission)) {
		return true, nil // a reader creates nothing
	}
	if !missing {
		return ok, err
	}
	prepared, err := t.locks.TryPrepareIf(func() error {
		_, err := t.file.TryValidate() // leave nothing beside a file that is no store
		return err
	})
	if !prepared {
		return false, err
	}
	return lock.TryLock()
}
