package idempg

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
)

// A store proves that it is alive by an advisory lock, which a session of its own
// holds in an open transaction. A session's lock would not do: behind a pooler it
// stays with the server's session, whoever uses that next. The lock is shared, so
// that a new session can take it while the server still keeps a lost one.
//
// Each heartbeat commits and at once begins again. It uses the simple protocol,
// which leaves no snapshot to hold up vacuum.

// A session is a connection that holds the owner's lock.
type session struct {
	db    *database
	conn  *pgx.Conn
	id    uint64
	isNew bool // the store has yet to go by id
}

var errBuried = errors.New("the store was taken for dead")

// openSession makes a first heartbeat, under a new id if the store has none.
// It sets dialing while it goes through the hosts.
func (db *database) openSession(ctx context.Context, dialing *atomic.Bool) (*session, error) {
	conn, err := db.conns.connect(ctx, dialing)
	if err != nil {
		return nil, err
	}
	db.noteTimeline(ctx, conn)
	_ = db.notePlace(conn.QueryRow(ctx, "SELECT "+placeSQL, pgx.QueryExecModeExec)) // or checkTransaction does
	s := &session{db: db, conn: conn, id: db.owner.currentID()}
	var register string
	if s.id == 0 {
		// An id is inserted by one statement only, so none can return from the dead.
		s.id, s.isNew = uint64(randomID()), true
		register = fmt.Sprintf("INSERT INTO {schema}.owners VALUES (%d, %d * interval '1 microsecond');", s.id, db.timing.grace.Microseconds())
	}
	if err := s.beat(ctx, "BEGIN ISOLATION LEVEL READ COMMITTED;"+s.lockSQL()+register); err != nil {
		s.close(ctx)
		return nil, err
	}
	return s, nil
}

// lockSQL also has the server end the session if the store falls silent, which
// keepalives would take hours to notice, and never through a proxy. The commit
// need not wait: a claim's own commit makes all earlier ones durable.
func (s *session) lockSQL() string {
	return fmt.Sprintf(`
		SET LOCAL idle_in_transaction_session_timeout = %d;
		SET LOCAL synchronous_commit = off;
		SELECT pg_advisory_xact_lock_shared(%d);`, s.db.timing.silence().Milliseconds(), s.id)
}

// beat sends a heartbeat, after the statements in prelude.
func (s *session) beat(ctx context.Context, prelude string) error {
	sql := s.db.schema.qualify(prelude + fmt.Sprintf(`
		INSERT INTO {schema}.heartbeats SELECT id, clock_timestamp() FROM {schema}.owners WHERE id = %d
		ON CONFLICT (owner) DO UPDATE SET seen_at = excluded.seen_at;
		COMMIT AND CHAIN;`, s.id) + s.lockSQL())
	sent := time.Now()
	results, err := s.conn.PgConn().Exec(ctx, sql).ReadAll()
	if err != nil {
		return err
	}
	for _, result := range results {
		if result.CommandTag.Insert() && result.CommandTag.RowsAffected() == 0 {
			if s.db.owner.retire(s.id) { // or another session has been told first
				s.db.config.Logger.Error("idempg: this store was taken for dead, so its keys in progress are interrupted; it carries on with new ones")
			}
			return errBuried
		}
	}
	if !s.db.owner.confirm(s.id, s.isNew, sent) {
		return errors.New("the store has taken another id")
	}
	s.isNew = false
	return nil
}

// close frees the lock before it returns, if the server answers.
func (s *session) close(ctx context.Context) {
	_ = s.conn.PgConn().Exec(ctx, "ROLLBACK").Close() // ending the session does the same, a moment later
	_ = s.conn.Close(ctx)
}

// keep sends heartbeats until one fails or stop ends. It calls answered after each.
func (s *session) keep(ctx, stop context.Context, answered func()) error {
	defer s.close(ctx)
	for {
		answered()
		select {
		case <-stop.Done():
			return nil
		case <-s.db.owner.check:
		case <-time.After(s.db.timing.heartbeat()):
		}
		if err := s.beat(ctx, ""); err != nil {
			return err
		}
	}
}

