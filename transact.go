package idemstore

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/idemstore/idemstore/internal/clock"
	"github.com/idemstore/idemstore/internal/storage"
	"github.com/idemstore/idemstore/internal/values"
)

// DoTx runs fn once for key, and commits its writes, its value and the key
// together. fn must not start another transaction or use key: such a call fails
// with [ErrLocked] after [Options.LockTimeout]. Other methods of the store work.
//
// Either all of it is on disk or none is, so the key is never left in progress
// or interrupted, and it costs one commit where [Do] takes two. If fn returns an
// error or panics, nothing changes. In return fn must have no effect outside
// the Tx, and should be quick, since such functions run one at a time.
//
// A duplicate that arrives meanwhile waits for the outcome. Options, replays and
// the encoding of the value are as in [Do].
func DoTx[T any](ctx context.Context, s *Store, key string,
	fn func(*Tx) (T, error), opts ...Option,
) (v T, replayed bool, err error) {
	t, err := termsOf(key, opts)
	if err == nil {
		err = values.Storable[T](s.codecFor(&t))
	}
	if err != nil {
		return v, false, err
	}
	k := s.db.Key(key)
	var e entry
	var how ending
	var outcome error // fn's errors are kept apart from the key's, which they may wrap
	err = s.retry(ctx, k, t.wait, &e, func() (busy contention, err error) {
		if err := s.withFile(ctx, func() error { return s.admitted(ctx, k, &e, t.admit) }); err != nil {
			return busy, err
		}
		err = s.inTurn(ctx, storage.Hosting, true, func(leave func()) error {
			// The key is reserved only inside the gate, or the function that is
			// there could not use it.
			r := &reservation{key: key, phase: hosting}
			if busy = s.reserve(r); busy.changed != nil {
				return nil
			}
			defer r.release()
			// With the key reserved and the file held, this look is the last word.
			if err := s.admitted(ctx, k, &e, t.admit); err != nil {
				return err
			}
			outcome = s.transact(&Tx{store: s, writable: true}, encoding(s, &t, fn, &v, &how), leave, func(tx *Tx) *storage.Op {
				r.enter(writing)
				return s.completeAtOnce(k, &t, &e, &how, tx)
			})
			return nil
		})
		return busy, err
	})
	rec, err := s.answer(ctx, k, &e, err)
	if err != nil {
		return replay[T](s, &t, &rec, err)
	} else if outcome != nil {
		var zero T
		return zero, false, outcome
	}
	return v, false, how.dropped
}

// encoding adapts fn to leave its value in v, and the ending that stores it in how.
func encoding[T any](s *Store, t *terms, fn func(*Tx) (T, error), v *T, how *ending) func(*Tx) error {
	return func(tx *Tx) (err error) {
		if *v, err = fn(tx); err == nil {
			*how = s.completion(encodeValue(s, t, v))
		}
		return err
	}
}

// completeAtOnce returns the op that writes tx and takes a reserved key straight
// from seen to Completed.
func (s *Store) completeAtOnce(k storage.Key, t *terms, seen *entry, how *ending, tx *Tx) *storage.Op {
	now, started := s.clock.Read()
	encode := func(now clock.Time) ([]byte, time.Duration) {
		from := seen
		if seen.item.Expiry <= now || t.force {
			from = &entry{}
		}
		body, _ := s.nextBody(t, from, started)
		body = completed(body, from.stepNames(), how.result, how.dropped)
		return body.Encode(), body.TTL
	}
	encoded, ttl := encode(now)
	return &storage.Op{Apply: func(commit *storage.Tx) (err error) {
		var current storage.Item
		if !commit.StillAbsent(k, seen.item.Absence) { // it may have expired, or been swept
			encoded, ttl = encode(commit.Now())
			current, err = commit.Get(k)
		}
		if err == nil {
			err = tx.apply(commit)
		}
		if err == nil {
			_, err = commit.Put(k, current.Version, stored(Completed, encoded, commit.Now(), ttl))
		}
		return err
	}}
}

