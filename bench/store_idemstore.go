package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/idemstore/idemstore"
)

const idemstoreFile = "idemstore.db"

type idemStore struct {
	*idemstore.Store
	path string
}

func openIdemstore(dir string) (store, error) { return openIdemstoreWith(dir, idemstore.Options{}) }

func openIdemstoreWith(dir string, opts idemstore.Options) (idemStore, error) {
	opts.Logger = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	path := filepath.Join(dir, idemstoreFile)
	s, err := idemstore.Open(path, &opts)
	return idemStore{s, path}, err
}

// tuned is idemstore with the given options.
func tuned(opts idemstore.Options) kind {
	return kind{name: "idemstore", role: ours, open: func(dir string) (store, error) { return openIdemstoreWith(dir, opts) }}
}

// checkpoints reads the number of bbolt's last commit, which only a checkpoint makes.
func (s idemStore) checkpoints() (int, error) {
	const txIDOffset = 64 // in each of bbolt's two meta pages
	f, err := os.Open(s.path)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	pageSize := os.Getpagesize()
	pages := make([]byte, 2*pageSize)
	if _, err := f.ReadAt(pages, 0); err != nil {
		return 0, err
	}
	first := binary.NativeEndian.Uint64(pages[txIDOffset:])
	second := binary.NativeEndian.Uint64(pages[pageSize+txIDOffset:])
	return int(max(first, second)), nil
}

func (s idemStore) once(k key, work func(key) []byte) ([]byte, bool, error) {
	claim, record, err := s.Begin(context.Background(), k.text)
	switch {
	case err == nil:
		result := work(k)
		return result, false, claim.Complete(result)
	case errors.Is(err, idemstore.ErrCompleted):
		return record.Result, true, nil
	case errors.Is(err, idemstore.ErrInProgress):
		err = errClaimed
	}
	return nil, false, err
}

// transact does a new key's work with DoTx, writing one value of the caller's.
func (s idemStore) transact(k key) error {
	_, replayed, err := idemstore.DoTx(context.Background(), s.Store, k.text, func(tx *idemstore.Tx) ([]byte, error) {
		return k.result(resultSize), tx.Put("latest", k.bytes())
	})
	if replayed {
		return errNotNew
	}
	return err
}

// runBatch does the work of the new keys that next returns, until it has no more.
func (s idemStore) runBatch(ctx context.Context, b idemstore.Batch[key], next func() (n int, ok bool)) error {
	b.Key = func(k key) string { return k.text }
	b.Do = func(_ context.Context, _ *idemstore.Claim, k key) ([]byte, error) { return k.result(resultSize), nil }
	var given int
	counts, err := b.Run(ctx, s.Store, func(yield func(key, error) bool) {
		for n, ok := next(); ok && yield(nthKey(n), nil); n, ok = next() {
			given++
		}
	})
	if err == nil && counts.Done != given {
		return fmt.Errorf("a batch of %d new keys ended with %+v", given, counts)
	}
	return err
}

func (s idemStore) fill(ctx context.Context, n int) error { return s.fillRange(ctx, 0, n, ttl) }

func (s idemStore) fillRange(ctx context.Context, from, to int, ttl time.Duration) error {
	return s.runBatch(ctx, idemstore.Batch[key]{Ahead: 4000, TTL: ttl}, numbers(from, to))
}

// numbers returns a function that counts from one number up to, and without, another.
func numbers(from, to int) func() (n int, ok bool) {
	return func() (int, bool) {
		from++
		return from - 1, from <= to
	}
}

// fillUntil stores a range of keys that expire at about the given time.
func (s idemStore) fillUntil(ctx context.Context, from, to int, expiry time.Time) error {
	const chunk = 20_000 // a TTL counts from each record's own end, so it is worked out often
	for ; from < to; from += chunk {
		if err := s.fillRange(ctx, from, min(from+chunk, to), max(time.Until(expiry), time.Millisecond)); err != nil {
			return err
		}
	}
	return nil
}

func (s idemStore) close() error { return s.Close() }
