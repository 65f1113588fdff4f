package storage

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/idemstore/idemstore/internal/boltfile"
	"github.com/idemstore/idemstore/internal/clock"
	"github.com/idemstore/idemstore/internal/layout"
	"github.com/idemstore/idemstore/internal/storeerr"
)

// A reader keeps a read transaction from one checkpoint to the next, since opening
// one costs about as much as a lookup. Together the readers' mutexes are also the
// lock on the DB's state: one to read it, all to change it.
type reader struct {
	mu sync.Mutex
	view
	_ [64]byte // keeps readers on separate cache lines
}

type readers struct {
	all  []reader  // the first is for whoever holds commitLock
	idle sync.Pool // tends to hand each processor the same reader again
	next atomic.Uint32
}

func (rs *readers) init() { rs.all = make([]reader, 1+min(2*runtime.GOMAXPROCS(0), 64)) }

func (rs *readers) lock() *reader {
	r, ok := rs.idle.Get().(*reader)
	if !ok || !r.mu.TryLock() {
		r = &rs.all[1+rs.next.Add(1)%uint32(len(rs.all)-1)]
		r.mu.Lock()
	}
	return r
}

func (rs *readers) lockForCommit() *reader {
	rs.all[0].mu.Lock()
	return &rs.all[0]
}

func (rs *readers) unlock(r *reader) {
	r.mu.Unlock()
	if r != &rs.all[0] {
		rs.idle.Put(r)
	}
}

// pause runs fn with no lookup under way. It may change the active generation and
// the commit under way, which views do not depend on.
func (rs *readers) pause(fn func()) {
	for i := range rs.all {
		rs.all[i].mu.Lock()
	}
	fn()
	for i := range rs.all {
		rs.all[i].mu.Unlock()
	}
}

// exclude is pause, and also ends every view, so that fn may change any of the state.
func (rs *readers) exclude(fn func()) {
	rs.pause(func() {
		for i := range rs.all {
			rs.all[i].end()
		}
		fn()
	})
}

func (r *reader) begin(s *state) error {
	if r.tx != nil {
		return nil
	}
	tx, err := s.file.Bolt.Begin(false)
	if err != nil {
		return err
	}
	r.view = view{tx: tx, pages: s.file.MapOf(tx), header: &s.header, journal: &s.journal, generations: append(r.generations, s.active)}
	if s.frozen != nil {
		r.generations = append(r.generations, s.frozen)
	}
	return nil
}

func (r *reader) end() {
	if r.tx != nil {
		_ = r.tx.Rollback() // fails only on a closed transaction
		clear(r.generations)
		r.view = view{generations: r.generations[:0]}
	}
}

// bbolt shows a commit before its last sync has finished. The trees are then ahead
// of the state, and a tolerance says what a read makes of that.
type tolerance int

const (
	// waitIfAhead reads only trees that match the state.
	waitIfAhead tolerance = iota
	// proveIfAhead suits a lookup. Versions never change, so it either proves its
	// answer against the state's header, or fails and is tried again afterwards.
	proveIfAhead
	// showIfAhead reads what the commit wrote, unless its sync has failed.
	showIfAhead
)

// read runs fn on a view of the state, if need be after waiting for bbolt's commit.
func (db *DB) read(ctx context.Context, tolerate tolerance, fn func(*view) error) error {
	for {
		retryAfter, err := db.tryRead(db.readers.lock(), tolerate, fn)
		if retryAfter == nil {
			return err
		}
		if err := await(ctx, retryAfter); err != nil {
			return err
		}
	}
}

// tryRead unlocks r. It returns an event after which to try again, or else fn's error.
func (db *DB) tryRead(r *reader, tolerate tolerance, fn func(*view) error) (retryAfter <-chan struct{}, err error) {
	defer db.readers.unlock(r)
	s := &db.state
	if s.file == nil {
		return nil, db.whyDetached()
	}
	if s.treeCommit != nil {
		defer r.end() // a commit that has to remap waits for every transaction
	}
	ahead := false
	err = boltfile.RecoverCorruption(func() error {
		if err := r.begin(s); err != nil {
			return err
		}
		ahead = r.tx.ID() != s.txID
		if ahead && (tolerate == waitIfAhead || tolerate == showIfAhead && s.treeCommit == nil) {
			return storeerr.ErrCorrupt
		}
		return fn(&r.view)
	})
	causedByCommit := boltfile.LostMap(err) || ahead && errors.Is(err, storeerr.ErrCorrupt)
	switch {
	case !causedByCommit:
		return nil, err
	case s.treeCommit != nil:
		return s.treeCommit, nil
	case s.failure != nil:
		return nil, s.failure
	}
	return nil, err
}

// whyDetached is for a caller that holds a reader.
func (db *DB) whyDetached() error {
	if boltfile.LostMap(db.state.failure) {
		return db.state.failure
	}
	return storeerr.ErrClosed
}

// Get returns a copy of k's durable record, expired or not. If the record has
// expired by now, no commit that still took it for live is under way.
func (db *DB) Get(ctx context.Context, k layout.Key, now clock.Time, copyPart PartCopier) (it Item, err error) {
	for {
		var commit commitUnderWay
		err = db.read(ctx, proveIfAhead, func(v *view) (err error) {
			commit = db.state.commit
			it, err = v.lookUp(k, copyPart)
			return err
		})
		expiredDuringCommit := commit.done != nil && it.Found() && commit.began < it.Expiry && it.Expiry <= now
		if err != nil || !expiredDuringCommit {
			return it, err
		}
		if err := await(ctx, commit.done); err != nil {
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
