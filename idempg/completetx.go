package idempg

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/internal/backend"
	"github.com/idemstore/idemstore/internal/bridge"
)

// CompleteTx completes a held claim inside tx, and commits tx: the caller's rows
// and the result are recorded together, or neither is. It refuses a tx that is on
// another database than the store, or is a savepoint of another transaction.
// Whatever happens, tx has ended when CompleteTx returns.
//
// If the claim is lost, it rolls tx back and returns [idemstore.ErrClaimLost].
// After any other failure the claim stays open, to be completed again or
// abandoned; Abort then acts as Abandon. Above READ COMMITTED that includes
// SQLSTATE 40001 if tx's snapshot is older than the claim or its last step.
// If the commit's answer is lost, CompleteTx finds out what became of it.
//
// result is as for [idemstore.Claim.Complete], and one over the limit is dropped
// while tx commits. For a key that [idemstore.Do] will replay, it must be the
// value in msgpack.
func CompleteTx(c *idemstore.Claim, tx pgx.Tx, result []byte) error {
	var refusal error
	if isSavepoint(tx) {
		refusal = errSavepoint
	}
	return completeInTransaction(c, pgxTransaction{tx}, result, refusal)
}

// CompleteSQLTx is [CompleteTx] for a transaction of database/sql.
func CompleteSQLTx(c *idemstore.Claim, tx *sql.Tx, result []byte) error {
	return completeInTransaction(c, sqlTransaction{tx}, result, nil)
}

var errSavepoint = errors.New("idempg: CompleteTx must commit, and was given a savepoint of another transaction")

// completeInTransaction fails with refusal, unless that is nil.
func completeInTransaction(c *idemstore.Claim, tx transaction, result []byte, refusal error) error {
	defer rollBack(tx)
	return bridge.CompleteWith(c, result, func(b backend.Backend, write backend.Write) backend.Result {
		db, err := databaseOf("CompleteTx", b)
		if err = errors.Join(err, refusal); err != nil {
			return backend.Result{Err: err}
		}
		if err := db.enterWrite(context.Background()); err != nil {
			return backend.Result{Err: err}
		}
		defer db.writers.Done()
		outcome := db.completeAndCommit(tx, newChange(db.schema, write))
		if outcome.Err == nil {
			db.claims.end(write.Token, true)
		}
		return outcome
	})
}

// rollBack does nothing to a transaction that has ended.
func rollBack(tx transaction) {
	ctx, cancel := context.WithTimeout(context.Background(), connectTimeout)
	defer cancel()
	tx.rollback(ctx)
}

func (db *database) completeAndCommit(tx transaction, c change) backend.Result {
	ctx, cancel := context.WithTimeout(db.life, db.timing.patience())
	defer cancel()
	made, err := db.complete(ctx, tx, &c)
	if err != nil {
		return backend.Result{Err: withoutDeadline(err)}
	}
	if !made {
		return backend.Result{Conflict: true}
	}
	err = tx.commit(ctx)
	if err == nil {
		return backend.Result{}
	}
	rollBack(tx)
	return db.findOutcome(c, withoutDeadline(err))
}

// complete writes the completion in tx, unless the claim is lost.
func (db *database) complete(ctx context.Context, tx transaction, c *change) (made bool, err error) {
	if _, err := db.checkTransaction(ctx, tx); err != nil {
		return false, err
	}
	// If the commit never arrives, the server must not keep the key locked for good.
	limit := max(db.timing.grace, db.timing.attempt(0))
	if err := tx.exec(ctx, fmt.Sprint("SET LOCAL idle_in_transaction_session_timeout = ", limit.Milliseconds())); err != nil {
		return false, err
	}
	if err := db.lockKey(ctx, tx, c.Key, func() error { return nil }); err != nil {
		return false, err
	}
	return tx.write(ctx, db.txSQL.complete, c.values())
}

// findOutcome learns whether a commit that returned commitErr was made after all.
// Its transaction holds the key until the server has decided.
func (db *database) findOutcome(c change, commitErr error) backend.Result {
	var stored storedRow
	err := db.retry(db.life, func(int) error {
		found, err := db.read(db.life, c.Key, probing)
		stored = *found.row()
		if found.held {
			return errKeyLocked
		}
		return err
	})
	if err != nil {
		return backend.Result{Err: fmt.Errorf("the commit may or may not have been made: %w", errors.Join(commitErr, err))}
	}
	if stored.version() != c.version {
		return backend.Result{Err: commitErr}
	}
	// Writing it again makes sure that standbys have it, and so all that came before.
	c.replaces = c.version
	c.If, c.Seen = backend.IfUnchanged, stored.row.Version
	again := &pendingWrite{change: c, next: updating, result: new(backend.Result)}
	db.drive(db.life, []*pendingWrite{again}, db.timing.patience())
	if again.result.Err != nil {
		return backend.Result{Err: fmt.Errorf("the commit was made, and may not be on the standbys: %w", again.result.Err)}
	}
	return backend.Result{}
}
