package storage

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/idemstore/idemstore/internal/boltfile"
	"github.com/idemstore/idemstore/internal/group"
	"github.com/idemstore/idemstore/internal/layout"
	"github.com/idemstore/idemstore/internal/storeerr"
	"github.com/idemstore/idemstore/internal/wal"
)

// A commit goes these steps, one commit at a time:
//
//  1. Its operations read a view and add their edits to a Tx, in memory.
//  2. The edits are made durable: as a frame of the log or, if they do not suit the
//     log, in a checkpoint that the commit waits for.
//  3. Only then are they published, and the operations told.
//
// A commit that fails leaves the state as it was. If it may be on the disk all the
// same, nothing more is written.

// An Applier makes a change in a commit. If it fails it must have written nothing.
type Applier interface{ Apply(*Tx) error }

// ApplyFunc is an Applier.
type ApplyFunc func(*Tx) error

// Apply calls f.
func (f ApplyFunc) Apply(tx *Tx) error { return f(tx) }

// An Op is one caller's share of a commit.
type Op struct {
	Applier Applier
	// Writes is what the operation counts for in a Report.
	Writes int

	// Err is the outcome: nil once the change is durable. An operation later in the
	// queue may read it.
	Err error
	// Report is set in one operation of each commit that wrote or failed.
	Report *Report
}

// A Report describes a commit.
type Report struct {
	Writes int
	Took   time.Duration
	Err    error
}

// Pending stands for operations in the commit queue.
type Pending struct {
	ticket group.Ticket[*Op]
	queued bool
}

// Enqueue fixes the place of ops in the order of commits. They all go in one.
// The caller must call Wait at once.
func (db *DB) Enqueue(ops ...*Op) Pending {
	refusal := storeerr.ErrReadOnly
	if !db.config.ReadOnly {
		if ticket, ok := db.queue.Add(ops...); ok {
			return Pending{ticket, true}
		}
		refusal = storeerr.ErrClosed
	}
	for _, op := range ops {
		op.Err = refusal
	}
	return Pending{}
}

// Wait returns nil when each operation's Err is final. It returns ctx's error
// only if they were withdrawn without being applied.
func (p Pending) Wait(ctx context.Context) error {
	if !p.queued {
		return nil
	}
	return p.ticket.Wait(ctx)
}

// Update applies one change and returns once it is durable.
func (db *DB) Update(ctx context.Context, apply ApplyFunc) error {
	op := &Op{Applier: apply}
	if err := db.Enqueue(op).Wait(ctx); err != nil {
		return err
	}
	return op.Err
}

// commit is called by the queue, for one group at a time.
func (db *DB) commit(ops []*Op) {
	db.commitLock.Lock()
	defer db.commitLock.Unlock()
	start := time.Now()
	wrote, err := db.applyAndSave(ops, db.save)
	if !wrote && err == nil {
		return
	}
	report := &Report{Took: time.Since(start), Err: err}
	for _, op := range ops {
		report.Writes += op.Writes
		if err != nil {
			op.Err = err
		}
	}
	ops[0].Report = report
}

func (db *DB) applyAndSave(ops []*Op, save func(*Tx) error) (wrote bool, err error) {
	done := make(chan struct{})
	tx := &db.tx
	db.readers.pause(func() {
		tx.now = db.clock.Now()
		db.state.commit = commitUnderWay{done, tx.now}
	})
	defer func() {
		tx.reset()
		db.readers.pause(func() { db.state.commit = commitUnderWay{} })
		close(done)
	}()

	if err := db.apply(tx, ops); err != nil || !tx.touched {
		return false, err
	}
	if err := save(tx); err != nil {
		return false, err
	}
	db.commits.Add(1)
	db.written.Store(true)
	return true, nil
}

