package storage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"syscall"
	"time"

	"github.com/idemstore/idemstore/internal/group"
)

// An Op is one caller's share of a commit.
type Op struct {
	// Apply makes the change. If it fails, nothing that it wrote is kept. It
	// may be run again, when another operation has spoiled the transaction.
	Apply func(*Tx) error
	// Err is the outcome: nil once the change is durable. An Apply later in
	// the queue may read it.
	Err error

	// Weight is how many writes the operation counts for in a Report.
	Weight int
	// Report is set in one operation of each commit that wrote or failed.
	Report *Report

	spoiled bool
}

// A Report describes a commit.
type Report struct {
	Weight int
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
	refusal := ErrReadOnly
	if !db.config.ReadOnly {
		if ticket, ok := db.queue.Add(ops...); ok {
			return Pending{ticket, true}
		}
		refusal = ErrClosed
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
func (db *DB) Update(ctx context.Context, apply func(*Tx) error) error {
	op := &Op{Apply: apply}
	if err := db.Enqueue(op).Wait(ctx); err != nil {
		return err
	}
	return op.Err
}

// betweenCommits runs long work that no commit may overlap, on an attached file.
func (db *DB) betweenCommits(fn func() error) error {
	err := ErrClosed
	db.queue.Pause(func() {
		db.writer.Lock()
		defer db.writer.Unlock()
		if db.file != nil {
			err = fn()
		}
	})
	return err
}

var (
	errSpoiled = errors.New("transaction spoiled")
	errPadding = errors.New("idemstore: commit: no room for a spare block")
)

// leanCommits is how many commits write no spare block after a write has failed.
const leanCommits = 1000

// commit applies ops in one transaction.
func (db *DB) commit(ops []*Op) {
	db.writer.Lock()
	defer db.writer.Unlock()
	start, before := time.Now(), db.commits.Load()
	err := db.failure
	if db.file == nil {
		err = ErrClosed
	}
	if err == nil {
		if err = db.transact(ops); errors.Is(err, errPadding) {
			err = db.transact(ops)
		}
	}
	if err != nil {
		for _, op := range ops {
			op.Err = err
		}
	}
	if err != nil || db.commits.Load() != before {
		ops[0].Report = &Report{Took: time.Since(start), Err: err}
		for _, op := range ops {
			ops[0].Report.Weight += op.Weight
		}
	}
}

func (db *DB) transact(ops []*Op) error {
	done := make(chan struct{})
	defer close(done)
	db.readers.exclude(func() { db.committing, db.committingSince = done, db.clock.Now() })

	space := workspaces.Get().(*workspace)
	defer workspaces.Put(space)
	tx, err := new(Tx), errSpoiled
	for errors.Is(err, errSpoiled) {
		space.reset()
		*tx = Tx{workspace: space}
		err = db.apply(tx, ops)
	}
	var failure error
	if tx.appending {
		// Claims might still be granted, for work whose results have nowhere to go.
		failure = fmt.Errorf("%w (writes are refused; the file needs repair)", err)
	}
	written := err == nil && tx.writes > 0
	if written {
		db.file.planGrowth(tx.btx.Size())
		txid := tx.btx.ID()
		if err = guard(tx.btx.Commit); err != nil {
			err, written = fmt.Errorf("idemstore: commit: %w", withErrno(err)), false
			if !db.cleanlyFailed(err, txid) {
				db.file.redirtyMeta()
				failure = fmt.Errorf("%w (writes are refused until the store is reopened)", err)
			} else if db.padFrom = db.commits.Load() + leanCommits; tx.padded {
				err = errPadding
			}
		}
	}
	if tx.btx != nil {
		_ = guard(tx.btx.Rollback) // does nothing after a commit
	}

	db.readers.exclude(func() {
		db.committing, db.failure = nil, failure
		if written {
			for _, c := range tx.changes {
				db.tail.add(c)
			}
			db.tail.dropFolded(db.head.Fold, tx.head.Fold)
			db.head = *tx.head
			db.txid++
			db.commits.Add(1)
		}
	})
	return err
}

// apply runs ops in a new transaction and readies it for commit. bbolt has no
// savepoints, so if one fails after writing, apply marks it, rolls back and
// returns errSpoiled.
func (db *DB) apply(tx *Tx, ops []*Op) error {
	if err := guard(func() (err error) { tx.btx, err = db.file.bolt.Begin(true); return err }); err != nil {
		return err
	}
	head := db.head
	tx.head, tx.tails = &head, []*tail{&tx.own, &db.tail}
	tx.hasher, tx.now, tx.ops = &db.hasher, db.clock.Now(), len(ops)
	spoil := func() error {
		_ = guard(tx.btx.Rollback)
		return errSpoiled
	}
	for _, op := range ops {
		if op.spoiled {
			continue
		}
		writes := tx.writes
		if op.Err = guard(func() error { return op.Apply(tx) }); tx.appending {
			return op.Err
		}
		if op.spoiled = op.Err != nil && tx.writes != writes; op.spoiled {
			return spoil()
		}
	}
	if tx.writes == 0 {
		return nil
	}
	err := guard(func() error {
		if err := tx.journal(!db.upkeepBroken); err != nil || db.upkeepBroken {
			return err
		}
		return tx.balance(db.file.freePages(), db.file.pageSize, db.commits.Load() >= db.padFrom)
	})
	if err != nil && db.upkeepBroken {
		return err
	} else if err != nil {
		// The journal can carry the index alone, at a growing cost in memory.
		db.upkeepBroken = true
		db.config.Logger.Error("idemstore: upkeep has stopped; the file needs repair", "path", db.path, "error", err)
		return spoil()
	}
	head.Commits++
	head.Clock = db.clock.Mark()
	return guard(func() error { return tx.bucket(metaTable).Put(headerKey, head.encode()) })
}

// cleanlyFailed reports whether a failed commit left the file as it was, so
// that writing may go on. That holds for a failed write, as on a full disk. It
// does not for a failed sync, after which the system may have dropped pages
// that it still shows us.
func (db *DB) cleanlyFailed(err error, txid int) bool {
	var write *fs.PathError
	failedWrite := errors.As(err, &write) && write.Op == "write" || strings.Contains(err.Error(), "file resize error")
	if !failedWrite {
		return false
	}
	applied := true
	_ = db.peek(func(v *view) error {
		applied = v.btx.ID() >= txid
		return nil
	})
	return !applied
}

// withErrno recovers the cause of an error from growing the file, which bbolt
// passes on only as text.
func withErrno(err error) error {
	for _, errno := range []syscall.Errno{syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG, syscall.EIO, syscall.EROFS} {
		if text, ok := strings.CutSuffix(err.Error(), errno.Error()); ok && !errors.Is(err, errno) {
			return fmt.Errorf("%s%w", text, errno)
		}
	}
	return err
}
