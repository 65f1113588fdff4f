package files

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"
)

// A disposable lock is one whose file is removed with it.
type disposable struct{ *flock.Flock }

// tryDisposable returns nil if the lock is held.
func tryDisposable(path string) (*disposable, error) {
	lock := flock.New(path)
	if ok, err := lock.TryLock(); !ok {
		return nil, err
	}
	// The last holder may have removed the file after we opened it.
	held, err := lock.Stat()
	if named, missing := os.Stat(path); err != nil || missing != nil || !os.SameFile(held, named) {
		return nil, errors.Join(err, lock.Unlock())
	}
	return &disposable{lock}, nil
}

func (l *disposable) discard() {
	err := os.Remove(l.Path())
	_ = l.Unlock()
	if err != nil {
		_ = os.Remove(l.Path()) // Windows removes only closed files
	}
}

// Locks is the folder of lock files beside a shared store.
type Locks struct {
	store, dir string
	// Hold is held by the sharer that has the store's file open. Turn is held
	// by the one that is next, so a sharer that lets go cannot cut back in.
	Turn, Hold *flock.Flock
}

const ownerPrefix = "owner-"

// LocksOf returns the lock folder of the store at path, which may not exist.
func LocksOf(path string) *Locks {
	dir := path + ".locks"
	return &Locks{store: path, dir: dir, Turn: existing(dir, "turn"), Hold: existing(dir, "hold")}
}

func existing(dir, name string) *flock.Flock {
	return flock.New(filepath.Join(dir, name), flock.SetFlag(os.O_RDONLY))
}

// Prepare creates the folder and the turn-taking files where they are missing.
func (l *Locks) Prepare() error {
	like, err := os.Stat(l.store)
	if err != nil {
		return err
	}
	if err := os.Mkdir(l.dir, 0o700); err == nil {
		Inherit(l.dir, like, true)
	} else if !errors.Is(err, fs.ErrExist) {
		return err
	}
	for _, lock := range []*flock.Flock{l.Turn, l.Hold} {
		f, err := os.OpenFile(lock.Path(), os.O_RDONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err == nil {
			Inherit(lock.Path(), like, false)
			err = f.Close()
		}
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

// TryPrepareIf is Prepare, unless check returns an error. It reports false, with no
// error, if another process is at it.
//
// check may lock the store's file. So it runs only while the turn-taking files are
// missing, and under a lock that keeps others from making them: a sharer that had the
// hold lock would take check's lock for the sign of a process that holds the file unshared.
func (l *Locks) TryPrepareIf(check func() error) (bool, error) {
	lock, err := tryDisposable(l.store + publishLockSuffix)
	if lock == nil && err == nil {
		return false, nil
	}
	// A lock that can't be opened, as in a folder that is not ours, must not keep us from the store.
	if lock != nil {
		defer lock.discard()
	}
	if _, err := os.Stat(l.Hold.Path()); err != nil {
		if err := check(); err != nil {
			return false, err
		}
	}
	err = l.Prepare()
	return err == nil, err
}

// Wanted reports whether another process is waiting for the store's file.
func (l *Locks) Wanted() bool {
	held, _ := isHeld(existing(l.dir, "turn"))
	return held
}

// isHeld probes with a read lock, so that two probes never see each other.
func isHeld(lock *flock.Flock) (bool, error) {
	free, err := lock.TryRLock()
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return !free, lock.Unlock()
}

func ownerName(id uint64) string { return fmt.Sprintf("%s%016x", ownerPrefix, id) }

// Own proves that the owner id is alive, until release is called or the
// process ends. It first removes the files of dead owners. The caller must hold
// the store's file for writing, or its own file could be taken for one of them.
func (l *Locks) Own(id uint64) (release func(), err error) {
	like, err := os.Stat(l.store)
	if err != nil {
		return nil, err
	}
	if err := l.Prepare(); err != nil { // somebody may have removed the folder
		return nil, err
	}
	l.prune()
	path := filepath.Join(l.dir, ownerName(id))
	lock, err := tryDisposable(path)
	if lock == nil {
		return nil, errors.Join(fmt.Errorf("cannot lock %s", path), err)
	}
	Inherit(path, like, false)
	return lock.discard, nil
}

// HasOwner reports whether the file of the owner id is known to be in place.
func (l *Locks) HasOwner(id uint64) bool {
	_, err := os.Lstat(filepath.Join(l.dir, ownerName(id)))
	return err == nil
}

func endedName(id, claim uint64) string { return fmt.Sprintf("%s.ended-%d", ownerName(id), claim) }

// Disown tells other processes that one claim of a live owner is over. An empty
// file can usually be made even on a full disk.
func (l *Locks) Disown(id, claim uint64) error {
	return os.WriteFile(filepath.Join(l.dir, endedName(id, claim)), nil, 0o600)
}

// Alive reports whether the owner id holds its lock and has not disowned claim.
func (l *Locks) Alive(id, claim uint64) (bool, error) {
	if _, err := os.Lstat(filepath.Join(l.dir, endedName(id, claim))); err == nil {
		return false, nil
	}
	return isHeld(existing(l.dir, ownerName(id)))
}

// AnyAlive reports whether any owner holds its lock.
func (l *Locks) AnyAlive() (bool, error) {
	names, err := l.ownersFiles()
	for _, name := range names {
		if held, err := l.ownerLives(name); held || err != nil {
			return held, err
		}
	}
	return false, err
}

// prune removes the files of dead owners. One that stays does no harm, so
// errors are dropped.
func (l *Locks) prune() {
	names, _ := l.ownersFiles()
	for _, name := range names {
		if held, err := l.ownerLives(name); !held && err == nil {
			_ = os.Remove(filepath.Join(l.dir, name))
		}
	}
}

func (l *Locks) ownerLives(file string) (bool, error) {
	owner, _, _ := strings.Cut(file, ".")
	return isHeld(existing(l.dir, owner))
}

func (l *Locks) ownersFiles() (names []string, err error) {
	entries, err := os.ReadDir(l.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), ownerPrefix) {
			names = append(names, entry.Name())
		}
	}
	return names, err
}
