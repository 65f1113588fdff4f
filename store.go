package idemstore

import (
	"context"
	"fmt"
	"hash/maphash"
	"sync"

	"github.com/idemstore/idemstore/internal/backend"
	"github.com/idemstore/idemstore/internal/userdata"
)

// A Store remembers which keys' work has been done. It is safe for concurrent use.
type Store struct {
	opts     Options
	backend  backend.Backend
	remote   backend.Remote  // nil unless the back end is one
	data     *userdata.Space // nil unless the back end keeps the caller's data
	locks    keyLocks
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
	if s.backend, err = open(config); err != nil {
		return nil, err
	}
	s.remote, _ = s.backend.(backend.Remote)
	if keeper, ok := s.backend.(backend.DataKeeper); ok {
		s.data = userdata.NewSpace(keeper, config, s.closing)
	}
	s.startSweeper()
	return s, nil
}

// Close waits for the commits under way, releases waiters with [ErrClosed] and
// lets go of the file. Claims that are still open become [Interrupted]. Later
// calls return what the first did.
func (s *Store) Close() error {
	s.closeOnce.Do(func() {
		close(s.closing)
		s.stopSweeper()
		s.closeErr = s.backend.Close()
	})
	return s.closeErr
}

// checkOpen refuses a call that comes too late, for the store or for its caller.
func (s *Store) checkOpen(ctx context.Context) error {
	select {
	case <-s.closing:
		return ErrClosed
	default:
		return ctx.Err()
	}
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
	var claim *Claim
	row, err := s.attempt(ctx, key, options.wait, func() (row backend.Row, err error) {
		claim, row, err = s.tryClaim(ctx, key, options)
		return row, err
	})
	record, err := s.answer(ctx, &row, err)
	return claim, record, err
}

// tryClaim claims key, or returns the row that stands in the way.
func (s *Store) tryClaim(ctx context.Context, key string, options *beginOptions) (*Claim, backend.Row, error) {
	row, err := s.firstLook(ctx, key)
	for err == nil {
		if refusal := checkClaimable(&row, options); refusal != nil {
			return nil, row, refusal
		}
		claim := s.newClaim(&row, options)
		write := claimWrite(&row, options)
		result := s.reserveAndCommit(ctx, &claim.reservation, &write)
		if result.Err == nil && !result.Conflict {
			claim.grant(&write, &result)
			return claim, claim.row, nil
		}
		row, err = result.Row, result.Err
	}
	return nil, backend.Row{}, err
}

// firstLook returns the row on which to decide first. Over a network that is a
// guess, since the claim's commit brings back the row if there is one.
func (s *Store) firstLook(ctx context.Context, key string) (backend.Row, error) {
	if s.remote != nil && !s.opts.ReadOnly {
		return backend.Row{Key: key}, s.checkOpen(ctx)
	}
	return s.getRow(ctx, key)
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
func (s *Store) answer(ctx context.Context, row *backend.Row, err error) (Record, error) {
	outcome := outcomeOf(err)
	if outcome == outcomeFailed {
		return Record{}, err
	}
	s.counters.outcomes[outcome].Add(1)
	record := recordOf(row)
	switch {
	case outcome == outcomeMismatch:
		record.Result = nil
	case outcome == outcomeInterrupted && row.Orphaned:
		record.ExpiresAt = s.startTTL(ctx, row)
	}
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
