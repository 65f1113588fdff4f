package idempg

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idemstore/idemstore/internal/backend"
	"github.com/idemstore/idemstore/internal/storeerr"
)

// A database is the back end of one open store.
type database struct {
	config   backend.Config
	schema   schema
	sql      statements
	txSQL    txStatements
	timing   timing
	conns    *connections
	queue    queue
	owner    owner
	claims   *claims
	forecast forecast

	blocked      chan struct{} // has a value if a stalled session may be in the way of a write
	counting     chan struct{} // full while Stats runs
	transactions sync.Map      // has a txKey for each function of DoTx that is running
	timeline     atomic.Pointer[string]
	place        atomic.Pointer[string] // the latest value of placeSQL
	commits      atomic.Int64
	swept        atomic.Int64

	// open ends when Close is called, and life when it has stopped waiting for writers.
	open, life       context.Context
	endOpen, endLife context.CancelFunc
	admission        sync.Mutex // makes checking open and joining writers one act
	writers          sync.WaitGroup
	background       sync.WaitGroup
}

var (
	_ backend.Backend = (*database)(nil)
	_ backend.Remote  = (*database)(nil)
)

func openDatabase(ctx context.Context, pool *pgxpool.Pool, s schema, t timing, config backend.Config) (*database, error) {
	conns, err := newConnections(pool)
	if err != nil {
		return nil, err
	}
	db := &database{
		config:   config,
		schema:   s,
		sql:      newStatements(s, config.ReadOnly),
		txSQL:    newTxStatements(s),
		timing:   t,
		conns:    conns,
		queue:    queue{ready: make(chan struct{}, 1), seeThrough: defaultSeeThrough},
		owner:    owner{timing: t, check: make(chan struct{}, 1)},
		claims:   newClaims(),
		counting: make(chan struct{}, 1),
		blocked:  make(chan struct{}, 1),
	}
	first, err := db.join(ctx)
	if err != nil {
		conns.close()
		return nil, err
	}
	db.open, db.endOpen = context.WithCancel(context.Background())
	db.life, db.endLife = context.WithCancel(context.Background())
	for range lanes {
		db.background.Go(db.runLane)
	}
	if !config.ReadOnly {
		db.background.Go(func() { db.stayAlive(db.life, first) })
		db.background.Go(db.watchForStrays)
		db.background.Go(db.endStalledSessions)
	}
	return db, nil
}

// join readies the schema and, unless the store is read-only, makes it an owner.
func (db *database) join(ctx context.Context) (*session, error) {
	conn, err := db.conns.pool.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	err = db.schema.prepare(ctx, conn.Conn(), !db.config.ReadOnly)
	db.conns.release(conn, err)
	if err != nil || db.config.ReadOnly {
		return nil, err
	}
	first, err := db.openSession(ctx, new(atomic.Bool))
	if err != nil {
		return nil, fmt.Errorf("register as an owner: %w", err)
	}
	return first, nil
}

// PrefersClaimFirst implements [backend.Remote].
func (db *database) PrefersClaimFirst() {}

// WatchOwner implements [backend.Remote].
func (db *database) WatchOwner(ctx context.Context, token backend.Token) (context.Context, context.CancelFunc) {
	return db.owner.watch(ctx, token.Owner)
}

// enterWrite adds the caller to writers, unless it returns an error.
func (db *database) enterWrite(ctx context.Context) error {
	db.admission.Lock()
	defer db.admission.Unlock()
	switch {
	case db.open.Err() != nil:
		return storeerr.ErrClosed
	case db.config.ReadOnly:
		return storeerr.ErrReadOnly
	case ctx.Err() != nil:
		return ctx.Err()
	}
	db.writers.Add(1)
	return nil
}

// Close implements [backend.Backend].
func (db *database) Close() error {
	db.admission.Lock()
	db.endOpen()
	db.admission.Unlock()

	// An ending that is under way gets the time to outlast a restart.
	impatience := time.AfterFunc(max(db.timing.grace, db.timing.attempt(0)), db.endLife)
	db.writers.Wait()
	impatience.Stop()

	ctx, cancel := context.WithTimeout(context.Background(), db.timing.attempt(0))
	defer cancel()
	if db.claims.anyHarmless() {
		_ = db.clearStrays(ctx) // any that are left become interrupted
	}
	db.endLife()
	db.background.Wait()
	defer db.conns.close()
	if db.config.ReadOnly {
		return nil
	}
	return db.leave(ctx)
}

// leave interrupts the store's claims, by removing its owner. It also sweeps a
// little, since a short-lived program never reaches its first sweep.
func (db *database) leave(ctx context.Context) error {
	id := db.owner.currentID()
	db.owner.retire(id)
	remove := query{sql: ownTag + db.schema.qualify("DELETE FROM {schema}.owners WHERE id = $1::bigint"), args: []any{int64(id)}}
	err := db.conns.transact(ctx, remove)
	if err != nil && isTransient(err) {
		err = db.conns.transact(ctx, remove) // the connection may have died while it was idle
	}
	if err != nil && db.claims.anyHeld() {
		return fmt.Errorf("idempg: close: the open claims stay in progress until the grace is over: %w", withoutDeadline(err))
	}
	if err == nil && db.config.AutoSweep && db.commits.Load() > 0 {
		_ = db.conns.transact(ctx, query{sql: ownTag + db.schema.qualify(sweepSQL)}) // or a later store does
	}
	return nil
}
