package storage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	bolt "go.etcd.io/bbolt"

	"github.com/idemstore/idemstore/internal/boltfile"
	"github.com/idemstore/idemstore/internal/files"
	"github.com/idemstore/idemstore/internal/layout"
	"github.com/idemstore/idemstore/internal/storeerr"
	"github.com/idemstore/idemstore/internal/wal"
)

func (db *DB) compactPath() string { return db.path + ".compact-file" }

// Compact replaces the file by a copy of its current entries, with a new and empty
// log. No byte of anything that has been removed is in the copy. Reads go on
// meanwhile, and commits wait.
//
// Everything that can fail, but for the folder's sync, comes before the rename. So
// after a failure the store is as it was.
func (db *DB) Compact(ctx context.Context, validate Validator) error {
	if db.config.ReadOnly {
		return storeerr.ErrReadOnly
	}
	return db.exclusively(func() error {
		if err := db.prepareToCompact(ctx, validate); err != nil {
			return err
		}
		dir, err := files.OpenDir(db.path)
		if err != nil {
			return err
		}
		defer dir.Close()
		next, err := db.makeCopy(db.stopper(ctx))
		if err != nil {
			return err
		}
		if err := db.putInPlace(next); err != nil {
			return errors.Join(err, db.discard(next))
		}
		if err := dir.Sync(); err != nil {
			return errors.Join(db.refuseWrites(fmt.Errorf("idemstore: %w", err)), db.turnTo(next))
		}
		return db.turnTo(next)
	})
}

// prepareToCompact verifies the file, and moves its log into its trees.
func (db *DB) prepareToCompact(ctx context.Context, validate Validator) error {
	s := &db.state
	switch {
	case s.failure != nil:
		return s.failure
	case s.header.Format1 != nil:
		return ErrFormat1
	case !s.file.IsAt(db.path):
		return errReplaced
	}
	// A copy would lose what repair could still find in a damaged file.
	snapshot, err := db.takeSnapshot()
	if err != nil {
		return err
	}
	err = boltfile.RecoverCorruption(func() error { return db.verify(ctx, snapshot, validate) })
	_ = snapshot.tx.Rollback() // fails only on a closed transaction
	if err != nil || db.log.End.Position == s.header.Log.Start {
		return err
	}
	return db.checkpointAll(new(generation), 0)
}

// A compacted file is ready to take the store's place. It is locked from the start,
// so nobody can use it before its name is durable.
type compacted struct {
	file      *boltfile.File
	logHandle *os.File
	ring      wal.Ring
	header    layout.Header
	txID      int
}

func (db *DB) makeCopy(stop func() error) (*compacted, error) {
	temp := db.compactPath()
	if err := os.Remove(temp); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	f, err := boltfile.Create(temp)
	if err != nil {
		_ = os.Remove(temp)
		return nil, err
	}
	next := &compacted{file: f, header: db.state.header}
	next.header.Checkpoints++
	next.header.Compactions++
	next.header.Clock = db.clock.Mark()
	next.logHandle, err = openLogHandle(temp, f, false)
	if err == nil {
		err = next.fillFrom(db.state.file, stop)
	}
	if err != nil {
		return nil, errors.Join(err, db.discard(next))
	}
	return next, nil
}

func (db *DB) discard(next *compacted) (err error) {
	ours := next.file.IsAt(db.compactPath())
	if next.logHandle != nil {
		err = next.logHandle.Close()
	}
	err = errors.Join(err, next.file.Close())
	if ours {
		err = errors.Join(err, os.Remove(db.compactPath()))
	}
	return err
}

// putInPlace renames the copy, unless the folder has been given to another store.
func (db *DB) putInPlace(next *compacted) error {
	if !db.state.file.IsAt(db.path) || !next.file.IsAt(db.compactPath()) {
		return errReplaced
	}
	return os.Rename(db.compactPath(), db.path)
}

// turnTo makes the copy the DB's file, and closes the old one.
func (db *DB) turnTo(next *compacted) error {
	s := &db.state
	old := s.file
	db.readers.exclude(func() { s.file, s.txID, s.header = next.file, next.txID, next.header })
	db.written.Store(false)
	err := db.closeFile(old)
	db.log.use(next.logHandle)
	db.log.restart(next.ring, next.header.Log.Start)
	return err
}

// fillFrom copies old into c's file, and syncs that.
func (c *compacted) fillFrom(old *boltfile.File, stop func() error) error {
	like, err := old.OS.Stat()
	if err != nil {
		return err
	}
	f := c.file
	files.Inherit(f.OS.Name(), like, false)
	// Nothing counts before the last sync, and the file is to be no longer than its pages.
	f.Bolt.NoSync, f.Bolt.NoGrowSync = true, true
	defer func() { f.Bolt.NoSync, f.Bolt.NoGrowSync = false, false }()

	err = old.View(func(tx *bolt.Tx) error {
		from := &tableCopier{from: view{tx: tx}, tables: layout.TreeTables, stop: stop}
		for done := false; !done; {
			err := update(f, func(tx *bolt.Tx) (err error) {
				w := newTreeWriter(tx, c.header)
				done, err = from.copySome(w)
				if done {
					err = w.finishNewFile(f)
					c.header, c.txID = *w.header, tx.ID()
				}
				return err
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	if err := f.FillOut(); err != nil {
		return err
	}
	c.ring, err = findLog(f, &c.header)
	if err != nil {
		return err
	}
	if err := f.OS.Sync(); err != nil { // also its owner and mode
		return err
	}
	return stop()
}

// A tableCopier copies tables over as many transactions as it takes.
type tableCopier struct {
	from   view
	tables []layout.Table // that are left
	cursor *bolt.Cursor   // at the last entry copied from the first of them; nil before that
	stop   func() error
}

// copyBytes is about how much one transaction copies, and so holds in memory.
const copyBytes = 4 << 20

// copySome reports true if nothing is left.
func (c *tableCopier) copySome(w *treeWriter) (bool, error) {
	for size := 0; len(c.tables) > 0; {
		if err := c.stop(); err != nil || size >= copyBytes {
			return false, err
		}
		t := c.tables[0]
		var key, value []byte
		if c.cursor != nil {
			key, value = c.cursor.Next()
		} else {
			if err := w.createTables(t); err != nil {
				return false, err
			}
			c.cursor = c.from.bucket(t).Cursor()
			key, value = c.cursor.First()
		}
		if key == nil {
			c.tables, c.cursor = c.tables[1:], nil
			continue
		}
		stored := c.from.content(t, key, value)
		w.bucket(t).FillPercent = 1
		if err := w.put(t, key, stored); err != nil {
			return false, err
		}
		size += len(key) + len(stored)
	}
	return true, nil
}