// A keeper is a goroutine that opens a session and keeps it.
type keeper struct {
	stop context.CancelFunc
	// dialing is set while it goes through the hosts, each of which has a time limit.
	dialing atomic.Bool
}

// A keeperEvent says that a heartbeat was answered, or that the keeper has ended.
type keeperEvent struct {
	from  *keeper
	ended bool
	err   error
}

// maxKeepers bounds the sessions that hang at once.
const maxKeepers = 4

// stayAlive keeps the owner's lock held until ctx ends, starting with first.
//
// A session that hangs may be lost or only slow, and closing it would free the
// lock. So another is opened beside it, and the first to be answered stays.
func (db *database) stayAlive(ctx context.Context, first *session) {
	events := make(chan keeperEvent)
	var running sync.WaitGroup
	defer running.Wait()
	start := func(s *session) *keeper {
		stop, cancel := context.WithCancel(ctx)
		k := &keeper{stop: cancel}
		running.Go(func() { db.runKeeper(stop, k, s, events) })
		return k
	}

	keepers := []*keeper{start(first)}
	overdue := db.timing.heartbeat() + db.timing.stalled()
	another := time.NewTimer(overdue)
	inTouch := true
	for {
		select {
		case <-ctx.Done():
			return
		case <-another.C:
			keepers = makeRoom(keepers)
			if len(keepers) < maxKeepers {
				keepers = append(keepers, start(nil))
			}
			another.Reset(db.timing.stalled())
		case event := <-events:
			if !slices.Contains(keepers, event.from) {
				continue
			}
			keepers = slices.DeleteFunc(keepers, func(k *keeper) bool { return k == event.from })
			if event.ended {
				event.from.stop()
				db.logLostSession(event.err, inTouch)
				inTouch = false
				another.Reset(min(db.timing.heartbeat()/2, maxPause))
				continue
			}
			for _, other := range keepers {
				other.stop()
			}
			keepers = append(keepers[:0], event.from)
			inTouch = true
			another.Reset(overdue)
		}
	}
}

// makeRoom stops a keeper if there are too many for another. It spares the oldest,
// which is the likeliest to hold the lock, and those that have yet to try every host.
func makeRoom(keepers []*keeper) []*keeper {
	if len(keepers) < maxKeepers {
		return keepers
	}
	for i := 1; i < len(keepers); i++ {
		if !keepers[i].dialing.Load() {
			keepers[i].stop()
			return slices.Delete(keepers, i, i+1)
		}
	}
	return keepers
}

// runKeeper keeps s, or a new session if s is nil. After stop has ended, it gives
// the server a moment to free the lock.
func (db *database) runKeeper(stop context.Context, k *keeper, s *session, events chan<- keeperEvent) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		<-stop.Done()
		_ = sleep(ctx, time.Second) // or less, if the keeper has ended
		cancel()
	}()
	report := func(event keeperEvent) {
		select {
		case events <- event:
		case <-stop.Done():
		}
	}
	var err error
	if s == nil {
		s, err = db.openSession(ctx, &k.dialing)
	}
	if err == nil {
		err = s.keep(ctx, stop, func() { report(keeperEvent{from: k}) })
	}
	report(keeperEvent{from: k, ended: true, err: err})
}

func (db *database) logLostSession(err error, isFirst bool) {
	if err != nil && isFirst && !errors.Is(err, errBuried) {
		db.config.Logger.Warn("idempg: lost the session that shows this store to be alive; reconnecting", "error", err)
	}
}

// noteTimeline logs a failover or a restore, either of which starts a new timeline.
// A server that will not say is left alone.
func (db *database) noteTimeline(ctx context.Context, conn *pgx.Conn) {
	const sql = "SELECT CASE WHEN NOT pg_is_in_recovery() THEN left(pg_walfile_name(pg_current_wal_lsn()), 8) END"
	var timeline string
	if conn.QueryRow(ctx, sql, pgx.QueryExecModeExec).Scan(&timeline) != nil {
		return
	}
	if before := db.timeline.Swap(&timeline); before != nil && *before != timeline {
		db.claims.noteFailover()
		db.config.Logger.Error("idempg: the server has failed over or been restored; "+
			"unless replication was synchronous, recent keys may be lost and their work may run again",
			"old_timeline", *before, "new_timeline", timeline)
	}
}
