package idemstore

import (
	"context"
	"fmt"
)

var errOwnKey = fmt.Errorf("%w: the call is part of that key's own work, and would wait for itself", ErrInProgress)

// A heldKey is the context key under which work finds a claim that it runs
// under. Each store and key has its own, so an inner claim hides no outer one.
type heldKey struct {
	store *Store
	key   string
}

// withClaim returns the context for work that runs under c.
func withClaim(ctx context.Context, c *Claim) context.Context {
	return context.WithValue(ctx, heldKey{c.store, c.key.Name()}, c)
}

// isOwnKey reports whether ctx belongs to work whose claim on key is still open.
func (s *Store) isOwnKey(ctx context.Context, key string) bool {
	c, ok := ctx.Value(heldKey{s, key}).(*Claim)
	return ok && c.outcome() == InProgress
}
