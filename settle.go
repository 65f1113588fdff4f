package idemstore

import (
	"context"
	"time"

	"github.com/idemstore/idemstore/internal/backend"
)

// Forget removes key's record, so that its work can run again. It refuses with
// [ErrNotFound] or, for a live claim, [ErrInProgress].
func (s *Store) Forget(ctx context.Context, key string) error {
	_, err := s.change(ctx, key, forgetWrite)
	return err
}

// Resolve marks an interrupted or aborted key as completed with the given
// result, for when the work is known to have been done. Its TTL starts again.
// Resolve refuses with [ErrNotFound], [ErrInProgress] or [ErrCompleted]. A
// result over the limit is treated as in [Claim.Complete].
//
// For a key that [Do] will replay, result must be the value in msgpack,
// whatever the store's [Codec].
func (s *Store) Resolve(ctx context.Context, key string, result []byte) error {
	done := s.completion(result, nil)
	_, err := s.change(ctx, key, func(row *backend.Row) (backend.Write, error) { return resolveWrite(row, done) })
	if err != nil {
		return err
	}
	return done.dropped
}

// startTTL lets a dead owner's claim expire, now that a caller is being told of
// it, and returns when it will. If that cannot be written, the next Begin tries
// again.
func (s *Store) startTTL(ctx context.Context, reported *backend.Row) time.Time {
	row, _ := s.change(ctx, reported.Key, func(row *backend.Row) (backend.Write, error) {
		return startTTLWrite(row, reported.Token)
	})
	if row.State == backend.Completed || row.State == backend.Aborted {
		return time.Time{} // it has been settled meanwhile, so that expiry is another row's
	}
	return row.ExpiresAt
}
