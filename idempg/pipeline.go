package idempg

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

// A query is a statement, with what to do for each row that it returns.
type query struct {
	sql  string
	args []any // each is nil, an int64, a []byte, a bool or an array
	each func(pgx.Row) error
}

// settingsSQL applies what the store's statements rely on, to the transaction if
// isLocal is set and else to the session. It also says if the server is a standby.
//
// A plan that was made for an empty table must not scan it once it is full, and
// planning each batch afresh would cost more than running it.
func settingsSQL(isLocal bool) string {
	return ownTag + fmt.Sprintf(`SELECT pg_is_in_recovery(),
		set_config('default_transaction_isolation', 'read committed', %[1]t),
		set_config('plan_cache_mode', 'force_generic_plan', %[1]t),
		set_config('enable_seqscan', 'off', %[1]t),
		set_config('enable_bitmapscan', 'off', %[1]t),
		set_config('jit', 'off', %[1]t),
		set_config('client_min_messages', 'warning', %[1]t), `, isLocal) + durableCommit(isLocal)
}

// durableCommit raises synchronous_commit where a commit would skip the disk or
// a synchronous standby.
func durableCommit(isLocal bool) string {
	return fmt.Sprintf(`CASE WHEN current_setting('synchronous_commit') IN ('off', 'local')
		THEN set_config('synchronous_commit', 'on', %t) END`, isLocal)
}

var (
	errStandby = errors.New("the server is a standby, and a store needs the primary")
	// errUnreplicated is for a commit that reports success, though its wait for
	// a synchronous standby was cancelled.
	errUnreplicated = errors.New("a commit may not have reached the synchronous standby")
)

func refuseStandby(row pgx.Row) error {
	var standby bool
	if err := row.Scan(&standby, nil, nil, nil, nil, nil, nil, nil); err != nil {
		return err
	}
	if standby {
		return errStandby
	}
	return nil
}

// Behind a pooler no setting outlasts a transaction, so each has to make its own.
var (
	pooledBegin = []query{
		{sql: ownTag + "BEGIN ISOLATION LEVEL READ COMMITTED"},
		{sql: settingsSQL(true), each: refuseStandby},
	}
	pooledCommit = query{sql: ownTag + "COMMIT"}
)

var allBinary = []int16{pgtype.BinaryFormatCode}

// transact runs queries as one transaction, in one round trip. Their rows arrive
// before the commit, so they count only if it returns nil.
func transact(ctx context.Context, conn *pgx.Conn, queries []query) error {
	state := stateOf(conn.PgConn())
	if !state.direct {
		queries = append(append(pooledBegin[:len(pooledBegin):len(pooledBegin)], queries...), pooledCommit)
	}
	state.unreplicated = false
	if err := pipeline(ctx, conn, queries); err != nil {
		return err
	}
	if state.unreplicated {
		return errUnreplicated
	}
	return nil
}

// pipeline sends queries together. It goes beneath pgx's query modes, most of
// which fail behind a pooler or send bytes as text.
func pipeline(ctx context.Context, conn *pgx.Conn, queries []query) error {
	prepares := stateOf(conn.PgConn()).prepares
	var batch pgconn.Batch
	for _, q := range queries {
		params := encodeParams(q.args)
		if !prepares {
			batch.ExecParams(q.sql, params, nil, allBinary, allBinary)
			continue
		}
		statement, err := conn.Prepare(ctx, q.sql, q.sql)
		if err != nil {
			return err
		}
		batch.ExecStatement(statement, params, allBinary, allBinary)
	}

	results := conn.PgConn().ExecBatch(ctx, &batch)
	for i := 0; results.NextResult(); i++ {
		if err := readRows(pgx.RowsFromResultReader(conn.TypeMap(), results.ResultReader()), queries[i].each); err != nil {
			_ = results.Close() // it has the same error, or a later one
			return err
		}
	}
	return results.Close()
}

func readRows(rows pgx.Rows, each func(pgx.Row) error) error {
	defer rows.Close()
	for each != nil && rows.Next() {
		if err := each(rows); err != nil {
			return err
		}
	}
	rows.Close()
	return rows.Err()
}
