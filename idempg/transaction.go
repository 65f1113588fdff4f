package idempg

import (
	"context"
	"database/sql"
	"encoding/hex"
	"errors"
	"fmt"
	"reflect"

	"github.com/jackc/pgx/v5"

	"github.com/idemstore/idemstore/internal/backend"
)

// A transaction is a caller's, from either driver. Its statements go the way of
// the caller's own, so they take and return only plain values.
type transaction interface {
	exec(ctx context.Context, sql string) error
	// write reports whether the statement wrote or returned a row.
	write(ctx context.Context, sql string, args []any) (made bool, err error)
	queryRow(ctx context.Context, sql string, args ...any) pgx.Row
	commit(ctx context.Context) error
	rollback(ctx context.Context)
	// identity is equal for the handles of one transaction on the server.
	identity() any
}

type pgxTransaction struct{ pgx.Tx }

func (t pgxTransaction) exec(ctx context.Context, sql string) error {
	_, err := t.Exec(ctx, sql)
	return err
}

func (t pgxTransaction) write(ctx context.Context, sql string, args []any) (bool, error) {
	tag, err := t.Exec(ctx, sql, args...)
	return err == nil && tag.RowsAffected() > 0, err
}

func (t pgxTransaction) queryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	return t.QueryRow(ctx, sql, args...)
}

func (t pgxTransaction) commit(ctx context.Context) error { return t.Commit(ctx) }

// rollback fails only if the transaction is over already, or its connection is closed.
func (t pgxTransaction) rollback(ctx context.Context) { _ = t.Rollback(ctx) }

func (t pgxTransaction) identity() any { return t.Conn() }

// isSavepoint reports whether tx came from another's Begin, so that its Commit
// commits nothing. Only its type shows that.
func isSavepoint(tx pgx.Tx) bool { return reflect.TypeOf(tx).String() == "*pgx.dbSimulatedNestedTx" }

type sqlTransaction struct{ *sql.Tx }

func (t sqlTransaction) exec(ctx context.Context, sql string) error {
	_, err := t.ExecContext(ctx, sql)
	return err
}

func (t sqlTransaction) write(ctx context.Context, sql string, args []any) (bool, error) {
	result, err := t.ExecContext(ctx, sql, args...)
	if err != nil {
		return false, err
	}
	rows, err := result.RowsAffected()
	return rows > 0, err
}

func (t sqlTransaction) queryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	return t.QueryRowContext(ctx, sql, args...)
}

func (t sqlTransaction) commit(context.Context) error { return t.Commit() }

func (t sqlTransaction) rollback(context.Context) { _ = t.Rollback() }

func (t sqlTransaction) identity() any { return t.Tx }

// txStatements is the SQL that runs in a caller's transaction, for one schema.
type txStatements struct {
	read, insert, update, complete string
}

func newTxStatements(s schema) txStatements {
	return txStatements{
		read: s.qualify(`
			SELECT encode(key, 'hex'), version, owner, claim, state, ttl_ns, attempts, started_at, expires_at, now,
				encode(fingerprint, 'hex'), encode(note, 'hex'), encode(result, 'hex'), result_dropped,
				encode(step_names, 'hex'), finding
			FROM (SELECT ` + unjudgedColumns + ` FROM {schema}.keys k WHERE k.key = $1::bytea) k`),
		insert:   s.qualify(insertSQL),
		update:   s.qualify(updateSQL),
		complete: s.qualify(completeOneSQL),
	}
}

// readIn returns key's row as tx sees it, or the zero row.
func (db *database) readIn(ctx context.Context, tx transaction, key string) (storedRow, error) {
	stored, err := scanRow(hexRow{tx.queryRow(ctx, db.txSQL.read, []byte(key))})
	if errors.Is(err, sql.ErrNoRows) { // pgx's own matches it too
		return storedRow{}, nil
	}
	return stored, errors.Join(err, stored.damage)
}

// A hexRow has its bytes in hexadecimal. The caller's driver may get rows as text,
// and pgx cannot read bytea so unless the setting bytea_output has its default.
type hexRow struct{ pgx.Row }

func (r hexRow) Scan(targets ...any) error {
	err := r.Row.Scan(targets...)
	for _, target := range targets {
		if data, isBytes := target.(*[]byte); isBytes && err == nil {
			*data, err = hex.AppendDecode(nil, *data)
		}
	}
	return err
}

// A lockOutcome is the answer of [tryLockSQL].
type lockOutcome int64

const (
	lockTaken lockOutcome = iota
	lockWithTransaction
	lockWithBatch
)

// tryLockSQL takes a key's two locks, or says who has them.
var tryLockSQL = fmt.Sprintf(`
	SELECT CASE WHEN pg_try_advisory_xact_lock($1::bigint)
		THEN CASE WHEN pg_advisory_xact_lock($1::bigint + 1)::text = '' THEN %d END
		WHEN %s THEN %d ELSE %d END, %s`,
	lockTaken, isHeld("$1::bigint"), lockWithTransaction, lockWithBatch, durableCommit(true))

// lockKey takes key's locks for the rest of tx. It waits for a store's batch, which
// is brief. If another caller's transaction has the key, it waits only if mayWait
// returns nil, and then on the server, which can detect a deadlock.
func (db *database) lockKey(ctx context.Context, tx transaction, key string, mayWait func() error) error {
	lock := db.schema.keyLock(key)
	var backoff backoff
	for {
		var outcome int64
		var ignored sql.NullString
		if err := tx.queryRow(ctx, tryLockSQL, lock).Scan(&outcome, &ignored); err != nil {
			return err
		}
		var err error
		switch lockOutcome(outcome) {
		case lockTaken:
			return nil
		case lockWithBatch:
			signal(db.blocked) // at once, since the caller may not wait long
			err = backoff.pause(ctx)
		case lockWithTransaction:
			if err = mayWait(); err == nil {
				err = tx.exec(ctx, fmt.Sprintf("SELECT pg_advisory_xact_lock(%d)", lock))
			}
		}
		if err != nil {
			return err
		}
	}
}

// databaseOf returns the back end of a store that call was given.
func databaseOf(call string, b backend.Backend) (*database, error) {
	db, ok := b.(*database)
	if !ok {
		return nil, fmt.Errorf("idempg: %[1]s needs a store in PostgreSQL; on a file use idemstore.%[1]s: %[2]w", call, errors.ErrUnsupported)
	}
	return db, nil
}
