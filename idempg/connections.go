package idempg

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idemstore/idemstore/internal/storeerr"
)

// connections are a store's own, made as the caller's pool makes them. If they
// came out of that pool, transactions that wait for the store could use it up.
type connections struct {
	config *pgxpool.Config // for the owner's sessions, which need no settings
	pool   *pgxpool.Pool
}

// maxWorkConnections allows one for each lane, and one for lists and upkeep.
const maxWorkConnections = lanes + 1

// connectTimeout applies unless the caller's pool has its own.
const connectTimeout = 5 * time.Second

func newConnections(callers *pgxpool.Pool) (*connections, error) {
	config := callers.Config()
	conn := config.ConnConfig
	conn.ConnectTimeout = cmp.Or(conn.ConnectTimeout, connectTimeout)
	if conn.ValidateConnect == nil && len(conn.Fallbacks) > 0 {
		conn.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsPrimary
	}

	work := config.Copy()
	work.MaxConns, work.MinConns, work.MinIdleConns = maxWorkConnections, 0, 0
	work.AfterRelease = nil // it might discard the session's settings
	// A statement that meets a dead connection is tried again anyway.
	work.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false }
	work.ConnConfig.OnNotice = func(pgConn *pgconn.PgConn, notice *pgconn.Notice) {
		if notice.File == "syncrep.c" { // the text may be in any language
			stateOf(pgConn).unreplicated = true
		}
		if conn.OnNotice != nil {
			conn.OnNotice(pgConn, notice)
		}
	}
	work.AfterConnect = func(ctx context.Context, fresh *pgx.Conn) error {
		ctx, cancel := context.WithTimeout(ctx, conn.ConnectTimeout)
		defer cancel()
		if config.AfterConnect != nil {
			if err := config.AfterConnect(ctx, fresh); err != nil {
				return err
			}
		}
		return setUp(ctx, fresh)
	}
	pool, err := pgxpool.NewWithConfig(context.Background(), work)
	return &connections{config: config, pool: pool}, err
}

// connectionState is what the store knows about one of its connections.
type connectionState struct {
	direct       bool // it has one server session for good, which no pooler shares out
	prepares     bool // its statements are named and kept
	unreplicated bool // the server has warned of that since the transaction began
}

func stateOf(conn *pgconn.PgConn) *connectionState {
	const key = "idempg"
	state, ok := conn.CustomData()[key].(*connectionState)
	if !ok {
		state = new(connectionState)
		conn.CustomData()[key] = state
	}
	return state
}

// setUp tells a pooler from a server by the process ID, which a pooler makes up.
func setUp(ctx context.Context, conn *pgx.Conn) error {
	var pid int64
	var standby bool
	err := conn.QueryRow(ctx, "SELECT pg_backend_pid(), pg_is_in_recovery()", pgx.QueryExecModeExec).Scan(&pid, &standby)
	switch {
	case err != nil:
		return err
	case standby:
		return errStandby
	case pid != int64(conn.PgConn().PID()):
		return nil
	}
	if err := pipeline(ctx, conn, []query{{sql: settingsSQL(false)}}); err != nil {
		return err
	}
	state := stateOf(conn.PgConn())
	state.direct = true
	state.prepares = conn.Config().DefaultQueryExecMode == pgx.QueryExecModeCacheStatement
	return nil
}

// connect returns a connection that belongs to no pool. It sets dialing while it
// goes through the hosts.
func (c *connections) connect(ctx context.Context, dialing *atomic.Bool) (*pgx.Conn, error) {
	config := c.config.ConnConfig.Copy()
	if c.config.BeforeConnect != nil {
		if err := c.config.BeforeConnect(ctx, config); err != nil {
			return nil, err
		}
	}
	dialing.Store(true)
	conn, err := pgx.ConnectConfig(ctx, config)
	dialing.Store(false)
	if err != nil || c.config.AfterConnect == nil {
		return conn, err
	}
	if err := c.config.AfterConnect(ctx, conn); err != nil {
		return nil, errors.Join(err, conn.Close(ctx))
	}
	return conn, nil
}

// transact runs queries as one transaction, and does not try again.
func (c *connections) transact(ctx context.Context, queries ...query) error {
	conn, err := c.pool.Acquire(ctx)
	if err != nil {
		return err
	}
	err = transact(ctx, conn.Conn(), queries)
	c.release(conn, err)
	return err
}

// release takes back a connection whose last use ended with err.
func (c *connections) release(conn *pgxpool.Conn, err error) {
	switch {
	case conn.Conn().IsClosed():
		// The pool would keep its place until a server that may be gone says goodbye.
		conn.Hijack()
		c.pool.Reset() // the idle ones are probably as dead
	case errors.Is(err, errStandby), sqlState(err) == readOnlyTransaction:
		c.pool.Reset()
		conn.Release()
	default:
		conn.Release()
	}
}

// close does not wait long for a server that has stopped answering.
func (c *connections) close() {
	closed := make(chan struct{})
	go func() {
		c.pool.Close()
		close(closed)
	}()
	select {
	case <-closed:
	case <-time.After(time.Second):
	}
}

// The SQLSTATE codes that the store tells apart.
const (
	readOnlyTransaction  = "25006"
	serializationFailure = "40001"
	tooManyConnections   = "53300"
	lockNotAvailable     = "55P03"
)

// sqlState returns the code of a server's error, from whichever driver.
func sqlState(err error) string {
	var coded interface{ SQLState() string }
	if errors.As(err, &coded) {
		return coded.SQLState()
	}
	return ""
}

// isTransient reports whether err may go away by itself. If so, nothing is known
// of the transaction that met it.
func isTransient(err error) bool {
	switch code := sqlState(err); code {
	case "":
		_, unreadable := errors.AsType[pgx.ScanArgError](err)
		return !unreadable && !errors.Is(err, storeerr.ErrClosed) && !errors.Is(err, storeerr.ErrCorrupt)
	case readOnlyTransaction, tooManyConnections, lockNotAvailable:
		return true
	default: // a lost connection, a rollback, or an operator's intervention
		return strings.HasPrefix(code, "08") || strings.HasPrefix(code, "40") || strings.HasPrefix(code, "57")
	}
}
