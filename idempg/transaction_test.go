package idempg_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idemhttp"
	"github.com/idemstore/idemstore/idempg"
	"github.com/idemstore/idemstore/internal/pgtest"
)

var errDeclined = errors.New("declined")

type work = func(context.Context) (string, error)

// A callerTx is a transaction of either driver.
type callerTx struct {
	exec             func(sql string, args ...any) error
	commit, rollback func() error
	do               func(ctx context.Context, key string, fn work, opts ...idemstore.Option) (string, bool, error)
	complete         func(c *idemstore.Claim, result string) error
}

// A shop is a store beside a table of orders, which has no unique key to hide a duplicate.
type shop struct {
	*site
	store *idemstore.Store
	begin func() *callerTx
}

var levels = map[pgx.TxIsoLevel]sql.IsolationLevel{
	pgx.ReadCommitted: sql.LevelReadCommitted, pgx.RepeatableRead: sql.LevelRepeatableRead, pgx.Serializable: sql.LevelSerializable,
}

// newShop has the caller's transactions go to url.
func newShop(at *site, url, driver string, level pgx.TxIsoLevel) *shop {
	t := at.t
	s := &shop{site: at, store: at.open()}
	s.exec(`CREATE TABLE IF NOT EXISTS @.orders (key text, serial int UNIQUE DEFERRABLE INITIALLY DEFERRED)`)
	if driver == "pgx" {
		pool := newPool(t, url+"&pool_max_conns=8")
		s.begin = func() *callerTx {
			tx, err := pool.BeginTx(bg, pgx.TxOptions{IsoLevel: level})
			require.NoError(t, err)
			t.Cleanup(func() { _ = tx.Rollback(bg) })
			return s.fromPgx(tx)
		}
		return s
	}
	db, err := sql.Open("pgx", url)
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() }) // a connection may have been cut
	s.begin = func() *callerTx {
		tx, err := db.BeginTx(bg, &sql.TxOptions{Isolation: levels[level]})
		require.NoError(t, err)
		t.Cleanup(func() { _ = tx.Rollback() })
		return s.fromSQL(tx)
	}
	return s
}

func (s *shop) fromPgx(tx pgx.Tx) *callerTx {
	return &callerTx{
		exec: func(text string, args ...any) error {
			_, err := tx.Exec(bg, s.sql(text), args...)
			return err
		},
		commit:   func() error { return tx.Commit(bg) },
		rollback: func() error { return tx.Rollback(bg) },
		do: func(ctx context.Context, key string, fn work, opts ...idemstore.Option) (string, bool, error) {
			return idempg.DoTx(ctx, s.store, tx, key, fn, opts...)
		},
		complete: func(c *idemstore.Claim, result string) error { return idempg.CompleteTx(c, tx, []byte(result)) },
	}
}

func (s *shop) fromSQL(tx *sql.Tx) *callerTx {
	return &callerTx{
		exec: func(text string, args ...any) error {
			_, err := tx.Exec(s.sql(text), args...)
			return err
		},
		commit:   tx.Commit,
		rollback: tx.Rollback,
		do: func(ctx context.Context, key string, fn work, opts ...idemstore.Option) (string, bool, error) {
			return idempg.DoSQLTx(ctx, s.store, tx, key, fn, opts...)
		},
		complete: func(c *idemstore.Claim, result string) error { return idempg.CompleteSQLTx(c, tx, []byte(result)) },
	}
}

func (tx *callerTx) insert(key string) error { return tx.exec(`INSERT INTO @.orders VALUES ($1)`, key) }

// breakCommit makes tx's commit fail, on a constraint that is checked only then.
func (tx *callerTx) breakCommit() error {
	return tx.exec(`INSERT INTO @.orders VALUES ('', 1), ('', 1)`)
}

// order places an order whose value is the key.
func (tx *callerTx) order(key string, opts ...idemstore.Option) (string, bool, error) {
	return tx.do(bg, key, func(context.Context) (string, error) { return key, tx.insert(key) }, opts...)
}

// beginWithOrder returns a transaction that has inserted a row.
func (s *shop) beginWithOrder(key string) *callerTx {
	tx := s.begin()
	require.NoError(s.t, tx.insert(key))
	return tx
}

