package idemstore

import (
	"context"
	"errors"
	"fmt"

	"github.com/idemstore/idemstore/internal/backend"
)

// attempt calls try, which claims key or returns the row that refuses it. If wait
// is set, it tries again until the key is no longer in progress.
func (s *Store) attempt(ctx context.Context, key string, wait bool, try func() (backend.Row, error)) (backend.Row, error) {
	row, err := try()
	for wait && errors.Is(err, ErrInProgress) {
		if s.isOwnKey(ctx, key) {
			return row, errOwnKey
		}
		row, err = s.waitInLine(ctx, key, try)
	}
	return row, err
}

// waitInLine calls try when it is first in line and the key has changed, or once
// when the line is dismissed.
func (s *Store) waitInLine(ctx context.Context, key string, try func() (backend.Row, error)) (row backend.Row, err error) {
	// Shutdown waits for a claim that runs here, so its waiters get their replay too.
	holder := s.locks.holder(key)
	if holder != nil && holder.phase == working && s.active.Join() {
		defer s.active.Finish()
	}
	place := s.waiters.Join(key)
	defer func() {
		settled := row.State == backend.Completed || row.State == backend.Interrupted
		place.Leave(settled && err != nil)
	}()
	dismissed, err := place.AwaitTurn(ctx, s.closing)
	if err != nil {
		return backend.Row{}, err
	}
	if dismissed {
		return try()
	}
	for {
		row, err = try()
		if !errors.Is(err, ErrInProgress) {
			return row, err
		}
		if err := s.awaitClaim(ctx, key, row.Version); err != nil {
			return backend.Row{}, err
		}
	}
}

// awaitClaim waits for the claim on key to end, and may return early.
func (s *Store) awaitClaim(ctx context.Context, key string, seen backend.Version) error {
	if holder := s.locks.holder(key); holder != nil {
		return s.awaitRival(ctx, holder)
	}
	return s.backend.Wait(ctx, key, seen)
}

// rowAfter returns key's row once the write that a rival is making can be read.
func (s *Store) rowAfter(ctx context.Context, key string, other *rival) (backend.Row, error) {
	if other.phase == working {
		// Others may have seen a step whose commit has yet to return.
		if err := s.awaitEvent(ctx, other.claim.stepCommit()); err != nil {
			return backend.Row{}, err
		}
		// Its work is running here, even if the back end has given its key away.
		return other.claim.currentRow(), nil
	}
	if err := s.awaitRival(ctx, other); err != nil {
		return backend.Row{}, err
	}
	return s.getRow(ctx, key)
}

func (s *Store) awaitRival(ctx context.Context, other *rival) error {
	if other.phase == transacting {
		// The waiter may be that very function, calling back into the store.
		return s.data.Await(ctx, other.changed)
	}
	return s.awaitEvent(ctx, other.changed)
}

// awaitEvent returns at once if event is nil.
func (s *Store) awaitEvent(ctx context.Context, event <-chan struct{}) error {
	if event == nil {
		return nil
	}
	select {
	case <-event:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-s.closing:
		return ErrClosed
	}
}

var errOwnKey = fmt.Errorf("%w: the call is part of that key's own work, and would wait for itself", ErrInProgress)

// A heldKey is the context key under which work finds a claim that it runs
// under. Each store and key has its own, so an inner claim hides no outer one.
type heldKey struct {
	store *Store
	key   string
}

// withClaim returns the context for work that runs under c.
func withClaim(ctx context.Context, c *Claim) context.Context {
	return context.WithValue(ctx, heldKey{c.store, c.row.Key}, c)
}

// isOwnKey reports whether ctx belongs to work whose claim on key is still open.
func (s *Store) isOwnKey(ctx context.Context, key string) bool {
	c, ok := ctx.Value(heldKey{s, key}).(*Claim)
	return ok && c.outcome() == InProgress
}
