package idemstore

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"sync"
	"time"

	"github.com/idemstore/idemstore/internal/clock"
	"github.com/idemstore/idemstore/internal/codec"
	"github.com/idemstore/idemstore/internal/storage"
)

// A Store remembers, in one file, which keys' work has been done. It is safe
// for concurrent use.
type Store struct {
	opts     Options
	db       *storage.DB
	clock    *clock.Clock
	locks    keyLocks
	owner    owner
	data     dataSpace
	sweeper  sweeper
	counters counters

	closing   chan struct{}
	closeOnce sync.Once
	closeErr  error
}

// Open opens the store at path. If the file is missing or empty it becomes a
// new store, with mode 0600 and any missing folders 0700. A file that holds
// anything else is refused and left as it is. opts may be nil.
//
// Unless [Options.Shared] is set, the file is locked until [Store.Close].
func Open(path string, opts *Options) (*Store, error) {
	return open(path, opts, storage.Config{})
}

func open(path string, opts *Options, config storage.Config) (*Store, error) {
	o, err := opts.withDefaults()
	if err != nil {
		return nil, fmt.Errorf("idemstore: %w", err)
	}
	config.ReadOnly, config.Shared, config.Logger = o.ReadOnly, o.Shared, o.Logger
	config.LockTimeout, config.ShareTimeout = o.LockTimeout, o.ShareTimeout
	db, err := storage.Open(path, config)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	s := &Store{opts: o, db: db, clock: db.Clock(), closing: make(chan struct{})}
	s.locks.seed = maphash.MakeSeed()
	s.owner.locks, s.owner.shared = db.Locks(), o.Shared
	s.owner.rename()
	if !o.Shared && !o.ReadOnly {
		if err := s.refuseSharers(); err != nil {
			return nil, fmt.Errorf("open %s: %w", path, errors.Join(err, db.Close(nil)))
		}
		s.owner.alone = true
	}
	s.startSweeper()
	return s, nil
}

// refuseSharers fails if a process that shares the file has live claims. It
// could never end them while this store holds the file.
func (s *Store) refuseSharers() error {
	if alive, err := s.db.Locks().AnyAlive(); !alive {
		return err
	}
	census, dead, err := s.census(context.Background())
	if err == nil && len(census.Hot) > len(dead) {
		return fmt.Errorf("%w: a process that shares the file has work in progress; open it with Options.Shared", ErrLocked)
	}
	return err
}

// Close waits for the commits under way, releases waiters with [ErrClosed] and
// lets go of the file. Claims that are still open become [Interrupted]. Later
// calls return what the first did.
func (s *Store) Close() error {
	s.closeOnce.Do(func() {
		close(s.closing)
		s.closeErr = s.db.Close(s.stopSweeper())
		s.owner.close()
	})
	return s.closeErr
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
	t, err := termsOf(key, opts)
	if err != nil {
		return nil, Record{}, err
	}
	return s.begin(ctx, key, t)
}

func (s *Store) begin(ctx context.Context, key string, t terms) (*Claim, Record, error) {
	k := s.db.Key(key)
	var e entry
	var c *Claim
	err := s.withKey(ctx, k, t.wait, &e, t.admit, func() (busy contention, err error) {
		if c, busy, err = s.newClaim(k, t, &e); c != nil {
			c, err = c.granted(s.commit(ctx, &c.op), &e)
		}
		return busy, err
	})
	rec, err := s.answer(ctx, k, &e, err)
	return c, rec, err
}

// admit is the state table: it returns nil if these terms may claim e.
func (t *terms) admit(e entry) error {
	switch {
	case e.state == 0:
		return nil
	case t.force && e.state != InProgress:
		return nil
	case !t.force && t.fingerprint != nil && e.Fingerprint != nil && string(t.fingerprint) != string(e.Fingerprint):
		return ErrMismatch
	case e.state == InProgress:
		return ErrInProgress
	case e.state == Completed && e.Dropped:
		return errCompletedWithoutResult
	case e.state == Completed:
		return ErrCompleted
	case e.state == Interrupted && !t.resume:
		return ErrInterrupted
	}
	return nil
}

// nextBody returns the record for an attempt that these terms start on e, and
// whether it carries on from e rather than starting afresh.
func (s *Store) nextBody(t *terms, e *entry, started time.Time) (next codec.Body, carriesOn bool) {
	next = codec.Body{TTL: s.opts.TTL, Started: started, Attempts: 1}
	if carriesOn = e.state != 0 && !t.force; carriesOn {
		next.TTL, next.Attempts, next.Fingerprint = e.TTL, e.Attempts+1, e.Fingerprint
	}
	if t.hasTTL {
		next.TTL = t.ttl
	}
	if t.fingerprint != nil {
		next.Fingerprint = t.fingerprint
	}
	return next, carriesOn
}