func (s *shop) require(key string, orders int, state idemstore.State) {
	s.t.Helper()
	require.EqualValues(s.t, orders, s.number(`SELECT count(*) FROM @.orders WHERE key = $1`, key), "orders for %s", key)
	require.Equal(s.t, state, stateOf(s.t, s.store, key), key)
}

// orderAndCommit is a careful caller, who retries a serialization failure.
func (s *shop) orderAndCommit(key string, opts ...idemstore.Option) (replayed bool, err error) {
	for {
		tx := s.begin()
		var value string
		if value, replayed, err = tx.order(key, opts...); err == nil {
			assert.Equal(s.t, key, value)
			err = tx.commit()
		}
		_ = tx.rollback() // it may have ended
		if !isSerializationFailure(err) {
			return replayed, err
		}
	}
}

func isSerializationFailure(err error) bool {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	return ok && pgErr.Code == "40001"
}

func TestCallersTransaction(t *testing.T) {
	t.Parallel()
	for _, driver := range []string{"pgx", "sql"} {
		for level := range levels {
			if testing.Short() && (driver == "pgx") != (level == pgx.RepeatableRead) {
				continue
			}
			t.Run(driver+","+string(level), func(t *testing.T) {
				t.Parallel()
				at := newSite(t)
				viaProxy, proxy := at.proxied()
				s := newShop(at, viaProxy.url, driver, level)
				checkDoTxIsAtomic(t, s)
				checkCarelessCallers(t, s)
				checkOpenTransaction(t, s)
				checkNeighbouringKeys(t, s)
				checkDoTxMeetsAClaim(t, s)
				checkRacingDuplicates(t, s)
				checkCompleteTx(t, s)
				checkCompleteTxOfALostClaim(t, s)
				checkLostCommits(t, s, proxy)
				checkClaimNewerThanTheSnapshot(t, s, level)
			})
		}
	}
}

func checkDoTxIsAtomic(t *testing.T, s *shop) {
	tx := s.begin()
	_, _, err := tx.order("k")
	require.NoError(t, err)
	require.NoError(t, tx.rollback())
	s.require("k", 0, 0)

	tx = s.begin()
	_, _, err = tx.order("k")
	require.NoError(t, err)
	require.NoError(t, tx.breakCommit())
	require.Error(t, tx.commit())
	s.require("k", 0, 0)

	tx = s.begin()
	for _, wantReplay := range []bool{false, true} {
		value, replayed, err := tx.order("k", idemstore.WithFingerprint([]byte("a")))
		require.NoError(t, err)
		require.Equal(t, []any{"k", wantReplay}, []any{value, replayed})
	}
	require.NoError(t, tx.commit())
	s.require("k", 1, idemstore.Completed)

	value, replayed, err := idemstore.Do(bg, s.store, "k", func(context.Context, *idemstore.Claim) (string, error) { return "", errDeclined })
	require.NoError(t, err)
	require.Equal(t, []any{"k", true}, []any{value, replayed})
	_, err = s.orderAndCommit("k", idemstore.WithFingerprint([]byte("b")))
	require.ErrorIs(t, err, idemstore.ErrMismatch)

	_, err = s.orderAndCommit("k", idemstore.WithForce())
	require.NoError(t, err)
	s.require("k", 2, idemstore.Completed)
	s.exec(`UPDATE @.keys SET expires_at = now()`)
	_, err = s.orderAndCommit("k")
	require.NoError(t, err)
	s.require("k", 3, idemstore.Completed)
}

