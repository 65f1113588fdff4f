package process

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// A mark is what every process of one run inherits, in two forms that fail in different ways:
//
//   - A locked file, named HASH.TAG after the key. The lock is seen from every container that shares
//     the folder, but a process can close the descriptor.
//   - The tag, a random number, as the soft RLIMIT_LOCKS. Linux has not enforced that limit since
//     2.4.25, so programs leave it alone. It outlasts closed descriptors, a cleared environment, a
//     new session and a change of user, and shows in /proc.
//
// Neither needs a process of ours to stay alive. A name is never used twice, so whoever finds a
// mark with no processes may remove it. Versions that share a store must agree on all of this.
type mark struct {
	file *os.File
	tag  uint64
}

// Tags lie in [minTag, 2*minTag), which a 32-bit kernel can hold too.
const minTag = 1 << 30

// firstFreeDescriptor keeps the lock clear of the descriptors that shell scripts use by number.
const firstFreeDescriptor = 100

func markPrefix(key string) string {
	sum := sha256.Sum256([]byte(key))
	return hex.EncodeToString(sum[:16]) + "."
}

func (t Tracker) dir() string { return t.Store + ".jobs" }

// shareLikeStore opens f to exactly those who may use the store, so that a run by root doesn't lock its owner
// out. Some file systems have neither owners nor modes.
func shareLikeStore(f *os.File, store fs.FileInfo, perm fs.FileMode) {
	owner := store.Sys().(*syscall.Stat_t)
	if f.Chown(int(owner.Uid), int(owner.Gid)) != nil {
		_ = f.Chown(-1, int(owner.Gid))
	}
	_ = f.Chmod(perm)
}

func (t Tracker) makeDir(store fs.FileInfo) error {
	if err := os.Mkdir(t.dir(), 0o700); errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	dir, err := os.OpenFile(t.dir(), os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	perm := store.Mode().Perm()
	shareLikeStore(dir, store, perm|0o700|perm&0o044>>2) // Whoever may read may search.
	return dir.Close()
}

func (t Tracker) newMark(key string) (*mark, error) {
	store, err := os.Stat(t.Store)
	if err == nil {
		err = t.makeDir(store)
	}
	if err != nil {
		return nil, fmt.Errorf("marking the command's processes: %w", err)
	}
	for {
		tag := minTag + rand.Uint64N(minTag)
		path := filepath.Join(t.dir(), markPrefix(key)+strconv.FormatUint(tag, 10))
		file, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return nil, fmt.Errorf("marking the command's processes: %w", err)
		}
		shareLikeStore(file, store, store.Mode().Perm())
		m := &mark{file, tag}
		if err := unix.Flock(int(file.Fd()), unix.LOCK_EX); err != nil {
			m.remove()
			return nil, fmt.Errorf("locking %s: %w", path, err)
		}
		// Until it was locked, it looked like a dead mark and may have been removed as one.
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
			return m, nil
		}
		_ = file.Close()
	}
}

// remove forgets the run, whatever is left of it.
func (m *mark) remove() {
	_ = os.Remove(m.file.Name()) // At worst, a daemon holds up the next run and is named as the cause.
	_ = m.file.Close()
}

// keepWhileAlive keeps the mark for as long as the run has processes.
func (m *mark) keepWhileAlive() {
	_ = m.file.Close()
	_ = checkMark(m.file.Name())
}

// processes returns the live processes that carry the mark.
func (m *mark) processes() []int {
	if !ownProc() {
		return nil
	}
	pids, _ := tagged(m.tag) // Without them, a signal reaches only the command itself.
	return pids
}

// Check returns an [*AliveError] if a run of key that has not finished still has processes.
func (t Tracker) Check(key string) error { return t.examineMarks(key, checkMark) }

// Peek is Check, except that it removes nothing.
func (t Tracker) Peek(key string) error { return t.examineMarks(key, peekAtMark) }

