package idemstore

import (
	"context"
	"errors"
	"sync/atomic"
)

// Stats describes a store.
type Stats struct {
	// Records in the file, by state. One that has expired is counted until it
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

	// FileSize is the file's length in bytes.
	FileSize int64
}

// An outcome is how a call that asked for a key was answered.
type outcome uint8

const (
	outcomeClaimed outcome = iota
	outcomeReplayed
	outcomeInProgress
	outcomeMismatch
	outcomeInterrupted
	outcomeFailed // it got no answer
)

func outcomeOf(refusal error) outcome {
	switch {
	case refusal == nil:
		return outcomeClaimed
	case errors.Is(refusal, ErrCompleted):
		return outcomeReplayed
	case errors.Is(refusal, ErrInProgress):
		return outcomeInProgress
	case errors.Is(refusal, ErrMismatch):
		return outcomeMismatch
	case errors.Is(refusal, ErrInterrupted):
		return outcomeInterrupted
	}
	return outcomeFailed
}

type counters struct {
	outcomes [outcomeFailed]atomic.Int64
	sweeps   atomic.Int64
}

// Stats returns the store's figures. Its cost depends on the number of claims
// in progress, not on the size of the store.
func (s *Store) Stats(ctx context.Context) (Stats, error) {
	if err := s.checkOpen(ctx); err != nil {
		return Stats{}, err
	}
	stored, err := s.backend.Stats(ctx)
	if err != nil {
		return Stats{}, err
	}
	count := func(o outcome) int64 { return s.counters.outcomes[o].Load() }
	stats := Stats{
		InProgress:  stored.InProgress,
		Completed:   stored.Completed,
		Interrupted: stored.Interrupted,
		Aborted:     stored.Aborted,
		Replays:     count(outcomeReplayed),
		Conflicts:   count(outcomeInProgress) + count(outcomeMismatch) + count(outcomeInterrupted),
		Commits:     stored.Commits,
		Sweeps:      s.counters.sweeps.Load(),
		Swept:       stored.Swept,
		FileSize:    stored.Size,
	}
	stats.Begins = count(outcomeClaimed) + stats.Replays + stats.Conflicts
	return stats, nil
}
