package idemstore

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"sync"
	"time"

	"github.com/idemstore/idemstore/internal/backend"
	"github.com/idemstore/idemstore/internal/drain"
	"github.com/idemstore/idemstore/internal/userdata"
	"github.com/idemstore/idemstore/internal/waitline"
)

// A Store remembers which keys' work has been done. It is safe for concurrent use.
type Store struct {
	opts     Options
	backend  backend.Backend
	remote   backend.Remote  // nil unless the back end is one
	data     *userdata.Space // nil unless the back end keeps the caller's data
	locks    keyLocks
	waiters  waitline.Lines
	active   drain.Counter // what Shutdown waits for: claims, their waiters, and keyed transactions
	sweeper  sweeper
	counters counters

	closing   chan struct{}
	closeOnce sync.Once
	closeErr  error
}

// newStore returns a store on the back end that open makes.
func newStore(opts *Options, open func(backend.Config) (backend.Backend, error)) (*Store, error) {
	checked, err := opts.withDefaults()
	if err != nil {
		return nil, fmt.Errorf("idemstore: %w", err)
	}
	s := &Store{opts: checked, closing: make(chan struct{})}
	s.locks.seed = maphash.MakeSeed()
	config := backend.Config{
		ReadOnly:     checked.ReadOnly,
		Shared:       checked.Shared,
		LockTimeout:  checked.LockTimeout,
		ShareTimeout: checked.ShareTimeout,
		AutoSweep:    checked.SweepInterval > 0,
		Logger:       checked.Logger,
	}
	if checked.Observer != nil {
		config.OnCommit = s.observeCommit
	}
	s.backend, err = open(config)
	if err != nil {
		return nil, err
	}
	s.remote, _ = s.backend.(backend.Remote)
	if keeper, ok := s.backend.(backend.DataKeeper); ok {
		s.data = userdata.NewSpace(keeper, config, s.closing)
	}
	s.logInterrupted()
	s.startSweeper()
	return s, nil
}

// MaxResultSize returns the size over which a result is dropped.
func (s *Store) MaxResultSize() int { return s.opts.MaxResultSize }

// Begin claims key. A nil error always means that the claim is the caller's and
// is on disk: do the work, then end the claim. Otherwise the record says what
// was found:
//
//	ErrCompleted    the work is done, and the record holds its result
//	ErrInProgress   a live claim holds the key; see WithWait
//	ErrInterrupted  an earlier attempt's outcome is unknown; see WithResume
//	ErrMismatch     the key has another fingerprint, whatever its state
//
// If ctx ends first, Begin returns its error and leaves no claim. Once the
// claim's commit has started, Begin sees it through and returns the claim.
func (s *Store) Begin(ctx context.Context, key string, opts ...Option) (*Claim, Record, error) {
	options, err := s.beginOptions(key, opts)
	if err != nil {
		return nil, Record{}, err
	}
	return s.begin(ctx, key, &options)
}

func (s *Store) begin(ctx context.Context, key string, options *beginOptions) (*Claim, Record, error) {
	started := s.startTiming()
	var claim *Claim
	row, err := s.attempt(ctx, key, options.wait, func() (row backend.Row, err error) {
		claim, row, err = s.tryClaim(ctx, key, options)
		return row, err
	})
	record, err := s.answer(ctx, started, &row, err)
	return claim, record, err
}

// tryClaim claims key, or returns the row that stands in the way.
func (s *Store) tryClaim(ctx context.Context, key string, options *beginOptions) (*Claim, backend.Row, error) {
	row, guessed, err := s.firstLook(ctx, key, options)
	for err == nil {
		if refusal := checkClaimable(&row, options); refusal != nil {
			return nil, row, refusal
		}
		claim := s.newClaim(&row, options)
		write := claimWrite(&row, options)
		result := s.reserveAndCommit(ctx, &claim.reservation, &write)
		switch {
		case result.Err == nil && !result.Conflict:
			claim.grant(&write, &result)
			return claim, claim.row, nil
		case guessed && errors.Is(result.Err, errShuttingDown): // it may be a replay
			row, err = s.getRow(ctx, key)
		default:
			row, err = result.Row, result.Err
		}
		guessed = false
	}
	return nil, backend.Row{}, err
}

// firstLook returns the row on which to decide first. Over a network it guesses
// that the key is absent, since the claim's commit brings back the row if not.
func (s *Store) firstLook(ctx context.Context, key string, options *beginOptions) (row backend.Row, guessed bool, err error) {
	if s.remote != nil && !s.opts.ReadOnly && !options.reclaim {
		return backend.Row{Key: key}, true, s.checkOpen(ctx)
	}
	row, err = s.getRow(ctx, key)
	return row, false, err
}

func (s *Store) getRow(ctx context.Context, key string) (backend.Row, error) {
	if err := s.checkOpen(ctx); err != nil {
		return backend.Row{}, err
	}
	row, err := s.backend.Get(ctx, key)
	row.Key = key
	return row, err
}

// answer turns the outcome of an attempt on row into what the caller is told.
func (s *Store) answer(ctx context.Context, started time.Time, row *backend.Row, err error) (Record, error) {
	record, event := recordOf(row), Event{Kind: answerKind(err)}
	switch event.Kind {
	case EventFailed:
		record, event.Err = Record{}, err
	case EventClaimed:
		s.counters.claims.Add(1)
	case EventReplayed:
		s.counters.replays.Add(1)
	default:
		s.counters.conflicts.Add(1)
		record.Result = nil // it may be another request's
	}
	if event.Kind == EventInterrupted && row.Orphaned {
		record.ExpiresAt = s.startTTL(ctx, row)
	}
	s.observe(ctx, started, event)
	return record, err
}

// Get returns key's record, or [ErrNotFound] if it is absent or has expired.
func (s *Store) Get(ctx context.Context, key string) (Record, error) {
	if err := checkKey("key", key); err != nil {
		return Record{}, err
	}
	row, err := s.getRow(ctx, key)
	if err != nil {
		return Record{}, err
	}
	if row.State == backend.Absent {
		return Record{}, ErrNotFound
	}
	return recordOf(&row), nil
}
