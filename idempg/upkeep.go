package idempg

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/idemstore/idemstore/internal/backend"
	"github.com/idemstore/idemstore/internal/storeerr"
)

// sweepRows is how many rows one transaction removes.
const sweepRows = 1000

// sweepSQL lets any number of stores sweep at once. It uses now(), because
// clock_timestamp() cannot bound the scan of an index.
var sweepSQL = fmt.Sprintf(`
	WITH removed AS (
		DELETE FROM {schema}.keys WHERE key = ANY (ARRAY(
			SELECT key FROM {schema}.keys WHERE expires_at <= now()
			ORDER BY expires_at LIMIT %d FOR UPDATE SKIP LOCKED))
		RETURNING 1
	)
	SELECT count(*) FROM removed`, sweepRows)

// Sweep implements [backend.Backend].
func (db *database) Sweep(ctx context.Context) (removed int, err error) {
	if db.config.ReadOnly {
		return 0, storeerr.ErrReadOnly
	}
	for count := sweepRows; count == sweepRows; removed += count {
		err := db.retry(ctx, func(failures int) (err error) {
			count, err = db.sweepOnce(ctx, failures)
			return err
		})
		if err != nil {
			return removed, err
		}
	}
	db.buryDeadOwners(ctx) // also those that left no claim for anybody to find
	return removed, nil
}

func (db *database) sweepOnce(ctx context.Context, failures int) (removed int, err error) {
	if removed, err = db.count(ctx, failures, sweepSQL); err != nil {
		return 0, err
	}
	db.swept.Add(int64(removed))
	return removed, nil
}

// count runs a statement that returns one number.
func (db *database) count(ctx context.Context, failures int, sql string, args ...any) (n int, err error) {
	err = db.run(ctx, failures, query{ownTag + db.schema.qualify(sql), args, func(row pgx.Row) error { return row.Scan(&n) }})
	return n, err
}

// Stats implements [backend.Backend]. Counting reads every key, so it has no time
// limit but ctx, and calls take turns in order to leave the lanes their connections.
func (db *database) Stats(ctx context.Context) (backend.Stats, error) {
	sql := ownTag + db.schema.qualify(`
		WITH unfinished AS MATERIALIZED (
			SELECT CASE WHEN `+ownerFinding(db.config.ReadOnly)+` = `+fmt.Sprint(ownerDead)+` THEN 3 ELSE k.state END AS state
			FROM {schema}.keys k WHERE k.state <> 2
		)
		SELECT count(*) FILTER (WHERE state = 1), count(*) FILTER (WHERE state = 3), count(*) FILTER (WHERE state = 4),
			(SELECT count(*) FROM {schema}.keys) - count(*),
			(SELECT sum(pg_total_relation_size(c.oid))::bigint
				FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
				WHERE n.nspname = convert_from($1::bytea, pg_client_encoding())::name AND c.relname IN ('keys', 'steps'))
		FROM unfinished`)
	select {
	case db.counting <- struct{}{}:
		defer func() { <-db.counting }()
	case <-ctx.Done():
		return backend.Stats{}, ctx.Err()
	}
	allowScan := query{sql: ownTag + "SELECT set_config('enable_seqscan', 'on', true)"}
	var stats backend.Stats
	err := db.retry(ctx, func(int) error {
		db.buryDeadOwners(ctx)
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(db.open, cancel)()
		return db.conns.transact(ctx, allowScan, query{sql, []any{[]byte(db.schema.name)}, func(row pgx.Row) error {
			return row.Scan(&stats.InProgress, &stats.Interrupted, &stats.Aborted, &stats.Completed, &stats.Size)
		}})
	})
	stats.Commits = db.commits.Load()
	stats.Swept = db.swept.Load()
	return stats, err
}

// stalledSQL ends the sessions that have taken locks for a store's transaction
// and then waited long for its client. A connection that is lost in the middle of
// a pipeline leaves one, and none of the server's own timeouts applies to it.
const stalledSQL = `
	SELECT count(pg_terminate_backend(a.pid)) FROM pg_catalog.pg_stat_activity a
	WHERE a.datname = current_database() AND starts_with(a.query, '` + ownTag + `')
		AND a.xact_start IS NOT NULL AND a.wait_event_type = 'Client'
		AND a.state_change < clock_timestamp() - $1::bigint * interval '1 microsecond'
		AND pg_has_role(a.usesysid, 'USAGE')
		AND (a.backend_xid IS NOT NULL OR a.pid IN (SELECT pid FROM pg_catalog.pg_locks WHERE locktype = 'advisory'))`

// endStalledSessions looks for them whenever a write may be blocked by one.
func (db *database) endStalledSessions() {
	for {
		select {
		case <-db.life.Done():
			return
		case <-db.blocked:
		}
		ended, err := db.count(db.life, 0, stalledSQL, db.timing.attempt(0).Microseconds())
		switch {
		case err != nil && !isTransient(err):
			db.config.Logger.Error("idempg: looking for stalled sessions failed", "error", err)
		case err == nil && ended > 0:
			db.config.Logger.Warn("idempg: ended sessions that held keys for a client that had gone", "count", ended)
		}
		_ = sleep(db.life, db.timing.stalled()) // the next round notices the end
	}
}