// checkCarelessCallers commits after each kind of failure.
func checkCarelessCallers(t *testing.T, s *shop) {
	for key, fail := range map[string]func(*callerTx, context.CancelFunc) error{
		"an error":          func(*callerTx, context.CancelFunc) error { return errDeclined },
		"a panic":           func(*callerTx, context.CancelFunc) error { panic(errDeclined) },
		"an error of SQL's": func(tx *callerTx, _ context.CancelFunc) error { return tx.exec("SELECT 1/0") },
		"an error ignored": func(tx *callerTx, _ context.CancelFunc) error {
			require.Error(t, tx.exec("SELECT 1/0"))
			return nil
		},
		"a context that ends": func(_ *callerTx, cancel context.CancelFunc) error {
			cancel()
			return nil
		},
	} {
		tx := s.beginWithOrder("before " + key)
		ctx, cancel := context.WithCancel(bg)
		err := errDeclined
		func() {
			defer func() { _ = recover() }()
			_, _, err = tx.do(ctx, key, func(context.Context) (string, error) {
				require.NoError(t, tx.insert(key))
				return key, fail(tx, cancel)
			})
		}()
		cancel()
		require.Error(t, err, key)
		require.NoError(t, begin(t, s.store, key).Abort(), "the key is free before the transaction ends")
		require.NoError(t, tx.commit(), key)
		s.require(key, 0, 0)
		s.require("before "+key, 1, 0)
	}

	tx := s.begin()
	_, _, err := tx.do(bg, "commits", func(context.Context) (string, error) { return "", errors.Join(tx.insert("commits"), tx.commit()) })
	require.Error(t, err)
	s.require("commits", 1, idemstore.Interrupted)

	tx = s.begin()
	_, _, err = tx.do(bg, "rolls back", func(context.Context) (string, error) {
		return "", errors.Join(tx.insert("rolls back"), tx.exec("ROLLBACK"))
	})
	require.Error(t, err)
	s.require("rolls back", 0, 0)

	tx = s.begin()
	large := strings.Repeat("x", s.store.MaxResultSize()+1)
	value, _, err := tx.do(bg, "large", func(context.Context) (string, error) { return large, tx.insert("large") })
	require.ErrorIs(t, err, idemstore.ErrResultDropped)
	require.Len(t, value, len(large))
	require.NoError(t, tx.commit())
	replayed, err := s.orderAndCommit("large")
	require.ErrorIs(t, err, idemstore.ErrResultDropped)
	require.True(t, replayed)
	s.require("large", 1, idemstore.Completed)
}

func checkOpenTransaction(t *testing.T, s *shop) {
	for key, commits := range map[string]bool{"committed": true, "rolled back": false} {
		first := s.begin()
		_, _, err := first.do(bg, key, func(ctx context.Context) (string, error) {
			_, _, err := first.order(key, idemstore.WithWait(), idemstore.WithResume())
			assert.ErrorIs(t, err, idemstore.ErrInProgress, "it would wait for itself")
			ctx, cancel := context.WithTimeout(ctx, patience)
			defer cancel()
			_, _, err = s.store.Begin(ctx, key, idemstore.WithWait())
			assert.ErrorIs(t, err, idemstore.ErrInProgress, "it would wait for itself")
			return key, first.insert(key)
		})
		require.NoError(t, err)

		refused(t, s.store, key, idemstore.ErrInProgress)
		_, err = s.orderAndCommit(key)
		require.ErrorIs(t, err, idemstore.ErrInProgress)
		inTx := inBackground(func() error {
			_, err := s.orderAndCommit(key, idemstore.WithWait())
			return err
		})
		outside := inBackground(func() error {
			claim, _, err := s.store.Begin(bg, key, idemstore.WithWait())
			if err == nil {
				return claim.Abort()
			}
			assert.ErrorIs(t, err, idemstore.ErrCompleted)
			return nil
		})
		require.NoError(t, begin(t, s.store, "beside "+key).Complete(nil))
		assertPending(t, inTx)
		assertPending(t, outside)

		if commits {
			require.NoError(t, first.commit())
		} else {
			require.NoError(t, first.rollback())
		}
		require.NoError(t, await(t, inTx))
		require.NoError(t, await(t, outside))
		s.require(key, 1, idemstore.Completed)
	}
}

// checkNeighbouringKeys has two open transactions, which neither wait for nor fail each other.
func checkNeighbouringKeys(t *testing.T, s *shop) {
	first, second := s.begin(), s.begin()
	_, _, err := first.do(bg, "neighbour 1", func(context.Context) (string, error) {
		_, _, err := second.order("neighbour 2")
		return "", errors.Join(err, first.insert("neighbour 1"))
	})
	require.NoError(t, err)
	require.NoError(t, second.commit())
	require.NoError(t, first.commit())
	s.require("neighbour 1", 1, idemstore.Completed)
	s.require("neighbour 2", 1, idemstore.Completed)
}

