package embedded

import (
	"context"
	"time"

	"github.com/idemstore/idemstore/internal/backend"
	"github.com/idemstore/idemstore/internal/clock"
	"github.com/idemstore/idemstore/internal/layout"
	"github.com/idemstore/idemstore/internal/repair"
	"github.com/idemstore/idemstore/internal/share"
)

// Check implements [backend.Maintainer].
func (b *Backend) Check(ctx context.Context) error {
	return b.withFile(ctx, share.Long, func() error { return b.db.Check(ctx, validate) })
}

// Backup implements [backend.Maintainer].
func (b *Backend) Backup(ctx context.Context, path string) error {
	return b.withFile(ctx, share.Long, func() error { return b.db.Backup(ctx, path) })
}

// Compact implements [backend.Maintainer]. It always sweeps first, so that no
// byte of an expired row is left in the file.
func (b *Backend) Compact(ctx context.Context) error {
	if _, err := b.Sweep(ctx); err != nil {
		return err
	}
	return b.withFile(ctx, share.Long, func() error { return b.db.Compact(ctx, validate) })
}

// A Report says what [Repair] saved and what it could not.
type Report = repair.Report

// Repair copies what can still be read of the store at from to a new one at to.
func Repair(ctx context.Context, from, to string) (Report, error) {
	// A lost row's TTL is unknown, so it stays until someone decides.
	unknown := backend.Content{State: backend.Interrupted, TTL: backend.Forever, StartedAt: time.Now(), Attempts: 1}
	placeholder := layout.Record{Class: uint8(unknown.State), Expiry: clock.Never, Body: encodeBody(&unknown, backend.Token{})}
	return repair.Copy(ctx, from, to, placeholder, validate)
}
