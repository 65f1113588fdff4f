package idempg_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idempg"
	"github.com/idemstore/idemstore/internal/backend"
	"github.com/idemstore/idemstore/internal/bridge"
	"github.com/idemstore/idemstore/internal/pgtest"
)

func TestTheRootPackageDoesNotCompilePgx(t *testing.T) {
	t.Parallel()
	for pkg, wantsPgx := range map[string]bool{"..": false, "../idemhttp": false, ".": true} {
		imports, err := exec.Command("go", "list", "-deps", pkg).Output()
		require.NoError(t, err)
		assert.Equal(t, wantsPgx, strings.Contains(string(imports), "github.com/jackc/"), pkg)
	}
}

func TestBadOptionsAreRefused(t *testing.T) {
	t.Parallel()
	pool := newSite(t).admin
	for cause, opts := range map[string]idempg.Options{
		"64 bytes":      {Schema: strings.Repeat("s", 64)},
		"not printable": {Schema: "a\x00b"},
		`"\xff"`:        {Schema: "\xff"},
		"reserves":      {Schema: "pg_temp"},
		"Grace":         {Grace: -time.Second},
		"TTL":           {Options: idemstore.Options{TTL: -1}},
	} {
		_, err := idempg.Open(bg, pool, &opts)
		assert.ErrorContains(t, err, cause)
	}
	_, err := idempg.Open(bg, nil, nil)
	assert.ErrorContains(t, err, "nil")
}

func TestStatsFindsTheSchemaInAnyEncoding(t *testing.T) {
	t.Parallel()
	pool := newPool(t, pgtest.URL(t, "client_encoding='LATIN1'"))
	store, err := idempg.Open(bg, pool, &idempg.Options{Schema: "clés"})
	require.NoError(t, err)
	defer store.Close()
	stats, err := store.Stats(bg)
	require.NoError(t, err)
	assert.Positive(t, stats.FileSize)
}

func TestReplicasStartAtOnce(t *testing.T) {
	t.Parallel()
	at := newSite(t)
	at = at.at(at.url + "&default_transaction_isolation=serializable&connect_timeout=60")
	var replicas sync.WaitGroup
	for range 32 {
		replicas.Go(func() { assert.NoError(t, errorOf(at.tryOpen(idempg.Options{}))) })
	}
	replicas.Wait()
	assert.EqualValues(t, 32, at.number(`SELECT count(*) FROM @.owners`))
}

func TestOpenLeavesAloneWhatIsNotItsOwn(t *testing.T) {
	t.Parallel()
	at := newSite(t)
	_, err := at.tryOpen(idempg.Options{Options: idemstore.Options{ReadOnly: true}})
	require.ErrorIs(t, err, fs.ErrNotExist)

	at.exec(`CREATE SCHEMA @; CREATE TABLE @.steps (dance text)`)
	_, err = at.tryOpen(idempg.Options{})
	require.ErrorContains(t, err, `"steps" already exists`)
	assert.EqualValues(t, 1, at.number(`SELECT count(*) FROM pg_tables WHERE schemaname = '@'`))

	at.exec(`DROP TABLE @.steps`)
	require.NoError(t, at.open().Close())
	at.exec(`INSERT INTO @.idemstore_version VALUES (2)`)
	_, err = at.tryOpen(idempg.Options{})
	require.ErrorContains(t, err, "version 2, which is newer")
}

func TestARoleWithoutDDLRightsIsEnough(t *testing.T) {
	t.Parallel()
	at := newSite(t)
	at.exec(`CREATE ROLE @ LOGIN PASSWORD 'scratch'`)
	asRole, err := url.Parse(at.url)
	require.NoError(t, err)
	asRole.User = url.UserPassword(at.schema, "scratch")
	limited := at.at(asRole.String())
	_, err = limited.tryOpen(idempg.Options{})
	require.ErrorContains(t, err, "idempg.DDL")

	ddl, err := idempg.DDL(at.schema)
	require.NoError(t, err)
	at.exec(ddl)
	at.exec(`GRANT USAGE ON SCHEMA @ TO @; GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA @ TO @`)
	doomed, store := limited.open(), limited.open()
	_, err = idemstore.Step(bg, begin(t, doomed, "k"), "first", func(context.Context) (int, error) { return 1, nil })
	require.NoError(t, err)
	at.kill(doomed)
	require.NoError(t, begin(t, store, "k", idemstore.WithWait(), idemstore.WithResume()).Complete(nil))
	require.NoError(t, errors.Join(errorOf(store.Stats(bg)), errorOf(store.Sweep(bg)), store.Forget(bg, "k"), store.Close()))
	assert.False(t, at.log.has("ERROR"))
}

func TestCallsForAFileNameWhatToUse(t *testing.T) {
	t.Parallel()
	store := newSite(t).open()
	noValue := func(*idemstore.Tx) (int, error) { return 0, nil }
	nothing := func(*idemstore.Tx) error { return nil }
	_, _, doTxErr := idemstore.DoTx(bg, store, "k", noValue)
	for instead, err := range map[string]error{
		"idempg.DoTx":       doTxErr,
		"idempg.CompleteTx": errorOf(idemstore.CompleteTx(begin(t, store, "k"), noValue)),
		"a transaction":     store.Update(bg, nothing),
		"of your own":       store.View(bg, nothing),
		"pg_amcheck":        store.Check(bg),
		"pg_dump":           store.Backup(bg, t.TempDir()+"/copy"),
		"VACUUM":            store.Compact(bg),
	} {
		assert.ErrorIs(t, err, errors.ErrUnsupported)
		assert.ErrorContains(t, err, instead)
	}
}