// CompleteTx runs fn and completes the claim with its value, in one commit with
// its writes. fn is bound as in [DoTx]: it must not start another transaction.
//
// If fn does not get to run, or fails, nothing is written and the claim stays
// open. Otherwise the claim ends as with [Claim.Complete], and like that it takes
// no context. The value is stored as in [Do], whose function can end with
//
//	return idemstore.CompleteTx(claim, fn)
//
// An error of fn's own then counts as Do's function's, and can abort the claim,
// so make earlier work a [Step]. After any other failure the claim can only be
// completed or abandoned.
func CompleteTx[T any](c *Claim, fn func(*Tx) (T, error)) (T, error) {
	var v, zero T
	var how ending
	var ends bool
	s := c.store
	tx := &Tx{store: s, writable: true}
	err := values.Storable[T](s.codecFor(&c.terms))
	if c.outcome() != InProgress {
		return zero, ErrClaimDone
	} else if err == nil {
		err = s.inTurn(context.Background(), storage.Hosting|storage.Patient, true, func(leave func()) error {
			return s.transact(tx, encoding(s, &c.terms, fn, &v, &how), leave, func(tx *Tx) *storage.Op {
				how.with = tx.apply
				if ends = c.startEnding(&how); !ends {
					return nil
				}
				return &c.op
			})
		})
	}
	if !ends {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.thwarted = c.thwarted || !tx.over || tx.err != nil
		return zero, cmp.Or(err, ErrClaimDone)
	}
	c.mu.Lock()
	c.txEnding = &ending{state: Completed, result: how.result, dropped: how.dropped}
	c.mu.Unlock()
	if err = c.finishEnding(&how, err); errors.Is(err, ErrNotRecorded) {
		return zero, err
	}
	return v, err
}

// Update runs fn on the caller's data and commits its writes, unless it returns
// an error or panics. fn must not start another transaction: such a call fails
// with [ErrLocked] after [Options.LockTimeout]. Other methods of the store work.
//
// Transactions are serializable. Their functions run one at a time and never
// twice, and concurrent callers share commits. In a shared store, the file stays
// with this process while fn runs.
func (s *Store) Update(ctx context.Context, fn func(*Tx) error) error {
	if s.opts.ReadOnly {
		return storage.ErrReadOnly
	}
	return s.inTurn(ctx, storage.Hosting, true, func(leave func()) error {
		return s.transact(&Tx{store: s, writable: true}, fn, leave, func(tx *Tx) *storage.Op { return &storage.Op{Apply: tx.apply} })
	})
}

// View runs fn on the caller's data as it is on disk. fn must not start another
// transaction, as in [Store.Update]. Views run side by side, but transactions
// that write wait for them, so copy out what slow work needs.
func (s *Store) View(ctx context.Context, fn func(*Tx) error) error {
	return s.inTurn(ctx, storage.Hosting, false, func(func()) error {
		if !s.data.idle() {
			// Whether those commits succeed is their own callers' concern.
			if err := s.db.Enqueue(&storage.Op{Apply: func(*storage.Tx) error { return nil }}).Wait(ctx); err != nil {
				return err
			}
		}
		return (&Tx{store: s}).call(fn)
	})
}

// inTurn runs fn inside the gate, which it may leave early, and with the file
// held. The gate comes first, or a long queue for it would keep the file from
// other processes.
func (s *Store) inTurn(ctx context.Context, use storage.Use, write bool, fn func(leave func()) error) error {
	if err := s.enterGate(ctx, write); err != nil {
		return err
	}
	leave := sync.OnceFunc(s.data.gate.leave)
	defer leave()
	if err := s.hold(ctx, use); err != nil {
		return err
	}
	defer s.db.Release(use)
	return fn(leave)
}

// transact runs fn and, if it succeeds, commits the op that prepare returns,
// which must apply tx. A nil op commits nothing. It leaves the gate before it
// waits for the commit.
func (s *Store) transact(tx *Tx, fn func(*Tx) error, leave func(), prepare func(*Tx) *storage.Op) error {
	if err := tx.call(fn); err != nil {
		if leave(); len(tx.readFrom) > 0 && tx.err == nil {
			// The refusal may rest on writes that are not durable yet.
			tx.err = s.db.Update(context.Background(), tx.verify)
			return cmp.Or(tx.err, err)
		}
		return err
	}
	if tx.op = prepare(tx); tx.op == nil {
		return nil
	}
	s.data.publish(tx)
	defer s.data.retire(tx)
	pending := s.enqueue(tx.op)
	leave()
	_ = pending.Wait(context.Background()) // fails only if its context ends
	return tx.op.Err
}
