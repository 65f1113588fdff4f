package idempg

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/internal/backend"
	"github.com/idemstore/idemstore/internal/bridge"
	"github.com/idemstore/idemstore/internal/values"
)

// DoTx runs fn once for key, inside the caller's transaction. The key is recorded
// if and only if tx commits, so it is never left interrupted. In return fn must
// have no effect outside tx. DoTx refuses a tx that is not on the store's database.
//
// If fn fails or panics, what it did in tx is undone and the key is not recorded,
// even if the caller then commits. The one error beside which both stand is
// [idemstore.ErrResultDropped]. Options, replays and the encoding of the value
// are as in [idemstore.Do]. If the key itself cannot be written, DoTx may roll
// all of tx back.
//
// Until tx ends, a duplicate gets [idemstore.ErrInProgress], or waits if it has
// [idemstore.WithWait]. Above READ COMMITTED, a duplicate whose snapshot is older
// than the first call's commit fails with SQLSTATE 40001 before fn runs: retry its
// transaction, as for any serialization failure.
func DoTx[T any](ctx context.Context, s *idemstore.Store, tx pgx.Tx, key string,
	fn func(context.Context) (T, error), opts ...idemstore.Option,
) (v T, replayed bool, err error) {
	return doInTransaction(ctx, s, pgxTransaction{tx}, key, fn, opts)
}

// DoSQLTx is [DoTx] for a transaction of database/sql.
func DoSQLTx[T any](ctx context.Context, s *idemstore.Store, tx *sql.Tx, key string,
	fn func(context.Context) (T, error), opts ...idemstore.Option,
) (v T, replayed bool, err error) {
	return doInTransaction(ctx, s, sqlTransaction{tx}, key, fn, opts)
}

func doInTransaction[T any](ctx context.Context, s *idemstore.Store, tx transaction, key string,
	fn func(context.Context) (T, error), opts []idemstore.Option,
) (v T, replayed bool, err error) {
	var zero T
	db, err := databaseOf("DoTx", bridge.BackendOf(s))
	if err != nil {
		return zero, false, err
	}
	call, err := bridge.NewCall(ctx, s, key, opts)
	if err != nil {
		return zero, false, err
	}
	codec, storeCodec := call.Codecs()
	if err := values.Storable[T](codec); err != nil {
		return zero, false, err
	}

	k := &keyedTransaction{db: db, tx: tx, key: key, call: call, identity: tx.identity()}
	defer k.end(ctx)
	row, err := k.take(ctx)
	if err != nil {
		k.end(ctx) // Answer may write the row
		call.Answer(&row, err)
		if !errors.Is(err, idemstore.ErrCompleted) {
			return zero, false, err
		}
		if !row.ResultDropped {
			v, err = values.Decode[T](row.Result, codec, storeCodec)
		}
		return v, true, err
	}
	defer call.Answer(&row, nil)

	workCtx, endWork := call.WorkContext()
	defer endWork()
	v, err = fn(workCtx)
	if err != nil {
		return zero, false, err
	}
	result, encodeErr := values.Encode(codec, &v, s.MaxResultSize())
	write, dropped := call.Complete(&row, result, encodeErr)
	if err := k.complete(ctx, write); err != nil {
		return zero, false, fmt.Errorf("idempg: record the key: %w", err)
	}
	return v, false, dropped
}

// A keyedTransaction is one call of DoTx. All that it writes and locks is inside
// a savepoint, and stays only if the key is completed.
type keyedTransaction struct {
	db       *database
	tx       transaction
	key      string
	call     bridge.Call
	identity any // of tx, which may not say once it has ended

	savepoint string // empty unless one is open
	finish    func() // tells Shutdown that the call is over; nil if it need not
}

// A txKey names a key within one transaction.
type txKey struct {
	transaction any
	key         string
}

var errOwnKey = fmt.Errorf("%w: the call is part of that key's own transaction, and would wait for itself", idemstore.ErrInProgress)

// errStaleSnapshot is what the server would say if it could see the row.
var errStaleSnapshot = &pgconn.PgError{
	Severity: "ERROR",
	Code:     serializationFailure,
	Message:  "could not serialize access: the idempotency key has changed since the transaction's snapshot",
}

