package idemstore

import (
	"context"
	"fmt"
	"sync"

	"github.com/idemstore/idemstore/internal/codec"
	"github.com/idemstore/idemstore/internal/storage"
)

// A Claim is the right to do one key's work. It lasts until it is ended or its
// store is closed, however long that takes, and is safe for concurrent use.
//
// The first of [Claim.Complete], [Claim.Abort] and [Claim.Abandon] ends it, and
// later calls return [ErrClaimDone]. They return once the ending is on disk,
// and take no context: a caller that has gone away must not stop an outcome
// from being recorded. An ending that cannot be written returns
// [ErrNotRecorded] and leaves the key [Interrupted].
type Claim struct {
	store       *Store
	key         storage.Key
	terms       terms
	reservation reservation
	op          storage.Op // makes the claim, and later ends it
	resumed     bool

	mu       sync.Mutex // guards the fields below once the claim is granted
	entry    entry      // as the claim's own commit left it
	steps    stepLog
	thwarted bool    // the caller tried to complete it, and the store was at fault
	ended    State   // how the claim is ending; zero until then
	saved    bool    // that ending is durable
	txEnding *ending // that ending, if CompleteTx made it
}

// newClaim reserves the key for a claim on e, which its op then has to write.
// The caller holds the file, and passes the op's outcome to granted.
func (s *Store) newClaim(k storage.Key, t terms, e *entry) (*Claim, contention, error) {
	owner, err := s.owner.enter()
	if err != nil {
		return nil, contention{}, err
	}
	c := &Claim{store: s, key: k, terms: t, reservation: reservation{key: k.Name(), owner: owner}}
	if busy := s.reserve(&c.reservation); busy.changed != nil {
		s.owner.leave(owner, true)
		return nil, busy, nil
	}
	// Commits run one at a time, so all that can be is done beforehand.
	_, started := s.clock.Read()
	seen := e.item.Absence
	fresh, _ := s.nextBody(&t, &entry{}, started)
	fresh.Owner = owner
	freshBytes := fresh.Encode()

	c.op.Apply = func(tx *storage.Tx) (err error) {
		e := &c.entry
		if *e = (entry{}); !tx.StillAbsent(k, seen) {
			if err := s.reread(tx, k, e); err != nil {
				return err
			} else if err := c.terms.admit(*e); err != nil {
				return err
			}
		}
		body, carriesOn := s.nextBody(&c.terms, e, started)
		body.Owner = owner
		c.resumed = carriesOn && e.state == Interrupted
		if carriesOn {
			e.item.Record = stored(InProgress, body.Encode(), 0, 0)
			e.item.Version, err = tx.PutKeepingParts(k, e.item.Version, e.item.Record)
		} else {
			e.item.Record, e.steps = stored(InProgress, freshBytes, 0, 0), nil
			e.item.Version, err = tx.Put(k, e.item.Version, e.item.Record)
		}
		e.state, e.Body = InProgress, body
		return err
	}
	return c, contention{}, nil
}

// granted returns c if its commit succeeded, and sets e to what the commit found
// or wrote.
func (c *Claim) granted(err error, e *entry) (*Claim, error) {
	*e = c.entry
	if err != nil {
		c.reservation.release()
		// After a failed sync the claim may be on disk all the same.
		c.store.owner.leave(c.reservation.owner, e.Owner != c.reservation.owner)
		return nil, err
	}
	c.steps.carryOn(e.steps)
	c.reservation.enter(holding)
	return c, nil
}

// Complete records that the work is done, with its result. A result over
// [Options.MaxResultSize] is dropped: the key is completed all the same, and
// Complete returns [ErrResultDropped].
func (c *Claim) Complete(result []byte) error {
	return c.end(c.store.completion(result, nil))
}

// Abort records that this attempt did nothing beyond its finished steps, so the
// next Begin gets a claim. If there are no such steps the record is removed.
//
// Where doubt remains, Abort acts as [Claim.Abandon]: on a resumed claim, while
// a step is running or has run without being recorded, and after [CompleteTx]
// has failed through no fault of its function.
func (c *Claim) Abort() error { return c.end(ending{state: Aborted}) }

// Abandon records that the outcome is unknown, which leaves the key
// [Interrupted]. Defer it right after Begin, as you would a rollback.
func (c *Claim) Abandon() error { return c.end(ending{state: Interrupted}) }

// Resumed reports whether an earlier attempt's outcome is unknown, in which
// case some of the work may have been done already.
func (c *Claim) Resumed() bool { return c.resumed }

// Record returns the key's record while the claim holds it, with the steps
// finished so far. For how it stands after the claim's end, use [Store.Get].
func (c *Claim) Record() Record {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.store.record(c.key.Name(), &c.entry)
	r.Steps = c.steps.names(stepSaved)
	return r
}

// outcome returns the state in which the claim is known to have left its key.
func (c *Claim) outcome() State {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended == 0 {
		return InProgress
	} else if !c.saved {
		return Interrupted
	}
	return c.ended
}

// An ending is how a caller wants a claim to end.
type ending struct {
	state   State
	result  []byte
	dropped error                   // why the result is not kept
	with    func(*storage.Tx) error // written in the same commit, if not nil
}

func (s *Store) completion(result []byte, encodeErr error) ending {
	result, dropped := s.fit(result, encodeErr)
	return ending{state: Completed, result: result, dropped: dropped}
}

func (c *Claim) end(how ending) error {
	if !c.startEnding(&how) {
		return ErrClaimDone
	}
	db := c.store.db
	if err := db.Hold(context.Background(), storage.Patient); err != nil {
		return c.finishEnding(&how, err)
	}
	defer db.Release(storage.Patient)
	return c.finishEnding(&how, c.store.commit(context.Background(), &c.op))
}

// startEnding makes how the claim's ending, unless it has one, and readies c.op
// to write it. The op's outcome must be passed to finishEnding.
func (c *Claim) startEnding(how *ending) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended != 0 {
		return false
	}
	if how.state == Aborted && (c.resumed || c.thwarted || c.steps.inDoubt()) {
		how.state = Interrupted
	}
	c.ended = how.state
	c.reservation.enter(writing)

	// A step that is in the commit queue is written before this ending.
	names := c.steps.names(stepQueued, stepSaved)
	body := c.entry.Body
	if body.Owner = (codec.Owner{}); how.state == Completed {
		body = completed(body, names, how.result, how.dropped)
	}
	state, with, encoded, ttl, stepped := how.state, how.with, body.Encode(), body.TTL, c.steps.written

	c.op = storage.Op{Apply: func(tx *storage.Tx) error {
		item := &c.entry.item
		if stepped { // each step has made a new version
			current, err := tx.Get(c.key)
			if item = &current; err != nil {
				return err
			}
		}
		if with != nil {
			if err := with(tx); err != nil {
				return err
			}
		}
		var err error
		switch next := stored(state, encoded, tx.Now(), ttl); {
		case state == Completed:
			_, err = tx.Put(c.key, item.Version, next)
		case state == Aborted && len(names) == 0:
			err = tx.Delete(c.key, item.Version)
		default:
			_, err = tx.PutKeepingParts(c.key, item.Version, next)
		}
		return err
	}}
	return true
}

// finishEnding frees the key, and returns what the ending's caller is told.
func (c *Claim) finishEnding(how *ending, err error) error {
	c.mu.Lock()
	c.saved, c.op.Apply = err == nil, nil
	c.mu.Unlock()
	c.store.owner.leave(c.reservation.owner, err == nil)
	c.reservation.release()
	if err != nil {
		return fmt.Errorf("%w: %w", ErrNotRecorded, err)
	}
	return how.dropped
}
