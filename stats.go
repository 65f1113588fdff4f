package idemstore

import (
	"context"
	"sync/atomic"
)

// Stats describes a store.
type Stats struct {
	// Records, by state. One that has expired is counted until it
	// is swept.
	InProgress, Completed, Interrupted, Aborted int64

	// The rest count what this Store has done since it was opened.

	// Begins counts the calls of Begin, Do and DoTx, and the items of batches,
	// that were answered: with a claim, a replay or a conflict.
	Begins int64
	// Replays counts those that found the key completed.
	Replays int64
	// Conflicts counts those that found it in progress, interrupted, or with
	// another fingerprint.
	Conflicts int64
	// Commits counts synced transactions. Concurrent callers share them.
	Commits int64
	// Sweeps counts finished sweeps, and Swept the records that were removed.
	Sweeps, Swept int64

	// FileSize is the file's length in bytes, or on PostgreSQL the tables' size.
	FileSize int64
}

type counters struct {
	claims, replays, conflicts, sweeps atomic.Int64
}

// Stats returns the store's figures. For a file, its cost depends on the number of
// claims in progress, not on the size of the store.
func (s *Store) Stats(ctx context.Context) (Stats, error) {
	if err := s.checkOpen(ctx); err != nil {
		return Stats{}, err
	}
	stored, err := s.backend.Stats(ctx)
	if err != nil {
		return Stats{}, err
	}
	stats := Stats{
		InProgress:  stored.InProgress,
		Completed:   stored.Completed,
		Interrupted: stored.Interrupted,
		Aborted:     stored.Aborted,
		Replays:     s.counters.replays.Load(),
		Conflicts:   s.counters.conflicts.Load(),
		Commits:     stored.Commits,
		Sweeps:      s.counters.sweeps.Load(),
		Swept:       stored.Swept,
		FileSize:    stored.Size,
	}
	stats.Begins = s.counters.claims.Load() + stats.Replays + stats.Conflicts
	return stats, nil
}