func checkDoTxMeetsAClaim(t *testing.T, s *shop) {
	claim := begin(t, s.store, "claimed")
	_, err := idemstore.Step(bg, claim, "first", func(context.Context) (int, error) { return 1, nil })
	require.NoError(t, err)
	_, err = s.orderAndCommit("claimed")
	require.ErrorIs(t, err, idemstore.ErrInProgress)
	waiter := inBackground(func() error {
		_, err := s.orderAndCommit("claimed", idemstore.WithWait())
		return err
	})
	assertPending(t, waiter)
	require.NoError(t, claim.Abort())
	require.NoError(t, await(t, waiter))
	record := refused(t, s.store, "claimed", idemstore.ErrCompleted)
	require.Equal(t, []any{2, []string{"first"}}, []any{record.Attempts, record.Steps})
	require.Zero(t, s.number(`SELECT count(*) FROM @.steps`))

	closed := s.open()
	begin(t, closed, "orphan")
	require.NoError(t, closed.Close())
	_, err = s.orderAndCommit("orphan")
	require.ErrorIs(t, err, idemstore.ErrInterrupted)
	_, err = s.orderAndCommit("orphan", idemstore.WithResume())
	require.NoError(t, err)
	s.require("orphan", 1, idemstore.Completed)
}

func checkRacingDuplicates(t *testing.T, s *shop) {
	keys := sized(3, 10)
	var firsts atomic.Int64
	var racers sync.WaitGroup
	for racer := range 6 {
		racers.Go(func() {
			for i := range keys {
				key := fmt.Sprint("race", i)
				if (racer+i)%2 == 0 {
					tx := s.begin()
					_, _, _ = tx.order(key, idemstore.WithWait()) // it is undone, whatever the answer
					assert.NoError(t, tx.rollback())
				}
				replayed, err := s.orderAndCommit(key, idemstore.WithWait())
				if assert.NoError(t, err) && !replayed {
					firsts.Add(1)
				}
			}
		})
	}
	racers.Wait()
	require.EqualValues(t, keys, firsts.Load())
	for i := range keys {
		s.require(fmt.Sprint("race", i), 1, idemstore.Completed)
	}
}

func checkCompleteTx(t *testing.T, s *shop) {
	claim := begin(t, s.store, "paid")
	tx := s.beginWithOrder("paid")
	require.NoError(t, tx.breakCommit())
	require.ErrorIs(t, tx.complete(claim, "first"), idemstore.ErrNotRecorded)
	s.require("paid", 0, idemstore.InProgress)

	require.NoError(t, s.beginWithOrder("paid").complete(claim, "second"))
	require.ErrorIs(t, claim.Abandon(), idemstore.ErrClaimDone)
	tx = s.beginWithOrder("paid")
	require.ErrorIs(t, tx.complete(claim, "third"), idemstore.ErrClaimDone)
	require.Error(t, tx.commit(), "it has been rolled back")
	s.require("paid", 1, idemstore.Completed)
	require.Equal(t, "second", string(refused(t, s.store, "paid", idemstore.ErrCompleted).Result))

	claim = begin(t, s.store, "failed")
	tx = s.beginWithOrder("failed")
	require.Error(t, tx.exec("SELECT 1/0"))
	require.Error(t, tx.complete(claim, ""))
	require.NoError(t, claim.Abort())
	s.require("failed", 0, idemstore.Interrupted)
}

func checkCompleteTxOfALostClaim(t *testing.T, s *shop) {
	doomed := s.open()
	taken, untaken := begin(t, doomed, "taken"), begin(t, doomed, "untaken")
	s.exec(`DELETE FROM @.owners WHERE id = $1`, idempg.OwnerID(doomed))
	begin(t, s.store, "taken", idemstore.WithResume())

	tx := s.beginWithOrder("taken")
	require.ErrorIs(t, tx.complete(taken, ""), idemstore.ErrClaimLost)
	require.Error(t, tx.commit(), "it has been rolled back")
	s.require("taken", 0, idemstore.InProgress)
	require.NoError(t, s.beginWithOrder("untaken").complete(untaken, ""))
	s.require("untaken", 1, idemstore.Completed)
}