// answer turns the outcome of an attempt to claim e into what the caller sees.
func (s *Store) answer(ctx context.Context, k storage.Key, e *entry, err error) (Record, error) {
	switch {
	case err == nil:
		s.counters.claims.Add(1)
	case errors.Is(err, ErrCompleted):
		s.counters.replays.Add(1)
	case errors.Is(err, ErrMismatch):
		s.counters.conflicts.Add(1)
		e.Result = nil
	case errors.Is(err, ErrInProgress), errors.Is(err, ErrInterrupted):
		s.counters.conflicts.Add(1)
		if e.orphaned() && !s.opts.ReadOnly {
			s.startTTL(ctx, k, e)
		}
	default:
		return Record{}, err
	}
	return s.record(k.Name(), e), err
}

// startTTL lets a dead owner's claim expire, now that a caller is being told of
// it. If that cannot be written, the next Begin tries again.
func (s *Store) startTTL(ctx context.Context, k storage.Key, e *entry) {
	reported := e.item.Version
	var now entry
	err := s.change(ctx, k, func(e entry) error {
		if now = e; e.item.Version != reported {
			return ErrNotFound // another caller got there first
		}
		return nil
	}, func(tx *storage.Tx, e *entry) error {
		err := interrupt(tx, k, e, e.TTL)
		now = *e
		return err
	})
	if now.state == Interrupted && (err == nil || errors.Is(err, ErrNotFound)) {
		e.item.Expiry = now.item.Expiry
	}
}

// Get returns key's record, or [ErrNotFound] if it is absent or has expired.
func (s *Store) Get(ctx context.Context, key string) (Record, error) {
	if err := checkKey("key", key); err != nil {
		return Record{}, err
	}
	var e entry
	err := s.withFile(ctx, func() error { return s.lookup(ctx, s.db.Key(key), &e) })
	if err != nil {
		return Record{}, err
	} else if e.state == 0 {
		return Record{}, ErrNotFound
	}
	return s.record(key, &e), nil
}

// Forget removes key's record, so that its work can run again. It refuses with
// [ErrNotFound] or, for a live claim, [ErrInProgress].
func (s *Store) Forget(ctx context.Context, key string) error {
	if err := checkKey("key", key); err != nil {
		return err
	}
	k := s.db.Key(key)
	return s.change(ctx, k, settled, func(tx *storage.Tx, e *entry) error {
		return tx.Delete(k, e.item.Version)
	})
}

// settled refuses a key that has no record or has a live claim.
func settled(e entry) error {
	switch e.state {
	case 0:
		return ErrNotFound
	case InProgress:
		return ErrInProgress
	}
	return nil
}

// Resolve marks an interrupted or aborted key as completed with the given
// result, for when the work is known to have been done. Its TTL starts again.
// Resolve refuses with [ErrNotFound], [ErrInProgress] or [ErrCompleted]. A
// result over the limit is treated as in [Claim.Complete].
//
// For a key that [Do] will replay, result must be the value in msgpack,
// whatever the store's [Codec].
func (s *Store) Resolve(ctx context.Context, key string, result []byte) error {
	if err := checkKey("key", key); err != nil {
		return err
	}
	k := s.db.Key(key)
	result, dropped := s.fit(result, nil)
	err := s.change(ctx, k, func(e entry) error {
		if e.state == Completed {
			return ErrCompleted
		}
		return settled(e)
	}, func(tx *storage.Tx, e *entry) error {
		done := completed(e.Body, e.stepNames(), result, dropped)
		_, err := tx.Put(k, e.item.Version, stored(Completed, done.Encode(), tx.Now(), done.TTL))
		return err
	})
	if err != nil {
		return err
	}
	return dropped
}

// fit returns result if it can be kept, and else why it is dropped. encodeErr
// is the error, if any, from making it.
func (s *Store) fit(result []byte, encodeErr error) (kept []byte, dropped error) {
	if encodeErr != nil {
		return nil, fmt.Errorf("%w: %w", ErrResultDropped, encodeErr)
	} else if len(result) > s.opts.MaxResultSize {
		return nil, fmt.Errorf("%w: it has %d bytes, and the limit is %d", ErrResultDropped, len(result), s.opts.MaxResultSize)
	}
	return result, nil
}

// completed returns b as it is stored once its work is done.
func completed(b codec.Body, steps []string, result []byte, dropped error) codec.Body {
	b.Owner, b.Steps, b.Result, b.Dropped = codec.Owner{}, steps, result, dropped != nil
	return b
}
