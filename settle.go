package idemstore

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/idemstore/idemstore/internal/backend"
)

// Reclaim claims key only if it is [Interrupted], so that it can be settled
// without a race: of several callers one wins, and retries find the key in
// progress meanwhile. The claim has the key's steps, note, fingerprint and TTL.
//
// Find out what happened, then end the claim with [Claim.Complete] or
// [CompleteValue] if the work was done, or with [Claim.Release] if it was not.
// Any other ending, or a crash, leaves the key interrupted as it was.
//
// Reclaim refuses with [ErrInProgress] or [ErrCompleted] and the record, or with
// [ErrNotFound] if the key is absent or [Aborted].
func (s *Store) Reclaim(ctx context.Context, key string) (*Claim, Record, error) {
	options, err := s.beginOptions(key, nil)
	if err != nil {
		return nil, Record{}, err
	}
	options.reclaim = true
	claim, row, err := s.tryClaim(ctx, key, &options)
	if errors.Is(err, ErrNotFound) {
		return nil, Record{}, err
	}
	return claim, recordOf(&row), err
}

// Forget removes key's record, so that its work can run again. It refuses with
// [ErrNotFound] or, for a live claim, [ErrInProgress]. It removes a completed
// record too, so free an interrupted key with [Store.Reclaim] instead.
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

// maxCountedAtOpen keeps Open quick. Past it, the back end's own count will do,
// though that includes keys which have expired and are not yet swept.
const maxCountedAtOpen = 1000

// logInterrupted says how many keys wait to be settled, if any do. A failure to
// count them is left for the store's first real call to report.
func (s *Store) logInterrupted() {
	ctx, cancel := context.WithTimeout(context.Background(), s.opts.LockTimeout)
	defer cancel()
	if !s.opts.Logger.Enabled(ctx, slog.LevelInfo) {
		return
	}
	if s.remote == nil { // a file keeps a count, which usually spares the list
		if stats, _ := s.backend.Stats(ctx); stats.Interrupted == 0 {
			return
		}
	}
	var count int64
	for _, err := range s.backend.List(ctx, "", backend.Interrupted) {
		if err == nil {
			count++
		}
		if count > maxCountedAtOpen {
			stats, _ := s.backend.Stats(ctx)
			count = max(count, stats.Interrupted)
			break
		}
	}
	if count > 0 {
		s.opts.Logger.Info("idemstore: some keys were interrupted and wait to be settled", "count", count)
	}
}