func checkLostCommits(t *testing.T, s *shop, proxy *pgtest.Proxy) {
	for key, fault := range map[string]pgtest.Fault{"no request": pgtest.CutRequest, "no reply": pgtest.CutReply} {
		tx := s.begin()
		_, _, err := tx.order(key)
		require.NoError(t, err)
		failOnce(proxy, "commit\x00", fault)
		require.Error(t, tx.commit())
		replayed, err := s.orderAndCommit(key, idemstore.WithWait())
		require.NoError(t, err)
		require.Equal(t, fault == pgtest.CutReply, replayed)
		s.require(key, 1, idemstore.Completed)

		key += " to CompleteTx"
		claim := begin(t, s.store, key)
		reached := failOnce(proxy, "commit\x00", fault)
		err = s.beginWithOrder(key).complete(claim, "")
		require.True(t, isClosed(reached))
		if fault == pgtest.CutRequest {
			require.ErrorIs(t, err, idemstore.ErrNotRecorded)
			s.require(key, 0, idemstore.InProgress)
			err = s.beginWithOrder(key).complete(claim, "")
		}
		require.NoError(t, err)
		s.require(key, 1, idemstore.Completed)
	}
}

func checkClaimNewerThanTheSnapshot(t *testing.T, s *shop, level pgx.TxIsoLevel) {
	tx, duplicate := s.beginWithOrder("newer"), s.begin()
	require.NoError(t, duplicate.exec("SELECT 1"))
	claim := begin(t, s.store, "newer")
	err := tx.complete(claim, "")
	if level != pgx.ReadCommitted {
		require.True(t, isSerializationFailure(err), err)
		s.require("newer", 0, idemstore.InProgress)
		err = s.beginWithOrder("newer").complete(claim, "")
	}
	require.NoError(t, err)

	_, _, err = duplicate.do(bg, "newer", func(context.Context) (string, error) {
		t.Error("a duplicate ran")
		return "", nil
	})
	require.Equal(t, level != pgx.ReadCommitted, isSerializationFailure(err), err)
	require.NoError(t, duplicate.commit())
	s.require("newer", 1, idemstore.Completed)
}

func TestEverySetup(t *testing.T) {
	t.Parallel()
	direct := pgtest.URL(t, oddDefaults...)
	admin := newPool(t, direct)
	for _, setup := range everySetup() {
		t.Run(setup.String(), func(t *testing.T) {
			url := direct + "&default_query_exec_mode=" + setup.mode
			if setup.pooled {
				url = pgtest.Pooled(t, url)
			}
			at := newSite(t).at(url)
			at.admin = admin
			s := newShop(at, url, "pgx", pgx.ReadCommitted)
			const odd = "\x00\xff'\\ $1 {\"}"
			claim := begin(t, s.store, odd, idemstore.WithNote([]byte(odd)))
			_, err := idemstore.Step(bg, claim, odd, func(context.Context) (string, error) { return odd, nil })
			require.NoError(t, err)
			require.NoError(t, claim.Abandon())
			claim = begin(t, s.store, odd, idemstore.WithResume())

			// In the other modes the caller's own queries fail behind this PgBouncer.
			if !setup.pooled || setup.mode == "exec" || setup.mode == "simple_protocol" {
				require.NoError(t, s.begin().complete(claim, odd))
				for _, wantReplay := range []bool{false, true} {
					tx := s.begin()
					value, replayed, err := tx.do(bg, odd+odd, func(context.Context) (string, error) { return odd, nil })
					require.NoError(t, errors.Join(err, tx.commit()))
					require.Equal(t, []any{odd, wantReplay}, []any{value, replayed})
				}
			} else {
				require.NoError(t, claim.Complete([]byte(odd)))
			}
			record := refused(t, s.store, odd, idemstore.ErrCompleted)
			require.Equal(t, []any{odd, []string{odd}}, []any{string(record.Result), record.Steps})
		})
	}
}

func TestCompleteTxRefusesASavepoint(t *testing.T) {
	t.Parallel()
	at := newSite(t)
	claim := begin(t, at.open(), "k")
	require.NoError(t, pgx.BeginFunc(bg, at.admin, func(outer pgx.Tx) error {
		inner, err := outer.Begin(bg)
		require.NoError(t, err)
		assert.ErrorContains(t, idempg.CompleteTx(claim, inner, nil), "savepoint")
		return nil
	}))
	require.NoError(t, claim.Complete(nil))
}

