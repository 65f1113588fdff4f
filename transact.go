package idemstore

import (
	"context"

	"github.com/idemstore/idemstore/internal/backend"
	"github.com/idemstore/idemstore/internal/userdata"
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
	if s.data == nil {
		return v, false, needsFile("DoTx", "idempg.DoTx")
	}
	options, err := s.beginOptions(key, opts)
	if err != nil {
		return v, false, err
	}
	if err := values.Storable[T](options.codec); err != nil {
		return v, false, err
	}
	started := s.startTiming()
	var txErr error // kept apart from the key's refusals, which it may wrap
	row, err := s.attempt(ctx, key, options.wait, func() (backend.Row, error) {
		return s.tryTx(ctx, key, &options, func(tx *Tx, r *reservation, row *backend.Row) {
			v, txErr = completeInTx(s, tx, r, row, &options, fn)
		})
	})
	record, err := s.answer(ctx, started, &row, err)
	if err != nil {
		return replay[T](s, options.codec, &record, err)
	}
	return v, false, txErr
}

// txWork is given a transaction, a reserved key, and the key's claimable row.
type txWork func(*Tx, *reservation, *backend.Row)

// tryTx runs work, or returns the row that stands in the way.
func (s *Store) tryTx(ctx context.Context, key string, options *beginOptions, work txWork) (backend.Row, error) {
	row, err := s.getRow(ctx, key)
	for err == nil {
		if refusal := checkClaimable(&row, options); refusal != nil {
			return row, refusal
		}
		var other *rival
		row, other, err = s.reserveInTx(ctx, key, options, work)
		if other == nil {
			return row, err
		}
		row, err = s.rowAfter(ctx, key, other)
	}
	return backend.Row{}, err
}

// reserveInTx begins a transaction and runs work, unless a rival has the key or
// its row refuses. The key is reserved only once the transaction has its turn, or
// the function of an earlier one could not use it.
func (s *Store) reserveInTx(ctx context.Context, key string, options *beginOptions, work txWork) (backend.Row, *rival, error) {
	tx, err := s.beginTx(ctx, userdata.Write)
	if err != nil {
		return backend.Row{}, nil, err
	}
	defer tx.data.End()
	r := &reservation{key: key, phase: transacting, active: &s.active}
	if other, err := s.locks.reserve(r); other != nil || err != nil {
		return backend.Row{}, other, err
	}
	defer r.release()

	// With the key reserved and other processes kept out, this look is the last word.
	row, err := s.getRow(ctx, key)
	if err == nil {
		err = checkClaimable(&row, options)
	}
	if err == nil {
		work(tx, r, &row)
	}
	return row, nil, err
}

// completeInTx runs fn, and commits its writes with the row's completion.
func completeInTx[T any](s *Store, tx *Tx, r *reservation, row *backend.Row, options *beginOptions, fn func(*Tx) (T, error)) (T, error) {
	var zero T
	v, done, err := callForValue(s, tx, options.codec, fn)
	if err != nil {
		return zero, err
	}
	write := completeAtOnceWrite(row, options, done)
	afresh := completeAtOnceWrite(&backend.Row{Key: row.Key}, options, done)
	r.enter(writing)
	if result := tx.data.Commit(&write, &afresh); result.Err != nil {
		return zero, result.Err
	}
	return v, done.dropped
}

// callForValue runs fn, and returns its value with the ending that stores it.
func callForValue[T any](s *Store, tx *Tx, codec Codec, fn func(*Tx) (T, error)) (v T, done ending, err error) {
	err = tx.call(func(tx *Tx) (err error) {
		v, err = fn(tx)
		return err
	})
	if err != nil {
		return v, ending{}, err
	}
	return v, valueCompletion(s, codec, &v), nil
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
	var zero T
	ctx := context.Background()
	s := c.store
	if c.outcome() != InProgress {
		return zero, ErrClaimDone
	}
	if s.data == nil {
		return zero, c.failCompletion(needsFile("CompleteTx", "idempg.CompleteTx"))
	}
	if err := values.Storable[T](c.codec); err != nil {
		return zero, c.failCompletion(err)
	}
	tx, err := s.beginTx(ctx, userdata.WriteEnding)
	if err != nil {
		return zero, c.failCompletion(err)
	}
	defer tx.data.End()
	if err := c.confirm(ctx); err != nil {
		return zero, c.failCompletion(err)
	}

	v, done, err := callForValue(s, tx, c.codec, fn)
	if tx.err != nil {
		return zero, c.failCompletion(err)
	}
	if err != nil {
		return zero, err
	}
	write, ok := c.startEnding(done)
	if !ok {
		return zero, ErrClaimDone
	}
	c.reservation.enter(writing)
	result := tx.data.Commit(&write, nil)
	if err := c.finishEnding(&result); err != nil {
		return zero, err
	}
	return v, done.dropped
}

// Update runs fn on the caller's data and commits its writes, unless it returns
// an error or panics. fn must not start another transaction: such a call fails
// with [ErrLocked] after [Options.LockTimeout]. Other methods of the store work.
//
// Transactions are serializable. Their functions run one at a time and never
// twice, and concurrent callers share commits. In a shared store, the file stays
// with this process while fn runs.
func (s *Store) Update(ctx context.Context, fn func(*Tx) error) error {
	if s.data == nil {
		return needsFile("Update", "a transaction of your own")
	}
	tx, err := s.beginTx(ctx, userdata.Write)
	if err != nil {
		return err
	}
	defer tx.data.End()
	if err := tx.call(fn); err != nil {
		return err
	}
	return tx.data.Commit(nil, nil).Err
}

// View runs fn on the caller's data as it is on disk. fn must not start another
// transaction, as in [Store.Update]. Views run side by side, but transactions
// that write wait for them, so copy out what slow work needs.
func (s *Store) View(ctx context.Context, fn func(*Tx) error) error {
	if s.data == nil {
		return needsFile("View", "a transaction of your own")
	}
	tx, err := s.beginTx(ctx, userdata.Read)
	if err != nil {
		return err
	}
	defer tx.data.End()
	return tx.call(fn)
}

func (s *Store) beginTx(ctx context.Context, mode userdata.Mode) (*Tx, error) {
	if s.opts.ReadOnly && mode != userdata.Read {
		return nil, ErrReadOnly
	}
	data, err := s.data.Begin(ctx, mode)
	if err != nil {
		return nil, err
	}
	if err := s.checkOpen(ctx); err != nil {
		data.End()
		return nil, err
	}
	return &Tx{data: data, readOnly: mode == userdata.Read, maxValueSize: s.opts.MaxResultSize}, nil
}
