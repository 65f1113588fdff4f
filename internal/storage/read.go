package storage

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/idemstore/idemstore/internal/clock"
)

// A reader keeps a read transaction between lookups, since opening one costs
// about as much as the lookup. Together the readers' mutexes are also the lock
// on the DB's published state: one to read it, all to change it.
type reader struct {
	mu sync.Mutex
	view
	_ [64]byte // keeps readers on separate cache lines
}

type readers struct {
	all  []reader
	idle sync.Pool // tends to hand each processor the same reader again
	next atomic.Uint32
}

func (rs *readers) lock() *reader {
	r, ok := rs.idle.Get().(*reader)
	if !ok || !r.mu.TryLock() {
		r = &rs.all[rs.next.Add(1)%uint32(len(rs.all))]
		r.mu.Lock()
	}
	return r
}

func (rs *readers) unlock(r *reader) {
	r.mu.Unlock()
	rs.idle.Put(r)
}

// exclude runs fn with no lookup under way and no read transaction kept.
func (rs *readers) exclude(fn func()) {
	for i := range rs.all {
		rs.all[i].mu.Lock()
		rs.all[i].end()
	}
	fn()
	for i := range rs.all {
		rs.all[i].mu.Unlock()
	}
}

func (r *reader) end() {
	if r.btx != nil {
		_ = r.btx.Rollback() // fails only on a closed transaction
		r.view = view{}
	}
}

// withView runs fn on a view of the published state.
//
// bbolt shows a commit before its last sync has finished. fn is told when the
// file is ahead like that, while the header and tail are not.
func (db *DB) withView(fn func(v *view, ahead bool) error) error {
	r := db.readers.lock()
	defer db.readers.unlock(r)
	if db.file == nil {
		return ErrClosed
	}
	if db.committing != nil {
		defer r.end() // a commit that has to remap waits for every transaction
	}
	return guard(func() error {
		if r.btx == nil {
			btx, err := db.file.bolt.Begin(false)
			if err != nil {
				return err
			}
			r.view = view{btx: btx, head: &db.head, tails: db.tails[:]}
		}
		return fn(&r.view, r.btx.ID() != db.txid)
	})
}

// peek runs fn whether or not the file is ahead.
func (db *DB) peek(fn func(*view) error) error {
	return db.withView(func(v *view, _ bool) error { return fn(v) })
}

// peekData is peek, unless the file shows a commit whose sync failed.
func (db *DB) peekData(fn func(*view) error) error {
	return db.withView(func(v *view, ahead bool) error {
		if ahead && db.committing == nil {
			return db.failure
		}
		return fn(v)
	})
}

// read runs fn on durable state, if need be after waiting for a commit.
//
// With proves set, fn is also tried while the file is ahead. That suits a
// lookup: versions never change, so it either proves its answer against the
// published header, or misses something that the commit removed and fails.
func (db *DB) read(ctx context.Context, proves bool, fn func(*view) error) error {
	for {
		var wait <-chan struct{}
		var failure error
		err := db.withView(func(v *view, ahead bool) error {
			if ahead {
				if wait, failure = db.committing, db.failure; !proves {
					return ErrCorrupt
				}
			}
			return fn(v)
		})
		switch {
		case err == nil || !errors.Is(err, ErrCorrupt):
			return err
		case failure != nil:
			return failure
		case wait == nil:
			return err
		}
		if err := await(ctx, wait); err != nil {
			return err
		}
	}
}

// Get returns k's durable record, expired or not, with its parts. If the record
// has expired by now, no commit that still took it for live is under way.
func (db *DB) Get(ctx context.Context, k Key, now clock.Time) (Item, error) {
	return db.GetWith(ctx, k, now, bytes.Clone)
}

// GetWith is Get, and keeps of each part what copyPart returns.
func (db *DB) GetWith(ctx context.Context, k Key, now clock.Time, copyPart func([]byte) []byte) (it Item, err error) {
	for {
		var wait <-chan struct{}
		err = db.read(ctx, true, func(v *view) (err error) {
			if it, err = v.GetWith(k, copyPart); it.Found() && db.committingSince < it.Expiry && it.Expiry <= now {
				wait = db.committing
			}
			return err
		})
		if err != nil || wait == nil {
			return it, err
		} else if err := await(ctx, wait); err != nil {
			return Item{}, err
		}
	}
}

func await(ctx context.Context, event <-chan struct{}) error {
	select {
	case <-event:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
