package idempg_test

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idempg"
	"github.com/idemstore/idemstore/internal/pgtest"
)

// This file holds the code of docs/postgres.md, with the test that runs it.

func withStore(ctx context.Context, databaseURL string, serve func(*pgxpool.Pool, *idemstore.Store) error) error {
	pool, err := pgxpool.New(ctx, databaseURL)
	if err != nil {
		return err
	}
	defer pool.Close()

	store, err := idempg.Open(ctx, pool, nil) // in place of idemstore.Open
	if err != nil {
		return err
	}
	defer store.Close()
	return serve(pool, store)
}

func placeOrder(ctx context.Context, pool *pgxpool.Pool, store *idemstore.Store, key, item string) (id int64, err error) {
	err = pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		id, _, err = idempg.DoTx(ctx, store, tx, key, func(ctx context.Context) (id int64, err error) {
			err = tx.QueryRow(ctx, "INSERT INTO orders (item) VALUES ($1) RETURNING id", item).Scan(&id)
			return id, err
		}, idemstore.WithWait())
		return err
	})
	return id, err
}

func TestTheSnippetsPlaceAnOrderOnce(t *testing.T) {
	t.Parallel()
	require.NoError(t, withStore(bg, pgtest.URL(t), func(pool *pgxpool.Pool, store *idemstore.Store) error {
		_, err := pool.Exec(bg, "CREATE TABLE orders (id serial, item text)")
		require.NoError(t, err)
		for range 2 {
			id, err := placeOrder(bg, pool, store, "request-1", "tea")
			require.NoError(t, err)
			require.EqualValues(t, 1, id)
		}
		return nil
	}))
}
