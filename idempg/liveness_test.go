package idempg_test

import (
	"bytes"
	"context"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idempg"
	"github.com/idemstore/idemstore/internal/pgtest"
)

// eachRoute runs a test directly and behind PgBouncer.
func eachRoute(t *testing.T, test func(*testing.T, *site)) {
	t.Parallel()
	t.Run("direct", func(t *testing.T) {
		t.Parallel()
		test(t, newSite(t))
	})
	t.Run("PgBouncer", func(t *testing.T) {
		t.Parallel()
		at := newSite(t)
		at.url = pgtest.Pooled(t, at.url)
		parsed, err := url.Parse(at.url)
		require.NoError(t, err)
		at.address = parsed.Host
		test(t, at)
	})
}

func TestSlowWorkIsNeverTakenOver(t *testing.T) {
	skipIfShort(t)
	eachRoute(t, func(t *testing.T, at *site) {
		const grace = quickGrace
		viaProxy, proxy := at.proxied()
		owner := viaProxy.at(viaProxy.url + "&pool_max_conn_lifetime=50ms&pool_health_check_period=20ms").openWithGrace(grace)
		peer := at.open()
		claim := begin(t, owner, "slow", idemstore.WithTTL(time.Hour))
		proxy.CutAll()
		for start := time.Now(); time.Since(start) < 3*grace+grace/2; time.Sleep(grace / 20) {
			refused(t, peer, "slow", idemstore.ErrInProgress, idemstore.WithResume())
		}
		eventually(t, "both stores' sessions are idle, and neither holds up vacuum", func() bool {
			return at.number(`SELECT count(*) FROM pg_stat_activity WHERE state = 'idle in transaction'
				AND query LIKE '%"@".heartbeats%' AND backend_xmin IS NULL AND backend_xid IS NULL`) == 2
		})
		require.NoError(t, claim.Complete(nil))
	})
}

func TestADisconnectedOwnerIsFencedAndCarriesOn(t *testing.T) {
	eachRoute(t, func(t *testing.T, at *site) {
		viaProxy, proxy := at.proxied()
		owner, peer := viaProxy.openWithGrace(mortalGrace), at.open()
		taken, aborted, untaken := begin(t, owner, "taken"), begin(t, owner, "aborted"), begin(t, owner, "untaken")
		disconnect(proxy)
		lastHeartbeat := time.UnixMicro(at.number(`SELECT (extract(epoch FROM seen_at) * 1e6)::bigint FROM @.heartbeats WHERE owner = $1`, idempg.OwnerID(owner)))
		lateComplete := inBackground(func() error { return taken.Complete([]byte("late")) })
		lateAbort := inBackground(aborted.Abort)

		refused(t, peer, "taken", idemstore.ErrInterrupted, idemstore.WithWait())
		assert.Greater(t, time.Since(lastHeartbeat), mortalGrace)
		successor := begin(t, peer, "taken", idemstore.WithResume())
		begin(t, peer, "aborted", idemstore.WithResume())

		proxy.SetRule(nil)
		require.ErrorIs(t, await(t, lateComplete), idemstore.ErrClaimLost)
		require.ErrorIs(t, await(t, lateAbort), idemstore.ErrClaimLost)
		assert.Equal(t, idemstore.InProgress, stateOf(t, peer, "aborted"))
		require.NoError(t, successor.Complete([]byte("the successor's")))
		assert.Equal(t, "the successor's", string(refused(t, owner, "taken", idemstore.ErrCompleted).Result))

		begin(t, owner, "new")
		assert.Equal(t, idemstore.InProgress, stateOf(t, peer, "new"))
		assert.Equal(t, idemstore.Interrupted, stateOf(t, peer, "untaken"))
		require.NoError(t, untaken.Complete(nil))
		assert.Equal(t, idemstore.Completed, stateOf(t, peer, "untaken"))
		assert.True(t, at.log.has("taken for dead"))
	})
}

func TestABurialIsLoggedThoughItsSessionThenHangs(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	at := newSite(t)
	viaProxy, proxy := at.proxied()
	owner := viaProxy.openWithGrace(quickGrace)
	failOnce(proxy, "ROLLBACK", pgtest.DropRequest)
	at.exec(`DELETE FROM @.owners`)
	begin(t, owner, "k")
	assert.True(t, at.log.has("taken for dead"))
}