func (t Tracker) examineMarks(key string, examine func(path string) error) error {
	names, err := t.marks(markPrefix(key))
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := examine(filepath.Join(t.dir(), name)); err != nil {
			return err
		}
	}
	return nil
}

// IsInside reports whether this process is part of a run of key that has not finished.
//
// A run of another key in between replaces the tag, and a program in between may close the
// descriptor. So either mark counts, and so does the tag of an ancestor.
func (t Tracker) IsInside(key string) (bool, error) {
	names, err := t.marks(markPrefix(key))
	if err != nil {
		return false, err
	}
	var own unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_LOCKS, &own) // Zero is no tag.
	tags := []string{strconv.FormatUint(own.Cur, 10)}
	for pid := range ancestors() {
		tags = append(tags, lockLimit(pid))
	}
	return slices.ContainsFunc(names, func(name string) bool {
		_, tag, _ := strings.Cut(name, ".")
		return slices.Contains(tags, tag) || hasOpen(filepath.Join(t.dir(), name))
	}), nil
}

// hasOpen reports whether this process has a descriptor for the file at path.
func hasOpen(path string) bool {
	file, err := os.Stat(path)
	if err != nil {
		return false
	}
	descriptors, _ := readNames("/proc/self/fd")
	return slices.ContainsFunc(descriptors, func(fd string) bool {
		open, err := os.Stat("/proc/self/fd/" + fd)
		return err == nil && os.SameFile(open, file)
	})
}

// Sweep removes what is kept about runs whose processes have all ended.
func (t Tracker) Sweep() error {
	names, err := t.marks("")
	for _, name := range names {
		_ = checkMark(filepath.Join(t.dir(), name)) // A mark that is alive, or may be, stays.
	}
	return err
}

// marks returns the names of the marks that start with prefix.
func (t Tracker) marks(prefix string) ([]string, error) {
	names, err := readNames(t.dir())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("looking for earlier runs: %w", err)
	}
	return slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, prefix) }), nil
}

// checkMark returns an [*AliveError] if the mark at path has processes, and otherwise removes it.
func checkMark(path string) error {
	return examineMark(path, func() { _ = os.Remove(path) }) // A dead mark that stays is found dead again.
}

func peekAtMark(path string) error { return examineMark(path, func() {}) }

// examineMark returns an [*AliveError] if the mark at path has processes. Otherwise it calls ifDead,
// while nobody can lock the mark.
func examineMark(path string, ifDead func()) error {
	_, suffix, _ := strings.Cut(filepath.Base(path), ".")
	tag, err := strconv.ParseUint(suffix, 10, 64)
	if err != nil {
		return nil // Not a mark.
	}
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("looking for earlier runs: %w", err)
	}
	defer file.Close()

	lockErr := unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB)
	pids, err := tagged(tag)
	if len(pids) > 0 || errors.Is(lockErr, unix.EWOULDBLOCK) {
		return &AliveError{pids}
	}
	if err := errors.Join(lockErr, err); err != nil {
		return fmt.Errorf("looking for earlier runs: %w", err)
	}
	ifDead()
	return nil
}

// wear puts the mark on this process, for a child to inherit, until takeOff is called.
func (m *mark) wear() (takeOff func(), err error) {
	// Not ExtraFiles, which would replace a descriptor 3 that the user means the command to have.
	fd, err := unix.FcntlInt(m.file.Fd(), unix.F_DUPFD, firstFreeDescriptor)
	if err != nil {
		fd, err = unix.Dup(int(m.file.Fd()))
	}
	if err != nil {
		return nil, err
	}

	// Under a hard limit below the tag, the lock is the only mark.
	var old unix.Rlimit
	limitErr := unix.Getrlimit(unix.RLIMIT_LOCKS, &old)
	if limitErr == nil {
		limitErr = unix.Setrlimit(unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: m.tag, Max: old.Max})
	}
	return func() {
		if limitErr == nil {
			_ = unix.Setrlimit(unix.RLIMIT_LOCKS, &old) // A soft limit can always go back.
		}
		_ = unix.Close(fd)
	}, nil
}
