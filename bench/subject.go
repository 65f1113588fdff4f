package main

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"
)

// A subject is a store under measurement.
type subject struct {
	store    // nil while it is shut
	kind     kind
	dir      string
	used     atomic.Int64 // keys numbered below this are taken
	cachedAt time.Time
}

func (s *subject) newKey() int { return int(s.used.Add(1)) - 1 }

// shut closes the store, if it is open, and keeps its files.
func (s *subject) shut() error {
	open := s.store
	if open == nil {
		return nil
	}
	s.store = nil
	return open.close()
}

// reopen opens a store that is shut.
func (s *subject) reopen() error {
	open, err := s.kind.open(s.dir)
	if err == nil {
		s.store = open
	}
	return err
}

// chill shuts the store, which frees its own caches and maps, and drops its files
// from the page cache.
func (s *subject) chill() error {
	if err := s.shut(); err != nil {
		return err
	}
	s.cachedAt = time.Time{}
	return s.eachFile(evict)
}

func (s *subject) reopenCold() error {
	if err := s.chill(); err != nil {
		return err
	}
	return s.reopen()
}

// recache reads the store's files, unless it has lately. Some machines page out a
// file that has lain idle for a minute, and a turn would then measure reading it back.
func (s *subject) recache() error {
	if time.Since(s.cachedAt) < 20*time.Second {
		return nil
	}
	s.cachedAt = time.Now()
	return s.eachFile(func(f *os.File) error { return errors.Join(noReadAhead(f), readThrough(f)) })
}

func readThrough(f *os.File) (err error) {
	for buf := make([]byte, 1<<20); err == nil; {
		_, err = f.Read(buf)
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// size returns the length of all the store's files.
func (s *subject) size() (size int64, err error) {
	err = s.eachFile(func(f *os.File) error {
		info, err := f.Stat()
		if err == nil {
			size += info.Size()
		}
		return err
	})
	return size, err
}

func (s *subject) eachFile(visit func(*os.File) error) error {
	return filepath.WalkDir(s.dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		f, err := os.Open(path)
		if errors.Is(err, fs.ErrNotExist) {
			return nil // the store has just removed it
		} else if err != nil {
			return err
		}
		defer f.Close()
		return visit(f)
	})
}

// countCheckpoints is 0 for a store that makes none.
func (s *subject) countCheckpoints() (int, error) {
	if c, ok := s.store.(checkpointer); ok {
		return c.checkpoints()
	}
	return 0, nil
}
