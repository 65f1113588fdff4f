package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idempg"
)

// An idempgStore does not embed its idemStore, which has a file and checkpoints.
type idempgStore struct {
	store idemStore
	pool  *pgxpool.Pool
}

func openIdempg(pool *pgxpool.Pool) (store, error) {
	logger := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	s, err := idempg.Open(context.Background(), pool, &idempg.Options{Options: idemstore.Options{Logger: logger}})
	return idempgStore{idemStore{Store: s}, pool}, err
}

func (s idempgStore) once(k key, work func(key) []byte) ([]byte, bool, error) {
	return s.store.once(k, work)
}

// fill has many workers, because each asks the server about its claim before an item starts.
func (s idempgStore) fill(ctx context.Context, n int) error {
	return s.store.runBatch(ctx, idemstore.Batch[key]{Workers: 256, Ahead: 4000, TTL: ttl}, numbers(0, n))
}

func (s idempgStore) close() error {
	defer s.pool.Close()
	return s.store.close()
}

// handWritten is the table that a service would make for itself. A claim is a
// row without a result.
type handWritten struct{ pool *pgxpool.Pool }

func openHandWritten(pool *pgxpool.Pool) (store, error) {
	_, err := pool.Exec(context.Background(),
		`CREATE TABLE IF NOT EXISTS hand_written (key text PRIMARY KEY, result bytea, expires_at timestamptz)`)
	return handWritten{pool}, err
}

func (s handWritten) once(k key, work func(key) []byte) ([]byte, bool, error) {
	ctx := context.Background()
	claim, err := s.pool.Exec(ctx, `INSERT INTO hand_written AS h (key) VALUES ($1)
		ON CONFLICT (key) DO UPDATE SET result = NULL, expires_at = NULL WHERE h.expires_at <= now()`, k.text)
	if err != nil {
		return nil, false, err
	}
	if claim.RowsAffected() == 0 {
		return s.plainSelect(k, work)
	}
	result := work(k)
	_, err = s.pool.Exec(ctx, `UPDATE hand_written SET result = $2, expires_at = now() + $3 WHERE key = $1`, k.text, result, ttl)
	return result, false, err
}

// plainSelect is once for a key that is known to be there.
func (s handWritten) plainSelect(k key, _ func(key) []byte) (result []byte, replayed bool, err error) {
	err = s.pool.QueryRow(context.Background(), `SELECT result FROM hand_written WHERE key = $1`, k.text).Scan(&result)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return nil, false, errNotStored
	case err == nil && result == nil:
		return nil, false, errClaimed
	}
	return result, err == nil, err
}

func (s handWritten) fill(ctx context.Context, n int) error {
	expiry := time.Now().Add(ttl)
	rows := pgx.CopyFromSlice(n, func(i int) ([]any, error) {
		k := nthKey(i)
		return []any{k.text, k.result(resultSize), expiry}, nil
	})
	_, err := s.pool.CopyFrom(ctx, pgx.Identifier{"hand_written"}, []string{"key", "result", "expires_at"}, rows)
	return err
}

func (s handWritten) close() error {
	s.pool.Close()
	return nil
}