// take makes the key this call's, and returns the row that it had. Or it returns
// the row that stands in the way.
func (k *keyedTransaction) take(ctx context.Context) (backend.Row, error) {
	if _, nested := k.db.transactions.Load(txKey{k.identity, k.key}); nested {
		return heldRow(k.key), errOwnKey
	}
	var missed *backend.Version // of the row over which the last write was not made
	for read := k.firstRead; ; read = k.read {
		stored, err := read(ctx)
		if err != nil {
			return backend.Row{}, err
		}
		row := stored.judged(k.key)
		refusal := k.call.Check(&row)
		if errors.Is(refusal, idemstore.ErrInProgress) {
			if err := k.awaitClaim(ctx, &row); err != nil {
				return row, err
			}
			continue
		}
		if refusal != nil {
			return row, refusal
		}
		if err := k.lock(ctx); err != nil {
			return heldRow(k.key), err
		}
		made, err := k.writePlaceholder(ctx, &stored, &row)
		switch {
		case err != nil:
			return backend.Row{}, err
		case made:
			k.db.transactions.Store(txKey{k.identity, k.key}, k)
			return row, nil
		case missed != nil && *missed == stored.row.Version:
			return backend.Row{}, errStaleSnapshot
		}
		missed = &stored.row.Version
	}
}

// firstRead stays in tx if it can, since behind a pooler the callers' transactions
// may have every connection. But under SERIALIZABLE a new key's read would lock a
// page of the index, and transactions on neighbouring keys would fail each other.
func (k *keyedTransaction) firstRead(ctx context.Context) (storedRow, error) {
	isSerializable, err := k.db.checkTransaction(ctx, k.tx)
	if err != nil {
		return storedRow{}, err
	}
	if !isSerializable {
		return k.read(ctx)
	}
	found, err := k.db.read(ctx, k.key, glancing)
	if err != nil || !found.row().exists {
		return storedRow{}, err
	}
	return k.read(ctx)
}

// read looks in tx, which sees its own keys. An unfinished row is judged outside,
// where no old snapshot can hide that its claim has ended.
func (k *keyedTransaction) read(ctx context.Context) (storedRow, error) {
	stored, err := k.db.readIn(ctx, k.tx, k.key)
	if err != nil || !stored.needsJudging() {
		return stored, err
	}
	found, err := k.db.read(ctx, k.key, reading)
	return *found.row(), err
}

func (k *keyedTransaction) awaitClaim(ctx context.Context, row *backend.Row) error {
	k.end(ctx) // the claim's ending needs the key's lock
	if err := k.call.Wait(); err != nil {
		return err
	}
	return k.db.Wait(ctx, k.key, row.Version)
}

func (k *keyedTransaction) lock(ctx context.Context) error {
	if k.savepoint != "" {
		return nil
	}
	finish, err := k.call.Start()
	if err != nil {
		return err
	}
	k.finish = finish
	// The name is its own, so that no savepoint of fn's can be mistaken for it.
	savepoint := fmt.Sprint("idempg_", randomID())
	if err := k.tx.exec(ctx, "SAVEPOINT "+savepoint); err != nil {
		return err
	}
	k.savepoint = savepoint
	return k.db.lockKey(ctx, k.tx, k.key, k.call.Wait)
}

// writePlaceholder takes the row before fn runs, so that a stale snapshot fails
// first. It writes it as interrupted, which is the truth if fn itself commits.
func (k *keyedTransaction) writePlaceholder(ctx context.Context, stored *storedRow, row *backend.Row) (made bool, err error) {
	write, _ := k.call.Complete(row, nil, nil) // nothing is too large
	write.Content.State = backend.Interrupted
	write.ExpiresIn = backend.Forever
	write.KeepSteps = len(write.Content.StepNames) > 0
	c := newChange(k.db.schema, write)
	if stored.expired {
		c.replaces = stored.version()
	}
	if stored.exists {
		return k.tx.write(ctx, k.db.txSQL.update, c.conditionalValues())
	}
	return k.tx.write(ctx, k.db.txSQL.insert, c.values())
}

// complete releases the savepoint first, which fails if fn has ended or broken tx.
// From then on only all of tx can be undone.
func (k *keyedTransaction) complete(ctx context.Context, write backend.Write) error {
	if err := k.tx.exec(ctx, "RELEASE SAVEPOINT "+k.savepoint); err != nil {
		return err
	}
	k.savepoint = ""
	c := newChange(k.db.schema, write)
	made, err := k.tx.write(ctx, k.db.txSQL.complete, c.values())
	if made {
		return nil
	}
	rollBack(k.tx)
	return cmp.Or(err, errors.New("the function has changed the key's row"))
}

// end undoes whatever has not been completed. If it cannot, it rolls all of tx
// back, so that not even a careless commit keeps fn's rows without the key.
func (k *keyedTransaction) end(ctx context.Context) {
	k.db.transactions.CompareAndDelete(txKey{k.identity, k.key}, k)
	if k.savepoint != "" {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), k.db.timing.attempt(0))
		defer cancel()
		if k.tx.exec(ctx, "ROLLBACK TO SAVEPOINT "+k.savepoint) != nil || k.tx.exec(ctx, "RELEASE SAVEPOINT "+k.savepoint) != nil {
			k.tx.rollback(ctx)
		}
		k.savepoint = ""
	}
	if k.finish != nil {
		k.finish()
		k.finish = nil
	}
}
