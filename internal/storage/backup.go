package storage

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"

	bolt "go.etcd.io/bbolt"

	"github.com/idemstore/idemstore/internal/boltfile"
	"github.com/idemstore/idemstore/internal/files"
	"github.com/idemstore/idemstore/internal/layout"
	"github.com/idemstore/idemstore/internal/wal"
)

// Backup writes a copy of the store as it is now to a new file at path.
//
// bbolt's snapshot does not freeze the log, whose frames may be overwritten while
// they are copied. So they are read beforehand, and moved into the copy's trees.
func (db *DB) Backup(ctx context.Context, path string) error {
	return files.Create(path, func(temp string) error {
		var taken snapshot
		err := db.withSnapshot(func(s snapshot) error {
			taken = s
			return copyPages(temp, s.tx, db.stopper(ctx))
		})
		if err != nil {
			return err
		}
		return finishBackup(temp, taken)
	})
}

func copyPages(path string, tx *bolt.Tx, stop func() error) error {
	out, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	w := &stoppableWriter{out: out, stop: stop}
	_, err = tx.WriteTo(w)
	err = cmp.Or(w.err, err)
	if err == nil {
		err = out.Sync()
	}
	return errors.Join(err, out.Close())
}

// A stoppableWriter keeps its error, which bbolt may pass on only as text.
type stoppableWriter struct {
	out  io.Writer
	stop func() error
	err  error
}

func (s *stoppableWriter) Write(p []byte) (n int, _ error) {
	s.err = s.stop()
	if s.err == nil {
		n, s.err = s.out.Write(p)
	}
	return n, s.err
}

// finishBackup makes the copy at path a store of its own, with an empty log.
func finishBackup(path string, s snapshot) error {
	if s.header.Format1 != nil {
		return nil
	}
	f, err := boltfile.TryOpen(path, boltfile.ReadWrite)
	if f == nil {
		return cmp.Or(err, errReplaced)
	}
	header := s.header
	header.Lineage, header.Clock, header.Log.Start = layout.Random(), s.mark, s.logEnd
	// Without a fold, the index needs nothing but its journal. The second commit leaves
	// no meta page that leads to the frames.
	for _, generations := range [][]*generation{{s.unspent}, nil} {
		err = update(f, func(tx *bolt.Tx) error {
			w := newTreeWriter(tx, header)
			if err := w.writeGenerations(generations); err != nil {
				return err
			}
			if err := w.appendJournal(false); err != nil {
				return err
			}
			w.header.Checkpoints++
			w.header.LogIsNew = false
			header = *w.header
			return w.putHeader()
		})
		if err != nil {
			return errors.Join(err, f.Close())
		}
	}
	return errors.Join(emptyLog(f, &header), f.Close())
}

// emptyLog overwrites a log that holds nothing of use, and syncs.
func emptyLog(f *boltfile.File, header *layout.Header) error {
	ring, err := findLog(f, header)
	if err != nil {
		return err
	}
	blocks := make([]byte, ring.Blocks*wal.BlockSize)
	wal.Format(blocks, ring.Salt, header.Log.Start)
	if _, err := f.OS.WriteAt(blocks, ring.Offset); err != nil {
		return err
	}
	return f.OS.Sync()
}
