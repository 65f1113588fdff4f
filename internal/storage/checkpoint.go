package storage

import (
	"errors"
	"fmt"

	"github.com/idemstore/idemstore/internal/boltfile"
	"github.com/idemstore/idemstore/internal/storeerr"
)

// A checkpoint writes generations into the trees, in one bbolt commit that also
// says how much of the log is spent. The invariants:
//
//   - Its holder has treeLock from start to end.
//   - The generations stay in the state until that commit is durable, and only then
//     may their frames be overwritten.
//   - One that fails before bbolt's first sync changes nothing, and can be repeated.
//     After a failed sync, or on damage, nothing more is written.
type checkpoint struct {
	generations []*generation // oldest first
	logStart    uint64        // the position after their last frame
	logBlocks   uint64        // if not zero, the log is replaced by one of this size
	// retire takes the generations out of the state, at the moment the trees show them.
	retire func(*state)
}

// startCheckpoint freezes the active generation, and writes it in the background.
// The caller holds commitLock, and there is no frozen generation.
func (db *DB) startCheckpoint() {
	if !db.treeLock.TryLock() {
		return // the next commit tries again
	}
	if db.largerLog() != 0 {
		db.pace.wantsGrowth = true
		db.treeLock.Unlock()
		return
	}
	s := &db.state
	frozen, next := s.active, newGeneration(stretchAfter(s.active.nextSeq))
	next.index.resize(frozen.index.count)
	db.readers.exclude(func() { s.frozen, s.active = frozen, next })
	c := checkpoint{
		generations: []*generation{frozen},
		logStart:    db.log.End.Position,
		retire:      func(s *state) { s.frozen = nil },
	}
	go func() {
		defer db.treeLock.Unlock()
		// After a failure the log fills up, and the commit that finds it full tries again.
		if err := db.runCheckpoint(c); err != nil {
			db.config.Logger.Error("idemstore: a checkpoint failed", "path", db.path, "error", err)
		}
	}()
}

// growthPause is how many commits pass before a failed growth is tried again.
const growthPause = 1000

// checkpointAndGrow is checkpointAll, with a larger log if one is called for and
// there is room for it.
func (db *DB) checkpointAndGrow(unlogged *generation) error {
	db.pace.wantsGrowth = false
	if blocks := db.largerLog(); blocks != 0 {
		if err := db.checkpointAll(unlogged, blocks); err == nil {
			return nil
		}
		db.pace.growAfter = db.commits.Load() + growthPause
	}
	return db.checkpointAll(unlogged, 0)
}

// checkpointAll writes the whole log into the trees, and with it edits that are not
// in the log. If logBlocks is not zero, it replaces the log. The caller holds both
// of the DB's locks.
func (db *DB) checkpointAll(unlogged *generation, logBlocks uint64) error {
	s := &db.state
	if s.failure != nil {
		return s.failure
	}
	unlogged.sortPairKeys()
	err := db.runCheckpoint(checkpoint{
		generations: append(s.unspent(), unlogged),
		logStart:    db.log.End.Position + 1, // see wal.Writer.Skip
		logBlocks:   logBlocks,
		retire:      func(s *state) { s.frozen, s.active = nil, newGeneration(s.header.NextSeq) },
	})
	if err != nil {
		return err
	}
	if db.log.exists() {
		db.log.Skip() // also in a log that is replaced: the older meta page still leads to it
	}
	if logBlocks == 0 {
		return nil
	}
	ring, err := findLog(s.file, &s.header)
	if err != nil {
		_ = db.refuseWrites(err) // this commit is durable all the same
		return nil
	}
	db.log.restart(ring, s.header.Log.Start)
	return nil
}

var errFoldFailed = errors.New("the index cannot be folded")

func (db *DB) runCheckpoint(c checkpoint) error {
	err := db.tryCheckpoint(c)
	if errors.Is(err, errFoldFailed) {
		// The journal can carry the index alone, at a growing cost in memory.
		db.foldBroken = true
		db.config.Logger.Error("idemstore: upkeep has stopped; the file needs repair", "path", db.path, "error", err)
		err = db.tryCheckpoint(c)
	}
	return err
}

func (db *DB) tryCheckpoint(c checkpoint) error {
	s := &db.state
	var w *treeWriter
	defer func() {
		if w != nil {
			_ = boltfile.RecoverCorruption(w.tx.Rollback) // does nothing after a commit
		}
	}()
	err := boltfile.RecoverCorruption(func() error {
		tx, err := s.file.Bolt.Begin(true)
		if err != nil {
			return err
		}
		w = newTreeWriter(tx, s.header)
		return db.fillCheckpoint(w, c)
	})
	if errors.Is(err, storeerr.ErrCorrupt) && !errors.Is(err, errFoldFailed) {
		// Claims might still be granted, for work whose results have nowhere to go.
		return db.refuseWrites(err)
	}
	if err != nil {
		return err
	}
	return db.commitTrees(w, c)
}

func (db *DB) fillCheckpoint(w *treeWriter, c checkpoint) error {
	s := &db.state
	var err error
	if s.header.Format1 != nil {
		err = w.upgrade(s.file, s.active)
	} else {
		err = w.writeGenerations(c.generations)
	}
	if err != nil {
		return err
	}
	if err := w.appendJournal(!db.foldBroken); err != nil {
		return err
	}
	if !db.foldBroken && w.header.Unfolded >= foldAfter {
		if err := boltfile.RecoverCorruption(func() error { return w.fold(&s.journal) }); err != nil {
			return fmt.Errorf("%w: %w", errFoldFailed, err)
		}
	}
	w.header.Checkpoints++
	w.header.Clock = db.clock.Mark()
	w.header.Log.Start = c.logStart
	w.header.LogIsNew = false
	if c.logBlocks != 0 {
		if err := w.replaceLog(s.file, c.logBlocks); err != nil {
			return err
		}
	}
	return w.putHeader()
}

// commitTrees commits w, and publishes it if that succeeds.
func (db *DB) commitTrees(w *treeWriter, c checkpoint) error {
	s := &db.state
	published := make(chan struct{})
	defer close(published)
	db.readers.exclude(func() { s.treeCommit = published })
	defer db.readers.exclude(func() { s.treeCommit = nil })

	txID := w.tx.ID()
	if err := s.file.Commit(w.tx); err != nil {
		_ = boltfile.RecoverCorruption(w.tx.Rollback) // for a commit that panicked
		return db.recoverFromCommit(fmt.Errorf("idemstore: commit: %w", err))
	}
	db.readers.exclude(func() {
		for _, change := range w.changes {
			s.journal.add(change)
		}
		s.journal.dropFolded(s.header.Fold, w.header.Fold)
		s.header, s.txID = *w.header, txID
		c.retire(s)
	})
	return nil
}

// recoverFromCommit decides whether writing can go on after bbolt's commit has
// failed, and returns what the writers are told.
func (db *DB) recoverFromCommit(cause error) error {
	s := &db.state
	if boltfile.LostMap(cause) {
		f, err := s.file.Remap()
		db.readers.exclude(func() { s.file = f })
		if err != nil {
			return db.refuseWrites(errors.Join(cause, err))
		}
	}
	if boltfile.FailedBeforeSync(cause) && db.hasNoNewCheckpoint(s.file) {
		return cause
	}
	s.file.RedirtyMeta()
	return db.refuseWrites(cause)
}