func TestTransactionsRefuseAnotherDatabase(t *testing.T) {
	t.Parallel()
	for _, driver := range []string{"pgx", "sql"} {
		at := newSite(t)
		shard := at.at(pgtest.URL(t))
		shard.admin = newPool(t, shard.url)
		s := newShop(shard, shard.url, driver, pgx.ReadCommitted)
		s.store = at.open()

		_, err := s.orderAndCommit("k")
		require.ErrorContains(t, err, "not on the store's database")
		claim := begin(t, s.store, "k")
		require.ErrorContains(t, s.beginWithOrder("k").complete(claim, ""), "not on the store's database")
		s.require("k", 0, idemstore.InProgress)
		assert.Zero(t, s.number(`SELECT count(*) FROM @.keys`))
	}
}

func TestTransactionsGoOnAfterARestart(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	server := pgtest.Private(t)
	at := siteOn(t, server)
	viaProxy, proxy := at.proxied()
	store := viaProxy.open()
	failHeartbeats := func(request []byte) pgtest.Fault {
		if strings.Contains(string(request), "pg_walfile_name") {
			return pgtest.CutRequest
		}
		return pgtest.Pass
	}
	proxy.SetRule(failHeartbeats) // so that the transaction is the first to meet the new server
	require.NoError(t, errors.Join(server.Stop(), server.Resume()))
	require.NoError(t, pgx.BeginFunc(bg, newPool(t, at.url), func(tx pgx.Tx) error {
		_, _, err := idempg.DoTx(bg, store, tx, "k", func(context.Context) (int, error) { return 1, nil })
		return err
	}))
	assert.Equal(t, idemstore.Completed, stateOf(t, store, "k"))
}

// Behind a pooler, the callers' transactions may have every connection to the server.
func TestAUsualTransactionNeedsNoSecondConnection(t *testing.T) {
	t.Parallel()
	for _, level := range []pgx.TxIsoLevel{pgx.ReadCommitted, pgx.RepeatableRead} {
		at := newSite(t)
		viaProxy, proxy := at.proxied()
		s := newShop(viaProxy, at.url, "pgx", level)
		claim := begin(t, s.store, "claimed")
		disconnect(proxy)
		for _, wantReplay := range []bool{false, true} {
			replayed, err := s.orderAndCommit("k")
			require.NoError(t, err)
			assert.Equal(t, wantReplay, replayed)
		}
		require.NoError(t, s.beginWithOrder("claimed").complete(claim, ""))
		proxy.SetRule(nil)
	}
}

func TestTransactionsRefuseAFile(t *testing.T) {
	t.Parallel()
	file, err := idemstore.Open(filepath.Join(t.TempDir(), "store.db"), nil)
	require.NoError(t, err)
	defer file.Close()
	at := newSite(t)
	s := newShop(at, at.url, "pgx", pgx.ReadCommitted)
	s.store = file
	tx := s.begin()
	_, _, err = tx.order("k")
	assert.ErrorIs(t, err, errors.ErrUnsupported)
	assert.ErrorIs(t, tx.complete(begin(t, file, "k"), ""), errors.ErrUnsupported)
}

func TestAHandlerCommitsItsRowsAndItsResponse(t *testing.T) {
	t.Parallel()
	at := newSite(t)
	s := newShop(at, at.url, "pgx", pgx.ReadCommitted)
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		result := idemhttp.Result(http.StatusCreated, http.Header{"Location": {"/orders/1"}}, []byte("order 1"))
		assert.NoError(t, s.beginWithOrder("k").complete(idemhttp.ClaimFrom(r.Context()), string(result)))
		panic(http.ErrAbortHandler) // the first client never hears
	})
	server := httptest.NewServer(idemhttp.Middleware(s.store, idemhttp.Global, nil)(handler))
	defer server.Close()
	post := func() (*http.Response, error) {
		request, err := http.NewRequest(http.MethodPost, server.URL, nil)
		require.NoError(t, err)
		request.Header.Set("Idempotency-Key", "k")
		return server.Client().Do(request)
	}
	if first, err := post(); err == nil {
		require.NoError(t, first.Body.Close())
		require.NotEqual(t, http.StatusCreated, first.StatusCode)
	}

	retry, err := post()
	require.NoError(t, err)
	defer retry.Body.Close()
	body, err := io.ReadAll(retry.Body)
	require.NoError(t, err)
	assert.Equal(t, []any{http.StatusCreated, "/orders/1", "order 1"}, []any{retry.StatusCode, retry.Header.Get("Location"), string(body)})
	assert.EqualValues(t, 1, s.number(`SELECT count(*) FROM @.orders`))
}
