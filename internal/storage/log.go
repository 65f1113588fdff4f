package storage

import (
	"errors"
	"os"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/idemstore/idemstore/internal/boltfile"
	"github.com/idemstore/idemstore/internal/files"
	"github.com/idemstore/idemstore/internal/layout"
	"github.com/idemstore/idemstore/internal/storeerr"
	"github.com/idemstore/idemstore/internal/wal"
)

// The log is the one value of a bucket that no transaction changes, so bbolt never
// moves its pages. The value's first page has bbolt's own header and a label, and
// is left alone. The pages after it are the ring.

// A logFile writes the log through a descriptor of its own. Linux reports a failed
// write-back once to each descriptor, so with a shared one a checkpoint's sync could
// swallow the error that a frame's sync needs to see, or the reverse.
type logFile struct {
	wal.Writer
	handle *os.File // nil while the file is closed
}

type syncedFile struct{ *os.File }

func (f syncedFile) SyncData() error { return files.SyncData(f.File) }

// openLogHandle opens path again, which must name f.
func openLogHandle(path string, f *boltfile.File, readOnly bool) (*os.File, error) {
	flag := os.O_RDWR
	if readOnly {
		flag = os.O_RDONLY
	}
	handle, err := os.OpenFile(path, flag, 0)
	if err != nil {
		return nil, err
	}
	if !f.IsAt(path) {
		return nil, errors.Join(errReplaced, handle.Close())
	}
	files.NoReadAhead(handle)
	return handle, nil
}

func (l *logFile) use(handle *os.File) { l.handle, l.File = handle, syncedFile{handle} }

// restart turns to a log that has just been made, and synced.
func (l *logFile) restart(ring wal.Ring, start uint64) {
	l.Ring, l.End = ring, wal.Cursor{Position: start, Sealed: true}
	files.WillOverwrite(l.handle, ring.Offset, int64(ring.Blocks)*wal.BlockSize)
}

// exists reports false for a file of format 1.
func (l *logFile) exists() bool { return l.Ring.Blocks > 0 }

func (l *logFile) close() error {
	if l.handle == nil {
		return nil
	}
	err := l.handle.Close()
	l.handle = nil
	return err
}

// locateLog returns the zero Ring for a file of format 1.
func locateLog(f *boltfile.File, tx *bolt.Tx, header *layout.Header) (wal.Ring, error) {
	if header.Format1 != nil {
		return wal.Ring{}, nil
	}
	errLost := storeerr.Corruptf("the log is not where it should be")
	b := tx.Bucket(layout.LogTable.Name())
	if b == nil {
		return wal.Ring{}, errLost
	}
	offset, size, err := f.OverflowOf(b)
	if err != nil {
		return wal.Ring{}, err
	}
	// The label proves that these are the log's pages, before any is written.
	label := make([]byte, layout.LogLabelSize)
	if _, err := f.OS.ReadAt(label, offset-f.FirstPageRoom(layout.LogKey)); err != nil {
		return wal.Ring{}, err
	}
	found, ok := layout.ParseLogLabel(label)
	if !ok || found.Salt != header.Log.Salt || size != int64(header.Log.Blocks)*wal.BlockSize {
		return wal.Ring{}, errLost
	}
	return wal.Ring{Offset: offset, Blocks: header.Log.Blocks, Salt: found.Salt}, nil
}

// findLog is locateLog for a file's newest commit.
func findLog(f *boltfile.File, header *layout.Header) (ring wal.Ring, err error) {
	err = f.View(func(tx *bolt.Tx) (err error) {
		ring, err = locateLog(f, tx, header)
		return err
	})
	return ring, err
}

// replaceLog gives the file an empty log that starts where the header says. Its
// blocks are written out, so that a frame never waits for the file system to find room.
func (w *treeWriter) replaceLog(f *boltfile.File, blocks uint64) error {
	log := layout.Log{Salt: layout.Random(), Blocks: blocks, Start: w.header.Log.Start}
	w.header.Log, w.header.LogIsNew = log, true
	room := f.FirstPageRoom(layout.LogKey)
	value := make([]byte, room+int64(blocks)*wal.BlockSize)
	copy(value, log.Label())
	wal.Format(value[room:], log.Salt, log.Start)

	b, err := w.tx.CreateBucketIfNotExists(layout.LogTable.Name())
	if err != nil {
		return err
	}
	return b.Put([]byte(layout.LogKey), value)
}

