// Package files handles what surrounds a store's file: durable creation, and
// the lock files by which processes take turns and prove that they are alive.
package files

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
)

// Resolve returns the absolute path, free of symlinks, that every process
// knows the file by. The file and its folders need not exist yet.
func Resolve(path string) (string, error) {
	if path == "" {
		return "", errors.New("the path is empty")
	} else if os.IsPathSeparator(path[len(path)-1]) {
		return "", errors.New("the path names a directory, not a file")
	}
	return resolve(path)
}

// resolve never cleans a path before following it, since "link/.." is not ".".
func resolve(path string) (string, error) {
	found, err := filepath.EvalSymlinks(path)
	if err == nil && filepath.IsAbs(found) {
		return found, nil
	} else if err == nil {
		wd, err := os.Getwd()
		if err == nil {
			wd, err = filepath.EvalSymlinks(wd)
		}
		return filepath.Join(wd, found), err
	}
	path = strings.TrimRightFunc(path, func(r rune) bool { return r == '/' || r == filepath.Separator })
	dir, name := filepath.Split(path)
	if !errors.Is(err, fs.ErrNotExist) || name == "" || path == "." {
		return "", err
	}
	dir, err = resolve(cmp.Or(dir, "."))
	if err != nil {
		return "", err
	}
	target, err := os.Readlink(path)
	if err != nil {
		return filepath.Join(dir, name), nil // not a link
	} else if !filepath.IsAbs(target) {
		target = dir + string(filepath.Separator) + target
	}
	return resolve(target)
}

// A Dir is the open folder around a file.
type Dir struct{ handle *os.File } // nil where it cannot be synced

// OpenDir opens the folder that holds path. It is a step apart from the sync, so
// that a caller can find out beforehand that no descriptor is to be had.
func OpenDir(path string) (Dir, error) {
	if runtime.GOOS == "windows" {
		return Dir{}, nil // folders cannot be synced there
	}
	handle, err := os.Open(filepath.Dir(path))
	if errors.Is(err, fs.ErrPermission) {
		return Dir{}, nil // we may pass through this folder but not list it
	}
	return Dir{handle}, err
}

// Sync makes the folder's entries durable.
func (d Dir) Sync() error {
	if d.handle == nil {
		return nil
	}
	return Sync(d.handle)
}

// Close closes the folder.
func (d Dir) Close() {
	if d.handle != nil {
		_ = d.handle.Close() // nothing was written through it
	}
}

// SyncDir makes the entries of the folder that holds path durable.
func SyncDir(path string) error {
	dir, err := OpenDir(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

// OutOfDescriptors reports whether err says that no more files can be opened for now.
func OutOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

// SyncParents makes durable every folder on the way to path.
func SyncParents(path string) error {
	for ; path != filepath.Dir(path); path = filepath.Dir(path) {
		if err := SyncDir(path); err != nil {
			return err
		}
	}
	return nil
}

// Inherit gives path the permissions of like and, as far as this process may,
// its owner. Without it a command run by root would lock a service out of its
// own store.
func Inherit(path string, like fs.FileInfo, isDir bool) {
	perm := like.Mode().Perm()
	if isDir {
		perm |= 0o700 | perm&0o044>>2
	}
	// Some file systems have neither owners nor modes.
	_ = chown(path, like)
	_ = os.Chmod(path, perm)
}

// publishLockSuffix names the lock of whoever is making a file, or its lock folder.
const publishLockSuffix = ".new-lock"

// Publish makes a file appear at path whole or not at all. fill writes it
// under the temporary name it is given, and syncs it. The file is not published
// if vacant, which is called under a lock that all publishers take, returns an
// error. Publish reports false if another process holds that lock.
func Publish(path string, vacant func() error, fill func(temp string) error) (bool, error) {
	lock, err := tryDisposable(path + publishLockSuffix)
	if lock == nil {
		return false, err
	}
	defer lock.discard()
	if err := vacant(); err != nil {
		return true, err
	}
	temp := path + ".new-file"
	if err := os.Remove(temp); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return true, err
	}
	err = fill(temp)
	if err == nil {
		err = vacant() // filling may have taken long
	}
	if err == nil {
		err = os.Rename(temp, path)
	}
	if err != nil {
		_ = os.Remove(temp)
		return true, err
	}
	return true, SyncParents(path)
}

// Create is Publish for a path that must not exist.
func Create(path string, fill func(temp string) error) error {
	path, err := Resolve(path)
	if err != nil {
		return err
	}
	ok, err := Publish(path, func() error {
		_, err := os.Lstat(path)
		if err == nil {
			return &fs.PathError{Op: "create", Path: path, Err: fs.ErrExist}
		} else if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	}, fill)
	if !ok && err == nil {
		return fmt.Errorf("another process is creating %s", path)
	} else if errors.Is(err, fs.ErrNotExist) && !ok {
		return fmt.Errorf("folder %s: %w", filepath.Dir(path), fs.ErrNotExist)
	}
	return err
}
