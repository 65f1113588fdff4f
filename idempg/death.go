package idempg

import (
	"context"
	"fmt"
)

// An owner is dead once its row has left the table owners, and that is final.
// Close removes the row. Otherwise whoever meets one of its claims does, if
//
//   - its lock is free, so it has no session, and
//   - its last heartbeat is older than its grace, by the server's clock.
//
// A restart frees every lock and stops every heartbeat. So a heartbeat from before
// it does not count, and neither does a missing one: whoever notices writes one
// in its place, from which the grace starts again.

const (
	heartbeatCounts = `h.seen_at > pg_postmaster_start_time()`
	// graceIsOver adds to the grace the time between heartbeats, and time to reconnect.
	graceIsOver = `h.seen_at + 1.2 * o.grace < clock_timestamp()`
)

// ownerFinding returns the [finding] for the row k. A read-only store cannot
// remove an owner, so it shows what another store would conclude. Nor can it write
// a heartbeat, so after a clean restart it counts the grace from the server's start.
func ownerFinding(readOnly bool) string {
	verdict := fmt.Sprintf(`CASE WHEN %s AND NOT %s THEN %d ELSE %d END`, heartbeatCounts, graceIsOver, ownerAlive, ownerSilent)
	if readOnly {
		const restartIsOver = `pg_postmaster_start_time() + 1.2 * o.grace < clock_timestamp()`
		verdict = fmt.Sprintf(`CASE WHEN (%s AND %s) IS NOT TRUE THEN %[3]d
			WHEN NOT pg_try_advisory_lock(o.id) THEN %[3]d WHEN pg_advisory_unlock(o.id) THEN %[4]d END`,
			restartIsOver, graceIsOver, ownerAlive, ownerDead)
	}
	return fmt.Sprintf(`CASE WHEN k.state <> 1 THEN %d ELSE coalesce((
		SELECT %s FROM {schema}.owners o LEFT JOIN {schema}.heartbeats h ON h.owner = o.id WHERE o.id = k.owner), %d) END`,
		ownerAlive, verdict, ownerDead)
}

const restartGraceSQL = `
	INSERT INTO {schema}.heartbeats (owner, seen_at)
	SELECT o.id, clock_timestamp() FROM {schema}.owners o
	WHERE NOT EXISTS (SELECT FROM {schema}.heartbeats h WHERE h.owner = o.id AND ` + heartbeatCounts + `)
	ORDER BY o.id FOR KEY SHARE SKIP LOCKED
	ON CONFLICT (owner) DO UPDATE SET seen_at = excluded.seen_at`

// burySQL holds each owner's lock until it commits, so an owner that comes back
// meanwhile waits and then learns the verdict. It deletes the heartbeat first, so
// that one which has just been renewed is checked again.
const burySQL = `
	WITH dead AS (
		DELETE FROM {schema}.heartbeats h USING {schema}.owners o
		WHERE CASE WHEN o.id = h.owner AND ` + heartbeatCounts + ` AND ` + graceIsOver + `
			THEN pg_try_advisory_xact_lock(o.id) END
		RETURNING h.owner
	)
	DELETE FROM {schema}.owners WHERE id = ANY (ARRAY(SELECT owner FROM dead))`

// buryDeadOwners reports whether it has succeeded, so that a row is worth reading
// again. If not, the claims of dead owners stay in progress until the next look,
// so a call that has been cut short meanwhile must not show them.
//
// Stores take turns at it. Otherwise one would take another's hold on an owner's
// lock for a sign of life.
func (db *database) buryDeadOwners(ctx context.Context) bool {
	if db.config.ReadOnly {
		return false
	}
	err := db.run(ctx, 0,
		query{sql: ownTag + "SELECT pg_advisory_xact_lock($1::bigint)", args: []any{db.schema.burialLock()}},
		query{sql: ownTag + db.schema.qualify(restartGraceSQL)},
		query{sql: ownTag + db.schema.qualify(burySQL)})
	switch {
	case err == nil, ctx.Err() != nil:
	case isTransient(err):
		signal(db.blocked)
	default:
		db.config.Logger.Error("idempg: looking for dead owners failed", "error", err)
	}
	return err == nil
}