// newFrames are the frames that an attach has found and not yet published.
type newFrames struct {
	payloads [][]byte
	log      wal.Writer // standing after them
}

func (n *newFrames) unsealed() bool { return len(n.payloads) > 0 && !n.log.End.Sealed }

func (n *newFrames) redirty() { _ = n.log.Redirty() } // the disk is failing already

// readNewFrames reads the frames that are not in memory: all that the trees do not
// show if there has been a checkpoint, and else those after the last one seen.
func (db *DB) readNewFrames(f *boltfile.File, tx *bolt.Tx, header *layout.Header, checkpointed bool) (newFrames, error) {
	handle, err := openLogHandle(db.path, f, db.config.ReadOnly)
	if err != nil {
		return newFrames{}, err
	}
	db.log.use(handle)
	ring, err := locateLog(f, tx, header)
	if err != nil || header.Format1 != nil {
		return newFrames{}, err
	}
	from := wal.Cursor{Position: header.Log.Start}
	if !checkpointed {
		from = db.log.End
		follows, err := from.Follows(db.log.File, ring, header.Log.Start)
		if err != nil {
			return newFrames{}, err
		}
		if !follows {
			return newFrames{}, errReplaced
		}
	}
	payloads, end, err := wal.Read(db.log.File, ring, from)
	if err == nil && end.Position < db.log.End.Position {
		err = errReplaced
	}
	return newFrames{payloads, wal.Writer{File: db.log.File, Ring: ring, End: end}}, err
}

// adoptFrames carries on after frames that are now known to be durable.
func (db *DB) adoptFrames(frames newFrames) {
	db.log.Ring, db.log.End = frames.log.Ring, frames.log.End
	if db.log.exists() && !db.log.End.Sealed && !db.config.ReadOnly && db.state.failure == nil {
		db.log.Seal()
	}
}

// readUnspent reads from the disk all the frames that the trees do not show. The
// caller holds both of the DB's locks.
func (db *DB) readUnspent() (*generation, error) {
	header := &db.state.header
	g := newGeneration(header.NextSeq)
	if !db.log.exists() {
		return g, nil
	}
	payloads, end, err := wal.Read(db.log.File, db.log.Ring, wal.Cursor{Position: header.Log.Start})
	switch {
	case err != nil:
		return nil, err
	case end.Position != db.log.End.Position && db.state.failure != nil:
		return nil, db.state.failure
	case end.Position != db.log.End.Position:
		return nil, storeerr.Corruptf("the log ends at block %d, not %d", end.Position, db.log.End.Position)
	}
	_, err = g.replay(payloads, header.Clock)
	return g, err
}

// A log is replaced by one logGrowth times its size, for either of two reasons.
const (
	minLogBlocks = 16
	logGrowth    = 4

	// It is lapped twice within paceWindow, so that checkpoints cost too much.
	maxBusyLogBlocks = 1024
	paceWindow       = 10 * time.Second

	// It would still be a small share of the file.
	maxLogBlocks = 4096
	maxLogShare  = 16
)

// pace says how busy the log is.
type pace struct {
	since   time.Duration // on the monotonic clock
	commits uint64
	// growAfter is the count of commits before which growth is not tried again.
	growAfter int64
	// wantsGrowth sends the next commit to the trees, where it replaces the log.
	wantsGrowth bool
}

func (p *pace) count(now time.Duration) {
	if now-p.since > paceWindow {
		p.since, p.commits = now, 0
	}
	p.commits++
}

// largerLog returns how many blocks the log should grow to, or zero. The caller
// holds both of the DB's locks.
func (db *DB) largerLog() uint64 {
	var fileSize int64
	if info, err := db.log.handle.Stat(); err == nil {
		fileSize = info.Size()
	}
	blocks := db.log.Ring.Blocks
	if blocks < maxBusyLogBlocks && db.pace.commits >= 2*blocks {
		blocks *= logGrowth
	}
	for blocks < maxLogBlocks && int64(blocks)*logGrowth*wal.BlockSize*maxLogShare <= fileSize {
		blocks *= logGrowth
	}
	if blocks == db.log.Ring.Blocks || db.commits.Load() < db.pace.growAfter {
		return 0
	}
	return blocks
}
