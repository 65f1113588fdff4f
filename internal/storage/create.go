package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	bolt "go.etcd.io/bbolt"

	"github.com/idemstore/idemstore/internal/boltfile"
	"github.com/idemstore/idemstore/internal/files"
	"github.com/idemstore/idemstore/internal/layout"
	"github.com/idemstore/idemstore/internal/storeerr"
)

var errExists = errors.New("the store exists")

// TryCreate makes a new store, unless the path holds something already. It reports
// false if another process is doing the same.
func (db *DB) TryCreate() (bool, error) {
	err := db.requireVacant()
	if err == nil {
		err = os.MkdirAll(filepath.Dir(db.path), 0o700)
	}
	done := true
	if err == nil {
		done, err = files.Publish(db.path, db.requireVacant, func(temp string) error {
			if err := Initialize(temp, layout.NewHeader(db.clock.Mark())); err != nil {
				return err
			}
			if empty, err := os.Stat(db.path); err == nil {
				files.Inherit(temp, empty, false)
			}
			return nil
		})
	}
	if errors.Is(err, errExists) {
		return true, nil
	}
	return done, err
}

func (db *DB) requireVacant() error {
	empty, err := boltfile.IsEmpty(db.path)
	switch {
	case empty, errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	}
	return errExists
}

// Initialize writes and syncs an empty store at a path where there is no file.
func Initialize(path string, header layout.Header) error {
	f, err := boltfile.Create(path)
	if err != nil {
		return err
	}
	err = update(f, func(tx *bolt.Tx) error {
		w := newTreeWriter(tx, header)
		if err := w.createTables(layout.TreeTables...); err != nil {
			return err
		}
		key, shard := layout.EncodeShard(0, layout.Max48, header.Fold.LapOf(0), nil)
		if err := w.put(layout.IndexTable, key, shard); err != nil {
			return err
		}
		if err := w.putLink(layout.Link{Key: []byte(layout.DataEnd)}); err != nil {
			return err
		}
		return w.finishNewFile(f)
	})
	if err != nil {
		err = fmt.Errorf("create: %w", err)
	}
	return errors.Join(err, f.Close())
}

// finishNewFile adds what makes a file with its tables a store: an empty log, the
// format and the header.
func (w *treeWriter) finishNewFile(f *boltfile.File) error {
	if err := w.createTables(layout.MetaTable); err != nil {
		return err
	}
	if err := w.replaceLog(f, minLogBlocks); err != nil {
		return err
	}
	w.header.LogIsNew = false // there is no earlier header to fall back to
	if err := w.putFormat(); err != nil {
		return err
	}
	return w.putHeader()
}

// update runs fn in a transaction on a file that nobody else is using, and commits.
func update(f *boltfile.File, fn func(*bolt.Tx) error) error {
	return boltfile.RecoverCorruption(func() error {
		tx, err := f.Bolt.Begin(true)
		if err != nil {
			return err
		}
		defer tx.Rollback()
		if err := fn(tx); err != nil {
			return err
		}
		return f.Commit(tx)
	})
}

func readHeader(tx *bolt.Tx) (layout.Header, error) {
	meta := tx.Bucket(layout.MetaTable.Name())
	if meta == nil {
		return layout.Header{}, storeerr.Foreign("it is a bbolt database of another program")
	}
	if err := layout.CheckFormat(meta.Get([]byte(layout.FormatKey))); err != nil {
		return layout.Header{}, err
	}
	return layout.ParseHeader(meta.Get([]byte(layout.HeaderKey)))
}