func TestASilentOwnerIsInterruptedAfterItsWorkWasTold(t *testing.T) {
	eachRoute(t, func(t *testing.T, at *site) {
		viaProxy, proxy := at.proxied()
		owner, peer := viaProxy.openWithGrace(time.Second), at.open()
		_, _, err := idemstore.Do(bg, owner, "k", func(ctx context.Context, _ *idemstore.Claim) (int, error) {
			proxy.SetRule(pgtest.Always(pgtest.DropRequest))
			refused(t, peer, "k", idemstore.ErrInterrupted, idemstore.WithWait())
			assert.ErrorContains(t, context.Cause(ctx), "lost touch")
			proxy.SetRule(nil)
			proxy.CutAll()
			return 0, nil
		}, idemstore.WithResume())
		require.NoError(t, err)
		assert.Equal(t, idemstore.Completed, stateOf(t, peer, "k"))
	})
}

func TestAnOwnerReplacesASessionThatHangs(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	at := newSite(t)
	viaProxy, proxy := at.proxied()
	owner := viaProxy.openWithGrace(4 * time.Second)
	id := idempg.OwnerID(owner)
	<-failOnce(proxy, "COMMIT AND CHAIN", pgtest.DropRequest)
	eventually(t, "a second session holds the lock", func() bool { return at.locksOf(id) == 2 })
	begin(t, owner, "k")
	assert.Equal(t, id, idempg.OwnerID(owner))
}

// After a failover the URL's first host may be silent, so that each new session
// takes a whole connect_timeout to reach the second.
func TestAnOwnerGetsPastASilentHost(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	at := newSite(t)
	gone := pgtest.NewProxy(t, at.address)
	owner := at.at(pgtest.Via(at.url, gone.Address(), at.address)).openWithGrace(4 * time.Second)
	id := idempg.OwnerID(owner)
	gone.SetRule(pgtest.Always(pgtest.DropRequest))
	eventually(t, "a second session holds the lock", func() bool { return at.locksOf(id) >= 2 })
	begin(t, owner, "k")
}

// BeforeConnect may fetch a password over the network, and has no time limit.
func TestAnOwnerGetsPastABeforeConnectThatHangs(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	at := newSite(t)
	viaProxy, proxy := at.proxied()
	config, err := pgxpool.ParseConfig(viaProxy.url)
	require.NoError(t, err)
	var hangs atomic.Int32
	config.BeforeConnect = func(ctx context.Context, _ *pgx.ConnConfig) error {
		if hangs.Add(-1) >= 0 {
			<-ctx.Done()
		}
		return ctx.Err()
	}
	pool, err := pgxpool.NewWithConfig(bg, config)
	require.NoError(t, err)
	defer pool.Close()
	owner, err := idempg.Open(bg, pool, &idempg.Options{Schema: at.schema, Grace: 4 * time.Second, Options: idemstore.Options{SweepInterval: -1}})
	require.NoError(t, err)
	defer owner.Close()
	id := idempg.OwnerID(owner)

	hangs.Store(4) // as many as the sessions that may hang at once
	proxy.CutAll()
	eventually(t, "the lock is lost", func() bool { return at.locksOf(id) == 0 })
	eventually(t, "a new session holds the lock", func() bool { return at.locksOf(id) > 0 })
}

func TestACallThatEndsDuringABurialShowsNoDeadClaimAsLive(t *testing.T) {
	t.Parallel()
	at := newSite(t)
	viaProxy, proxy := at.proxied()
	owner, store := at.open(), viaProxy.open()
	begin(t, owner, "k")
	at.kill(owner)

	for name, call := range map[string]func(context.Context) error{
		"Get": func(ctx context.Context) error { return errorOf(store.Get(ctx, "k")) },
		"Begin": func(ctx context.Context) error {
			_, _, err := store.Begin(ctx, "k")
			return err
		},
		"List": func(ctx context.Context) error {
			for _, err := range store.List(ctx, idemstore.Filter{}) {
				return err
			}
			return nil
		},
	} {
		ctx, cancel := context.WithCancel(bg)
		proxy.SetRule(func(request []byte) pgtest.Fault {
			if !bytes.Contains(request, []byte("WITH dead")) {
				return pgtest.Pass
			}
			cancel()
			return pgtest.CutRequest
		})
		assert.ErrorIs(t, call(ctx), context.Canceled, name)
		cancel()
	}
}