func TestASmallPoolServesACrowd(t *testing.T) {
	t.Parallel()
	for _, size := range []int{1, 4} {
		at := newSite(t)
		pool := newPool(t, fmt.Sprint(at.url, "&pool_max_conns=", size, "&application_name=", at.schema))
		open := func() *idemstore.Store {
			store, err := idempg.Open(bg, pool, &idempg.Options{Schema: at.schema, Grace: patience}) // so no stall opens a spare session
			require.NoError(t, err)
			t.Cleanup(func() { assert.NoError(t, store.Close()) })
			return store
		}
		store, peer := open(), open()
		var claims []*idemstore.Claim
		var waiters sync.WaitGroup
		for i := range 100 {
			key := fmt.Sprint(i)
			claims = append(claims, begin(t, store, key))
			waiters.Go(func() {
				_, _, err := peer.Begin(bg, key, idemstore.WithWait())
				assert.ErrorIs(t, err, idemstore.ErrCompleted)
			})
		}
		// These take the whole pool, and keep it until the claims have ended.
		for i := range 2 * size {
			waiters.Go(func() {
				assert.NoError(t, pgx.BeginFunc(bg, pool, func(tx pgx.Tx) error {
					_, _, err := idempg.DoTx(bg, peer, tx, fmt.Sprint(i), func(context.Context) (int, error) { return 0, errDeclined }, idemstore.WithWait())
					return err
				}))
			})
		}
		eventually(t, "the pool is used up", func() bool { return int(pool.Stat().AcquiredConns()) == size })
		for _, claim := range claims {
			waiters.Go(func() { assert.NoError(t, idemstore.CompleteValue(claim, 1)) })
		}
		waiters.Wait()
		assert.LessOrEqual(t, at.number(`SELECT count(*) FROM pg_stat_activity WHERE application_name = '@'`), int64(size+2*4))
	}
}

// It has a server of its own, since any open transaction holds up vacuum.
func TestTablesLevelOffUnderChurn(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	at := siteOn(t, pgtest.Private(t, "autovacuum=off"))
	store := at.openWithGrace(time.Hour) // so no heartbeat is under way during a vacuum
	var sizes []int64
	for cycle := range 8 {
		var callers sync.WaitGroup
		for caller := range 100 {
			callers.Go(func() {
				for i := range 10 {
					key := fmt.Sprint(i, caller, cycle)
					_, _, err := idemstore.Do(bg, store, key, func(ctx context.Context, c *idemstore.Claim) (string, error) {
						if i > 0 {
							return key, nil
						}
						return idemstore.Step(ctx, c, "step", func(context.Context) (string, error) { return key, nil })
					}, idemstore.WithTTL(time.Millisecond))
					assert.NoError(t, err)
				}
			})
		}
		callers.Wait()
		stats, err := store.Stats(bg)
		require.NoError(t, err)
		sizes = append(sizes, stats.FileSize)
		require.NoError(t, errorOf(store.Sweep(bg)))
		at.exec(`VACUUM @.keys, @.steps`)
	}
	assert.Less(t, sizes[7], sizes[3]*3/2, "sizes: %v", sizes)
	assert.Zero(t, at.number(`SELECT count(*) FROM @.steps`))
}

func TestAWriteKeepsEveryField(t *testing.T) {
	t.Parallel()
	at := newSite(t)
	db := bridge.BackendOf(at.open())
	write := backend.Write{
		Key: "k", Action: backend.Put, If: backend.IfAbsent, ExpiresIn: time.Hour,
		Content: backend.Content{
			State: backend.Aborted, TTL: 3 * time.Hour, Attempts: 7, StartedAt: time.UnixMicro(1_700_000_000_123_457),
			Fingerprint: []byte("print"), Note: []byte("note"),
		},
		Steps: []backend.Step{{Name: "z", Value: []byte("value")}, {Name: "a", ValueDropped: true}},
	}
	want := write.Content
	want.StepNames = []string{"z", "a"}
	for _, wantConflict := range []bool{false, true, false} {
		results := make([]backend.Result, 1)
		db.Commit(bg, []backend.Write{write}, results)
		require.NoError(t, results[0].Err)
		require.Equal(t, wantConflict, results[0].Conflict)
		row, steps, err := db.GetWithSteps(bg, "k")
		require.NoError(t, err)
		assert.Equal(t, want, row.Content)
		assert.Equal(t, write.Steps, steps)
		assert.InDelta(t, time.Hour, row.ExpiresIn, float64(patience))
		if wantConflict {
			at.exec(`UPDATE @.keys SET expires_at = now(); UPDATE @.steps SET value = 'expired'`)
		}
	}
}

func TestANonsenseRowIsReportedAndNeverRun(t *testing.T) {
	t.Parallel()
	at := newSite(t)
	store := at.open()
	for _, key := range []string{"a", "b", "c"} {
		require.NoError(t, begin(t, store, key).Complete(nil))
	}
	at.exec(`UPDATE @.keys SET state = 9 WHERE key = 'a'; UPDATE @.keys SET step_names = 'xyz' WHERE key = 'b'`)
	refused(t, store, "a", idemstore.ErrCorrupt)
	refused(t, store, "b", idemstore.ErrCorrupt)
	damaged := map[string]bool{}
	for record, err := range store.List(bg, idemstore.Filter{}) {
		damaged[record.Key] = errors.Is(err, idemstore.ErrCorrupt)
	}
	assert.Equal(t, map[string]bool{"a": true, "b": true, "c": false}, damaged)
}
