package storage

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/idemstore/idemstore/internal/boltfile"
	"github.com/idemstore/idemstore/internal/clock"
	"github.com/idemstore/idemstore/internal/group"
	"github.com/idemstore/idemstore/internal/layout"
	"github.com/idemstore/idemstore/internal/storeerr"
)

// Config says how to use a file.
type Config struct {
	ReadOnly bool
	Logger   *slog.Logger
	// Closing, once it is closed, stops long work with storeerr.ErrClosed.
	Closing <-chan struct{}

	// Tests replace these.
	Clock    clock.Source // nil: the machine's
	HashMask uint64       // zero: all bits; fewer make keys collide
}

// A DB is a store's file. Records can be read and written only while it is attached.
//
// Its locks are taken in the order of their fields.
type DB struct {
	path    string
	config  Config
	hasher  layout.Hasher // set by the first attach
	clock   *clock.Clock
	queue   *group.Queue[*Op]
	commits atomic.Int64
	written atomic.Bool // since New, or the last compaction

	// commitLock is held to commit, attach, detach or swap the file. It guards the
	// fields up to the next lock.
	commitLock sync.Mutex
	log        logFile
	tx         Tx // reused by every commit
	pace       pace
	suspended  *boltfile.File // open, but neither locked nor in use
	detachedAt time.Duration  // on the monotonic clock
	replaced   bool           // what is in memory belongs to a file that has gone

	// treeLock is held to write the trees. A commit hands it to the checkpoint that
	// it starts. It guards the field below.
	treeLock   sync.Mutex
	foldBroken bool

	readers readers
	state   state
}

// The state is what lookups see, and all of it is durable. Reading it takes one
// reader, and changing it takes them all. Whoever changes it also holds commitLock
// or treeLock, so the holder of both may read it freely.
type state struct {
	file    *boltfile.File // nil while detached
	txID    int            // of the bbolt commit that wrote header
	header  layout.Header
	journal changeSet
	active  *generation // nil until the first attach
	frozen  *generation // nil unless a checkpoint is under way, or has failed

	commit     commitUnderWay
	treeCommit chan struct{} // closed when bbolt's commit has been published; nil if there is none
	failure    error         // why writes are refused
}

type commitUnderWay struct {
	done  chan struct{} // nil if there is none
	began clock.Time
}

// unspent returns the generations that the trees do not show, oldest first.
func (s *state) unspent() []*generation {
	if s.frozen == nil {
		return []*generation{s.active}
	}
	return []*generation{s.frozen, s.active}
}

// New returns a detached DB for the store at path, which files.Resolve has returned.
func New(path string, config Config) *DB {
	db := &DB{path: path, config: config, clock: clock.New(config.Clock)}
	db.queue = group.New(db.commit)
	db.readers.init()
	return db
}

// Key returns the key for a record's name.
func (db *DB) Key(name string) layout.Key {
	return layout.Key{Name: name, Hash: layout.Hash(&db.hasher, name)}
}

// Clock returns the clock in which expiries are written.
func (db *DB) Clock() *clock.Clock { return db.clock }

// Commits returns how many commits this DB has made. Checkpoints do not count.
func (db *DB) Commits() int64 { return db.commits.Load() }

// HasWritten reports whether this DB has made a commit since it last compacted the file.
func (db *DB) HasWritten() bool { return db.written.Load() }

// Drain refuses new commits, and waits for those that are queued.
func (db *DB) Drain() { db.queue.Close() }

// Finish makes a last commit after Drain, and with it moves the log into the trees.
// A file at rest then opens without replaying anything, and damage to one of its
// records affects no other.
func (db *DB) Finish(last Applier) error {
	db.commitLock.Lock()
	defer db.commitLock.Unlock()
	if !db.log.exists() || db.hasFailed() {
		return nil
	}
	op := &Op{Applier: last}
	_, err := db.applyAndSave([]*Op{op}, db.saveAtRest)
	return errors.Join(err, op.Err)
}

func (db *DB) hasFailed() bool {
	r := db.readers.lock()
	defer db.readers.unlock(r)
	return db.state.failure != nil
}

// exclusively runs long work that no commit or checkpoint may overlap.
func (db *DB) exclusively(fn func() error) error {
	err := storeerr.ErrClosed
	db.queue.Pause(func() {
		db.commitLock.Lock()
		defer db.commitLock.Unlock()
		db.treeLock.Lock()
		defer db.treeLock.Unlock()
		if db.state.file != nil {
			err = fn()
		}
	})
	return err
}

// refuseWrites stops all writing, and returns what writers will be told.
func (db *DB) refuseWrites(cause error) error {
	remedy := " until the store is reopened"
	if errors.Is(cause, storeerr.ErrCorrupt) {
		remedy = "; the file needs repair"
	}
	failure := fmt.Errorf("%w (writes are refused%s)", cause, remedy)
	db.readers.exclude(func() { db.state.failure = failure })
	return failure
}

// stopper returns a function that says why long work should stop, if it should.
func (db *DB) stopper(ctx context.Context) func() error {
	return func() error {
		select {
		case <-db.config.Closing:
			return storeerr.ErrClosed
		default:
			return ctx.Err()
		}
	}
}
