package integration

import (
	"context"
	"io"
	"net/http"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idemhttp"
	"github.com/idemstore/idemstore/idempg"
	"github.com/idemstore/idemstore/internal/httpcases"
	"github.com/idemstore/idemstore/internal/pgtest"
)

func TestMain(m *testing.M) {
	defer pgtest.CloseShared()
	m.Run()
}

func newPool(t *testing.T) *pgxpool.Pool {
	config, err := pgxpool.ParseConfig(pgtest.URL(t))
	require.NoError(t, err)
	config.MaxConns = 8
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}

func openOn(t *testing.T, pool *pgxpool.Pool) *idemstore.Store {
	store, err := idempg.Open(t.Context(), pool, nil)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close()) })
	return store
}

// placeOrder commits the order's row and the response that retries will get, or neither.
func placeOrder(w http.ResponseWriter, r *http.Request, pool *pgxpool.Pool, receipt string) error {
	ctx := r.Context()
	tx, err := pool.Begin(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback(ctx) }()
	if _, err := tx.Exec(ctx, "INSERT INTO orders (receipt) VALUES ($1)", receipt); err != nil {
		return err
	}
	header := http.Header{"Content-Type": {"text/plain"}}
	result := idemhttp.Result(http.StatusCreated, header, []byte(receipt))
	if err := idempg.CompleteTx(idemhttp.ClaimFrom(ctx), tx, result); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "text/plain")
	w.WriteHeader(http.StatusCreated)
	_, _ = io.WriteString(w, receipt)
	return nil
}

// An orderService is a shop whose replicas keep orders and keys in one database.
type orderService struct {
	*httpcases.Shop
	t    *testing.T
	pool *pgxpool.Pool
}

func newOrderService(t *testing.T) orderService {
	pool := newPool(t)
	_, err := pool.Exec(t.Context(), "CREATE TABLE orders (receipt text UNIQUE DEFERRABLE INITIALLY DEFERRED)")
	require.NoError(t, err)
	return orderService{httpcases.NewShop(t), t, pool}
}

// startReplica starts one more, to which requests go from now on. It calls committed after each order.
func (s orderService) startReplica(committed func()) *idemstore.Store {
	store := openOn(s.t, s.pool)
	s.Serve(recoverer(idemhttp.Middleware(store, accountOf, nil)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := placeOrder(w, r, s.pool, s.Charge()); err != nil {
			http.Error(w, "the order was not saved", http.StatusInternalServerError)
			return
		}
		committed()
	}))))
	return store
}

func (s orderService) assertOrders(want int) {
	var count int
	require.NoError(s.t, s.pool.QueryRow(s.t.Context(), "SELECT count(*) FROM orders").Scan(&count))
	assert.Equal(s.t, want, count, "rows in orders")
}

func TestAnotherReplicaReplaysWhatCommittedWithTheRows(t *testing.T) {
	s := newOrderService(t)
	s.startReplica(func() {})
	first := s.Pay()
	assert.Equal(t, http.StatusCreated, first.Status)
	s.startReplica(func() {})
	httpcases.AssertReplay(t, first, s.Pay())
	assert.Equal(t, http.StatusUnprocessableEntity, s.Send(s.Request("/pay", "more")).Status)
	s.assertOrders(1)
	s.AssertCharges(1)
}

func TestResponseOutlivesAPanicAfterTheCommit(t *testing.T) {
	s := newOrderService(t)
	s.startReplica(func() { panic("boom") })
	assert.Equal(t, http.StatusInternalServerError, s.Pay().Status)
	assert.Equal(t, "receipt 1", s.Pay().Body)
	s.assertOrders(1)
	s.AssertCharges(1)
}

func TestFailedCommitIsLeftToAReconciler(t *testing.T) {
	s := newOrderService(t)
	_, err := s.pool.Exec(t.Context(), "INSERT INTO orders VALUES ('receipt 1')")
	require.NoError(t, err)
	s.startReplica(func() {})
	assert.Equal(t, http.StatusInternalServerError, s.Pay().Status)
	reconciler := s.startReplica(func() {})
	httpcases.AssertUnknown(t, s.Pay())

	claim, _, err := reconciler.Reclaim(t.Context(), idemhttp.StoreKey(httpcases.Account, httpcases.Key))
	require.NoError(t, err)
	assert.Equal(t, http.StatusConflict, s.Pay().Status)
	require.NoError(t, claim.Complete(idemhttp.Result(http.StatusCreated, nil, []byte("settled"))))
	assert.Equal(t, "settled", s.Pay().Body)
	s.assertOrders(1)
	s.AssertCharges(1)
}

func TestPlainHandlerOnPostgres(t *testing.T) {
	s, pool := httpcases.NewShop(t), newPool(t)
	startReplica := func() {
		s.Serve(idemhttp.Middleware(openOn(t, pool), accountOf, nil)(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, s.Charge(), http.StatusPaymentRequired)
		})))
	}
	startReplica()
	first := s.Pay()
	assert.Equal(t, http.StatusPaymentRequired, first.Status)
	startReplica()
	httpcases.AssertReplay(t, first, s.Pay())
	s.AssertCharges(1)
}
