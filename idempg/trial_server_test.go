package idempg_test

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idempg"
	"github.com/idemstore/idemstore/internal/pgtest"
)

// rideOut has two stores race over new keys while the server goes down and comes
// up. No call may fail, and no claim be interrupted.
func rideOut(t *testing.T, at *site, down, up func() error) error {
	trial := newTrial(t)
	stores := []*idemstore.Store{at.openWithGrace(patience), at.openWithGrace(patience)}
	defer stores[0].Close()
	defer stores[1].Close()
	slow, ending := begin(t, stores[0], "slow"), begin(t, stores[0], "ending")

	var stop atomic.Bool
	var callers sync.WaitGroup
	defer callers.Wait()
	defer stop.Store(true)
	failures := make([]error, 4)
	for caller := range failures {
		callers.Go(func() {
			for i := 0; !stop.Load() && failures[caller] == nil; i++ {
				failures[caller] = trial.charge(bg, stores[caller%2], fmt.Sprint(caller/2, "-", i), idemstore.WithWait())
			}
		})
	}
	awaitMoreAnswers := func() {
		before := trial.answers()
		eventually(t, "calls are answered", func() bool { return trial.answers() > before+50 })
	}
	awaitMoreAnswers()
	require.NoError(t, down())
	ended := inBackground(func() error { return idemstore.CompleteValue(ending, "") })
	assertPending(t, ended)
	require.NoError(t, up())
	require.NoError(t, await(t, ended))
	awaitMoreAnswers()
	stop.Store(true)
	callers.Wait()

	var slowErr error
	if state := stateOf(t, stores[1], "slow"); state != idemstore.InProgress {
		slowErr = fmt.Errorf("slow work became %v", state)
	}
	return errors.Join(errors.Join(failures...), slowErr, slow.Abort(), trial.judge(t, stores[1]))
}

func TestTrialRestarts(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	// The store must not go along with a server whose commits are asynchronous.
	server := pgtest.Private(t, "synchronous_commit=off", "wal_writer_delay=10s")
	t.Run("clean", func(t *testing.T) { require.NoError(t, rideOut(t, siteOn(t, server), server.Stop, server.Resume)) })
	t.Run("crash", func(t *testing.T) { require.NoError(t, rideOut(t, siteOn(t, server), server.Crash, server.Resume)) })
	t.Run("control: unlogged tables", func(t *testing.T) {
		at := siteOn(t, server)
		require.NoError(t, at.open().Close())
		at.exec(`ALTER TABLE @.steps SET UNLOGGED; ALTER TABLE @.keys SET UNLOGGED; CHECKPOINT`)
		require.ErrorIs(t, rideOut(t, at, server.Crash, server.Resume), errResultLost)
	})

	t.Run("a reader sees a death from before a restart", func(t *testing.T) {
		at := siteOn(t, server)
		owner := at.openWithGrace(time.Second)
		begin(t, owner, "k")
		idempg.Vanish(owner)
		require.NoError(t, errors.Join(server.Stop(), server.Resume()))
		awaitState(t, at.openWith(idempg.Options{Options: idemstore.Options{ReadOnly: true}}), "k", idemstore.Interrupted)
	})

	for name, down := range map[string]func() error{"clean": server.Stop, "crash": server.Crash} {
		t.Run("the grace starts again after a "+name, func(t *testing.T) {
			at := siteOn(t, server)
			owner, peer := at.openWithGrace(time.Second), at.open()
			begin(t, owner, "k")
			idempg.Vanish(owner)
			at.exec(`UPDATE @.heartbeats SET seen_at = seen_at - interval '1 second'`)
			require.NoError(t, errors.Join(down(), server.Resume()))
			back := time.Now()
			refused(t, peer, "k", idemstore.ErrInterrupted, idemstore.WithWait())
			assert.Greater(t, time.Since(back), time.Second)
		})
	}
}

// newPair returns a site whose URL names a standby and then its primary.
func newPair(t *testing.T) (at *site, primary, standby *pgtest.Server) {
	primary = pgtest.Private(t)
	standby = pgtest.Standby(t, primary)
	at = siteOn(t, primary).at(pgtest.Via(primary.URL(), standby.Address(), primary.Address()))
	return at, primary, standby
}

func TestTrialSynchronousFailover(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	at, primary, standby := newPair(t)
	at.exec(`ALTER SYSTEM SET synchronous_standby_names = '*'`)
	at.exec(`SELECT pg_reload_conf()`)
	eventually(t, "the standby is synchronous", func() bool {
		return at.number(`SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'sync'`) == 1
	})
	at.exec(`CHECKPOINT`) // commits wait for the standby only once the checkpointer has reloaded too
	for _, readOnly := range []bool{false, true} {
		_, err := at.at(standby.URL()).tryOpen(idempg.Options{Options: idemstore.Options{ReadOnly: readOnly}})
		require.ErrorContains(t, err, "standby")
	}

	// The server reports success for a commit whose wait for the standby is cancelled.
	store := at.open()
	claim := begin(t, store, "cancelled")
	require.NoError(t, standby.Stop())
	completed := inBackground(func() error { return idemstore.CompleteValue(claim, "") })
	eventually(t, "the commit waits", func() bool {
		return at.number(`SELECT count(pg_cancel_backend(pid)) FROM pg_stat_activity WHERE wait_event = 'SyncRep'`) > 0
	})
	assertPending(t, completed)
	require.NoError(t, standby.Resume())
	require.NoError(t, await(t, completed))

	require.NoError(t, rideOut(t, at, primary.Crash, standby.Promote))
	assert.Equal(t, idemstore.Completed, stateOf(t, store, "cancelled"))
	eventually(t, "the failover is logged", func() bool { return at.log.has("failed over") })
}

func TestTrialControlAsynchronousFailover(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	at, primary, standby := newPair(t)
	store := at.open()
	claim := begin(t, store, "completed too late")
	eventually(t, "the standby has caught up", func() bool {
		return at.number(`SELECT count(*) FROM pg_stat_replication WHERE flush_lsn >= pg_current_wal_flush_lsn()`) == 1
	})
	require.NoError(t, standby.Stop())
	require.NoError(t, claim.Complete(nil))
	err := rideOut(t, at, primary.Crash, func() error { return errors.Join(standby.Resume(), standby.Promote()) })
	require.ErrorIs(t, err, errResultLost)
	assert.Equal(t, idemstore.Interrupted, stateOf(t, store, "completed too late"), "it must not stay in progress")
}
