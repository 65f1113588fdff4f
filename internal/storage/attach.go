package storage

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"

	bolt "go.etcd.io/bbolt"

	"github.com/idemstore/idemstore/internal/boltfile"
	"github.com/idemstore/idemstore/internal/files"
	"github.com/idemstore/idemstore/internal/layout"
	"github.com/idemstore/idemstore/internal/storeerr"
	"github.com/idemstore/idemstore/internal/wal"
)

var errReplaced = errors.New("idemstore: the file was replaced by another store or an older copy; open it again")

// TryValidate checks that the file is a store, without changing it. It reports
// false, with no error, if the file is locked.
func (db *DB) TryValidate() (bool, error) {
	f, err := boltfile.TryOpen(db.path, boltfile.ReadOnly)
	if f == nil {
		return false, err
	}
	err = f.View(func(tx *bolt.Tx) error {
		header, err := readHeader(tx)
		if err != nil {
			return err
		}
		ring, err := locateLog(f, tx, &header)
		if err != nil {
			return err
		}
		return f.ValidateFreelist(tx, ring.Offset, int64(ring.Blocks)*wal.BlockSize)
	})
	err = errors.Join(err, f.Close())
	return err == nil, err
}

// TryAttach locks the file and catches up with what it holds. It reports false,
// with no error, if another process has it.
func (db *DB) TryAttach() (bool, error) {
	db.commitLock.Lock()
	defer db.commitLock.Unlock()
	db.treeLock.Lock()
	defer db.treeLock.Unlock()
	f, err := db.tryLockFile()
	if f == nil {
		return false, err
	}
	if err := f.View(func(tx *bolt.Tx) error { return db.load(f, tx) }); err != nil {
		db.replaced = db.replaced || errors.Is(err, errReplaced)
		return false, errors.Join(err, db.closeFile(f))
	}
	return true, nil
}

// tryLockFile returns nil if the file is locked.
func (db *DB) tryLockFile() (*boltfile.File, error) {
	if f := db.suspended; f != nil {
		locked, err := f.TryLock()
		if err == nil && !locked && f.IsAt(db.path) {
			return nil, nil
		}
		db.suspended = nil
		// bbolt keeps the freelist in memory, so it must not have missed a commit.
		if locked && f.IsAt(db.path) && db.hasNoNewCheckpoint(f) {
			return f, nil
		}
		if err := db.closeFile(f); err != nil {
			return nil, err
		}
	}
	if db.config.ReadOnly {
		return boltfile.TryOpen(db.path, boltfile.ReadOnly)
	}
	if db.state.active == nil {
		// bbolt may write to a file as it opens it for writing.
		if valid, err := db.TryValidate(); !valid {
			return nil, err
		}
	}
	return boltfile.TryOpen(db.path, boltfile.ReadWrite)
}

func (db *DB) hasNoNewCheckpoint(f *boltfile.File) bool {
	id, err := f.TxID()
	return err == nil && id == db.state.txID
}

// load publishes the state of a file that has just been locked.
//
// Whoever wrote last may have been killed between a write and its sync. So nothing
// new is published before it has been synced here, unless a seal vouches for it.
func (db *DB) load(f *boltfile.File, tx *bolt.Tx) error {
	header, err := readHeader(tx)
	if err != nil {
		return err
	}
	if f.IsOverwritten(tx.Bucket(layout.MetaTable.Name())) {
		return storeerr.Corruptf("its newest meta page is bad, and the other leads to a checkpoint that never finished")
	}
	s := &db.state
	first := s.active == nil
	if !first && db.isReplacedBy(&header) {
		return errReplaced
	}
	checkpointed := first || header.Totals != s.header.Totals
	frames, err := db.readNewFrames(f, tx, &header, checkpointed)
	if err != nil {
		return err
	}
	if checkpointed || frames.unsealed() {
		if err := db.syncFound(f, &header, frames); err != nil {
			return err
		}
	}
	if first {
		db.hasher = layout.Hasher{Seed: header.Seed, Mask: cmp.Or(db.config.HashMask, layout.Max48)}
	}
	db.readers.exclude(func() {
		// Nobody reads a detached file, so a failure halfway shows nothing.
		err = boltfile.RecoverCorruption(func() error { return db.catchUp(tx, &header, checkpointed, frames) })
		if err != nil {
			s.header.Trace++ // so that the next try starts afresh
			s.journal = changeSet{}
			return
		}
		s.file, s.txID, s.header = f, tx.ID(), header
	})
	if err != nil {
		return err
	}
	db.adoptFrames(frames)
	if first && !db.config.ReadOnly {
		_ = os.Remove(db.compactPath()) // left by a compaction that was killed
	}
	return nil
}

