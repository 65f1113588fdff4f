package idemstore

import (
	"context"
	"errors"
	"time"

	"github.com/idemstore/idemstore/internal/codec"
	"github.com/idemstore/idemstore/internal/storage"
)

// This file is how a call gets at a key: it holds the file, looks the key up,
// reserves it if there is something to write, and waits for whoever is in the
// way. It never waits for another goroutine while it holds the file.

func (s *Store) isClosing() bool {
	select {
	case <-s.closing:
		return true
	default:
		return false
	}
}

func (s *Store) hold(ctx context.Context, use storage.Use) error {
	if s.isClosing() {
		return ErrClosed
	} else if err := ctx.Err(); err != nil {
		return err
	}
	return s.db.Hold(ctx, use)
}

// withFile runs fn while the file is held.
func (s *Store) withFile(ctx context.Context, fn func() error) error {
	if err := s.hold(ctx, storage.Brief); err != nil {
		return err
	}
	defer s.db.Release(storage.Brief)
	return fn()
}

// withLongHold is withFile for work that must not hold up the store's other
// calls when another process asks for the file.
func (s *Store) withLongHold(ctx context.Context, fn func() error) error {
	if err := s.hold(ctx, storage.Hosting); err != nil {
		return err
	}
	defer s.db.Release(storage.Hosting)
	return fn()
}

// An admission returns nil if a call may write over an entry, and else its
// answer. It takes a copy, which keeps a replay's entry off the heap.
type admission func(entry) error

// A contention says that another call has reserved a key. The zero value means
// that none has.
type contention struct {
	phase   phase
	changed <-chan struct{}
}

func (s *Store) reserve(r *reservation) contention {
	phase, changed := s.locks.reserve(r)
	return contention{phase, changed}
}

// withKey reads k's entry into e and, if admit allows, calls write. write must
// reserve the key and ask admit again in its commit, since e may be out of date
// by then. It starts over as retry does.
func (s *Store) withKey(ctx context.Context, k storage.Key, wait bool,
	e *entry, admit admission, write func() (contention, error),
) error {
	return s.retry(ctx, k, wait, e, func() (contention, error) { return s.tryKey(ctx, k, e, admit, write) })
}

// retry calls try, which reads k's entry into e, until it meets no contention
// and, if wait is set, the key is not in progress.
func (s *Store) retry(ctx context.Context, k storage.Key, wait bool, e *entry, try func() (contention, error)) error {
	for pause := time.Millisecond; ; pause = min(2*pause, maxPause) {
		busy, err := try()
		switch {
		case busy.changed != nil:
			err = s.awaitWrite(ctx, busy)
		case wait && e.state == InProgress && errors.Is(err, ErrInProgress):
			if s.isOwnKey(ctx, k.Name()) {
				return errOwnKey
			}
			err = s.awaitClaim(ctx, k.Name(), e.Owner, pause)
		default:
			return err
		}
		if err != nil {
			return err
		}
	}
}

func (s *Store) tryKey(ctx context.Context, k storage.Key,
	e *entry, admit admission, write func() (contention, error),
) (contention, error) {
	if err := s.hold(ctx, storage.Brief); err != nil {
		return contention{}, err
	}
	defer s.db.Release(storage.Brief)
	if err := s.admitted(ctx, k, e, admit); err != nil {
		return contention{}, err
	}
	return write()
}

// admitted reads k's entry into e, and returns nil if there is something to write.
func (s *Store) admitted(ctx context.Context, k storage.Key, e *entry, admit admission) error {
	if err := s.lookup(ctx, k, e); err != nil {
		return err
	} else if err := admit(*e); err != nil {
		return err
	} else if s.opts.ReadOnly {
		return storage.ErrReadOnly
	}
	return nil
}

// awaitWrite waits until what another call is writing for a key can be read.
func (s *Store) awaitWrite(ctx context.Context, busy contention) error {
	switch busy.phase {
	case holding:
		return nil
	case hosting:
		// The waiter may be that very function, calling back into the store.
		return s.awaitTransactions(ctx, busy.changed)
	}
	return s.await(ctx, busy.changed, Forever, nil)
}

// maxPause is the longest between two looks at another process's claim.
const maxPause = 50 * time.Millisecond

// awaitClaim waits for a claim to end. Another process cannot wake this one, so
// for a claim of theirs it only pauses.
func (s *Store) awaitClaim(ctx context.Context, key string, owner codec.Owner, pause time.Duration) error {
	if ended := s.locks.watch(key, owner); ended != nil {
		return s.await(ctx, ended, Forever, nil)
	} else if owner.Store == s.owner.id.Load() {
		return nil
	}
	return s.await(ctx, nil, pause, nil)
}

// await waits for event. After timeout it returns late.
func (s *Store) await(ctx context.Context, event <-chan struct{}, timeout time.Duration, late error) error {
	var expired <-chan time.Time
	if timeout != Forever {
		expired = time.After(timeout)
	}
	select {
	case <-event:
		return nil
	case <-expired:
		return late
	case <-ctx.Done():
		return ctx.Err()
	case <-s.closing:
		return ErrClosed
	}
}

// change applies write to k's entry in one commit, if admit allows.
func (s *Store) change(ctx context.Context, k storage.Key, admit admission, write func(*storage.Tx, *entry) error) error {
	var e entry
	return s.withKey(ctx, k, false, &e, admit, func() (contention, error) {
		r := &reservation{key: k.Name()}
		if busy := s.reserve(r); busy.changed != nil {
			return busy, nil
		}
		defer r.release()
		return contention{}, s.db.Update(ctx, func(tx *storage.Tx) error {
			if err := s.reread(tx, k, &e); err != nil {
				return err
			} else if err := admit(e); err != nil {
				return err
			}
			return write(tx, &e)
		})
	})
}

// commit runs op, which adds a record, and returns its outcome.
func (s *Store) commit(ctx context.Context, op *storage.Op) error {
	if err := s.enqueue(op).Wait(ctx); err != nil {
		return err
	}
	return op.Err
}