// A cron job's next run is the first to look, and must not have to wait a grace.
func TestTheFirstToLookFindsAnOldDeath(t *testing.T) {
	t.Parallel()
	at := newSite(t)
	owner := at.openWithGrace(shortGrace)
	begin(t, owner, "k")
	id := idempg.OwnerID(owner)
	idempg.Vanish(owner)
	eventually(t, "the lock is free", func() bool { return at.locksOf(id) == 0 })
	time.Sleep(2 * shortGrace)

	reader := at.openWith(idempg.Options{Options: idemstore.Options{ReadOnly: true}})
	assert.Equal(t, idemstore.Interrupted, stateOf(t, reader, "k"))
	assert.EqualValues(t, 1, at.number(`SELECT count(*) FROM @.owners`), "a read-only store changes nothing")
	refused(t, at.open(), "k", idemstore.ErrInterrupted)
}

func TestCloseLeavesNothingButThePool(t *testing.T) {
	eachRoute(t, func(t *testing.T, at *site) {
		pool := newPool(t, at.url)
		ctx, cancel := context.WithCancel(bg)
		store, err := idempg.Open(ctx, pool, &idempg.Options{Schema: at.schema})
		require.NoError(t, err)
		cancel() // the store outlives it
		begin(t, store, "k")
		id := idempg.OwnerID(store)
		eventually(t, "the owner holds its lock", func() bool { return at.locksOf(id) == 1 })

		require.NoError(t, store.Close())
		assert.Zero(t, at.number(`SELECT count(*) FROM @.owners`))
		eventually(t, "the lock is free", func() bool { return at.locksOf(id) == 0 })
		assert.NoError(t, pool.Ping(bg))
		refused(t, at.open(), "k", idemstore.ErrInterrupted)
	})
}

// The server's clock is moved by a search path whose first schema has its own
// functions for the time.
func TestOnlyTheServersClockCounts(t *testing.T) {
	t.Parallel()
	at := newSite(t)
	at.exec(`CREATE SCHEMA @_clock;
		CREATE TABLE @_clock.shift AS SELECT interval '-1000 hours' AS by;
		CREATE FUNCTION @_clock.clock_timestamp() RETURNS timestamptz LANGUAGE sql AS 'SELECT pg_catalog.clock_timestamp() + by FROM @_clock.shift';
		CREATE FUNCTION @_clock.now() RETURNS timestamptz STABLE LANGUAGE sql AS 'SELECT pg_catalog.now() + by FROM @_clock.shift';
		CREATE FUNCTION @_clock.pg_postmaster_start_time() RETURNS timestamptz LANGUAGE sql AS $$SELECT timestamptz 'epoch'$$`)
	at = at.at(at.url + at.sql("&search_path=@_clock,pg_catalog"))
	// A heartbeat frees its owner's lock for a moment, so none may be under way when the clock jumps.
	store, alive, dead := at.open(), at.openWithGrace(time.Hour), at.open()
	require.NoError(t, begin(t, store, "done", idemstore.WithTTL(time.Hour)).Complete(nil))
	begin(t, alive, "alive")
	begin(t, dead, "dead")
	idempg.Vanish(dead)
	record := refused(t, store, "done", idemstore.ErrCompleted)
	assert.WithinDuration(t, time.Now().Add(-1000*time.Hour), record.StartedAt, patience)
	assert.WithinDuration(t, time.Now().Add(-999*time.Hour), record.ExpiresAt, patience)
	refused(t, store, "dead", idemstore.ErrInProgress)

	at.exec(`UPDATE @_clock.shift SET by = by + interval '2 hours'`)
	assert.Zero(t, stateOf(t, store, "done"))
	awaitState(t, store, "dead", idemstore.Interrupted)
	refused(t, store, "alive", idemstore.ErrInProgress)
}