// apply runs ops, and sets their errors.
func (db *DB) apply(tx *Tx, ops []*Op) error {
	applyAll := func(v *view) error {
		if db.state.failure != nil {
			return db.state.failure
		}
		below := v.generations
		defer func() { v.generations = below }()
		tx.view, tx.hasher, tx.ops = v, &db.hasher, len(ops)
		tx.own.nextSeq = v.nextSeq()
		tx.layers = append(append(tx.layers, &tx.own), below...)
		v.generations = tx.layers
		for _, op := range ops {
			edits := len(tx.edits)
			op.Err = boltfile.RecoverCorruption(func() error { return op.Applier.Apply(tx) })
			if op.Err != nil && len(tx.edits) != edits {
				return op.Err // half an operation must not be committed
			}
		}
		return nil
	}
	for {
		retryAfter, err := db.tryRead(db.readers.lockForCommit(), waitIfAhead, applyAll)
		if retryAfter == nil {
			return err
		}
		<-retryAfter
	}
}

// A generation is handed to a checkpoint once it has checkpointWeight, or half the
// log. Commits wait if the next one reaches twice that first, so memory is bounded.
const checkpointWeight = 32 << 10

// maxLoggedLargeBytes is where large values go straight to the trees. Beyond it,
// writing them twice costs more than a checkpoint's syncs.
const maxLoggedLargeBytes = 512 << 10

// ErrFormat1 refuses a write to a file that has not been upgraded.
var ErrFormat1 = errors.New("idemstore: the file has format 1, and must be upgraded before it is written")

// save makes tx durable, and publishes it.
func (db *DB) save(tx *Tx) error {
	if !db.log.exists() {
		return ErrFormat1
	}
	db.pace.count(db.clock.Mono())
	size := layout.MaxCommitSize(len(tx.edits), tx.valueBytes)
	suitsLog := wal.BlocksFor(size) <= db.log.Ring.Blocks/4 && tx.largeBytes <= maxLoggedLargeBytes &&
		tx.own.weight <= checkpointWeight
	if suitsLog && db.logHasRoom(size) {
		return db.saveToLog(tx)
	}

	db.treeLock.Lock() // waits for the checkpoint under way, which may make room
	if suitsLog && db.logHasRoom(size) {
		db.treeLock.Unlock()
		return db.saveToLog(tx)
	}
	err := db.checkpointAndGrow(&tx.own)
	db.treeLock.Unlock()
	if err != nil && suitsLog && db.logHasRoom(size) {
		// The checkpoint was only for a larger log, and this one needs no room on the disk.
		return db.saveToLog(tx)
	}
	return err
}

// saveAtRest is save for a file that is about to be closed.
func (db *DB) saveAtRest(tx *Tx) error {
	db.treeLock.Lock()
	defer db.treeLock.Unlock()
	return db.checkpointAll(&tx.own, 0)
}

// logHasRoom reports whether a frame of that size may be appended now.
func (db *DB) logHasRoom(size int64) bool {
	r := db.readers.lockForCommit()
	defer db.readers.unlock(r)
	s := &db.state
	// If its newest meta page is damaged, bbolt goes back to the one before. That
	// must name the same log, or acknowledged frames would vanish without a trace.
	if s.header.LogIsNew || db.pace.wantsGrowth || s.failure != nil {
		return false
	}
	return db.log.HasRoom(s.header.Log.Start, size) && s.active.weight < 2*checkpointWeight
}

func (db *DB) saveToLog(tx *Tx) error {
	mark := db.clock.Mark()
	err := db.log.Append(func(b []byte) []byte { return layout.AppendCommit(b, &mark, tx.edits) })
	if err != nil {
		err = fmt.Errorf("idemstore: commit: %w", err)
		if wal.IsUncertain(err) {
			return db.refuseWrites(err)
		}
		return err
	}
	due := false
	db.readers.pause(func() {
		s := &db.state
		s.active.applyAll(tx.edits)
		halfFull := db.log.End.Position-s.header.Log.Start >= db.log.Ring.Blocks/2
		due = s.frozen == nil && (halfFull || s.active.weight >= checkpointWeight)
	})
	if due {
		db.startCheckpoint()
	}
	return nil
}