func (db *DB) isReplacedBy(next *layout.Header) bool {
	seen := &db.state.header
	return db.replaced || next.Seed != seen.Seed || next.Lineage != seen.Lineage || next.Checkpoints < seen.Checkpoints
}

// syncFound makes durable what has been found in a file.
func (db *DB) syncFound(f *boltfile.File, header *layout.Header, frames newFrames) error {
	err := files.Sync(db.log.handle)
	if err != nil {
		f.RedirtyMeta()
		frames.redirty()
	} else if db.state.active == nil || header.Compactions != db.state.header.Compactions {
		err = db.syncName(header)
	}
	if err == nil || files.OutOfDescriptors(err) {
		return err
	}
	return db.refuseWrites(fmt.Errorf("idemstore: %w", err))
}

// syncName makes the file's name durable, in case whoever gave it was killed
// before doing so.
func (db *DB) syncName(header *layout.Header) error {
	if header.Checkpoints == 0 {
		return files.SyncParents(db.path)
	}
	return files.SyncDir(db.path)
}

// catchUp brings the journal, the generations and the clock up to date.
func (db *DB) catchUp(tx *bolt.Tx, header *layout.Header, checkpointed bool, frames newFrames) error {
	s := &db.state
	maxAge := db.clock.Mono() - db.detachedAt
	if s.active == nil {
		maxAge = math.MaxInt64
	}
	if checkpointed {
		trees := &view{tx: tx, header: header}
		journal, err := trees.updateJournal(s.journal, &s.header)
		if err != nil {
			return err
		}
		s.journal, s.frozen, s.active = journal, nil, trees.firstGeneration()
	}
	mark, err := s.active.replay(frames.payloads, header.Clock)
	if err == nil && (checkpointed || len(frames.payloads) > 0) {
		horizon := header.Horizon
		for _, g := range s.unspent() {
			horizon = max(horizon, g.horizon)
		}
		db.clock.Adopt(mark, maxAge, horizon)
	}
	return err
}

// Suspend lets other processes have the file, once a checkpoint under way has
// finished. Where it can, it keeps the file open, which makes the next attach cheap.
func (db *DB) Suspend() error {
	db.commitLock.Lock()
	defer db.commitLock.Unlock()
	f, failed := db.unpublishFile()
	if f == nil {
		return nil
	}
	// A descriptor that stayed open would be told of another process's failed sync.
	if failed || db.log.close() != nil || f.Unlock() != nil {
		return db.closeFile(f)
	}
	db.suspended = f
	return nil
}

// Detach closes the file, once a checkpoint under way has finished.
func (db *DB) Detach() error {
	db.commitLock.Lock()
	defer db.commitLock.Unlock()
	f, _ := db.unpublishFile()
	f = cmp.Or(f, db.suspended)
	db.suspended = nil
	return db.closeFile(f)
}

// unpublishFile takes the file from the readers, and reports whether writing it has failed.
func (db *DB) unpublishFile() (f *boltfile.File, failed bool) {
	db.treeLock.Lock()
	defer db.treeLock.Unlock()
	f = db.state.file
	if f != nil {
		db.detachedAt = db.clock.Mono()
		db.readers.exclude(func() { db.state.file = nil })
	}
	return f, db.state.failure != nil
}

// closeFile closes f, which may be nil, and the log's descriptor.
func (db *DB) closeFile(f *boltfile.File) error {
	err := db.log.close()
	if f == nil {
		return err
	}
	return errors.Join(err, f.Close())
}
