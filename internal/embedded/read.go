package embedded

import (
	"bytes"
	"context"
	"time"

	"github.com/idemstore/idemstore/internal/backend"
	"github.com/idemstore/idemstore/internal/clock"
	"github.com/idemstore/idemstore/internal/share"
	"github.com/idemstore/idemstore/internal/storage"
	"github.com/idemstore/idemstore/internal/storeerr"
)

// Get implements [backend.Backend].
func (b *Backend) Get(ctx context.Context, key string) (backend.Row, error) {
	if err := b.hold(ctx, share.Brief); err != nil {
		return backend.Row{}, err
	}
	defer b.access.Release(share.Brief)
	row, _, err := b.lookup(ctx, key, withoutValue)
	return row, err
}

// GetWithSteps implements [backend.Backend].
func (b *Backend) GetWithSteps(ctx context.Context, key string) (backend.Row, []backend.Step, error) {
	if err := b.hold(ctx, share.Brief); err != nil {
		return backend.Row{}, nil, err
	}
	defer b.access.Release(share.Brief)
	return b.lookup(ctx, key, bytes.Clone)
}

// lookup returns key's durable row, judged. The caller holds the file.
func (b *Backend) lookup(ctx context.Context, key string, copyStep storage.PartCopier) (backend.Row, []backend.Step, error) {
	k := b.db.Key(key)
	var dead backend.Version
	for {
		// The clock is read first, so nothing counts as expired too early.
		now := b.clock.Now()
		item, err := b.db.Get(ctx, k, now, copyStep)
		if err != nil {
			return backend.Row{}, nil, err
		}
		row, steps, err := b.rowAt(now, key, &item)
		if err != nil || row.State != backend.InProgress {
			return row, steps, err
		}
		if row.Version == dead {
			return asInterrupted(row, now), steps, nil
		}
		// A claim that is not alive may have ended since it was read. It is dead
		// only if a second look finds the same version.
		if alive, err := b.owner.isAlive(row.Token); alive || err != nil {
			return row, steps, err
		}
		dead = row.Version
	}
}

// rowAt returns what item holds at the time now. It takes every claim for alive.
func (b *Backend) rowAt(now clock.Time, key string, item *storage.Item) (backend.Row, []backend.Step, error) {
	if !item.Found() || item.Expiry <= now {
		return backend.Row{Key: key}, nil, nil
	}
	row, steps, err := decode(item)
	row.Key = key
	row.ExpiresIn = backend.Forever
	if item.Expiry != clock.Never {
		row.ExpiresAt = b.clock.Wall(item.Expiry)
		row.ExpiresIn = time.Duration(item.Expiry - now)
	} else if row.State == backend.Interrupted {
		row = asInterrupted(row, now)
	}
	return row, steps, err
}

// asInterrupted returns a row without an expiry as an interrupted one.
func asInterrupted(row backend.Row, now clock.Time) backend.Row {
	row.State = backend.Interrupted
	row.Orphaned = now.Add(row.TTL) != clock.Never
	return row
}

// ConfirmClaim implements [backend.Backend].
func (b *Backend) ConfirmClaim(ctx context.Context, key string, token backend.Token) (held bool, err error) {
	if b.isClosing() {
		return false, storeerr.ErrClosed
	}
	if b.owner.neverLookedDead(token) {
		return true, nil
	}
	err = b.withFile(ctx, share.NoTimeout, func() error {
		row, _, err := b.lookup(ctx, key, nil)
		held = row.Token == token
		return err
	})
	return held, err
}

// maxPause is the longest time between two looks at a claim.
const maxPause = 50 * time.Millisecond

// Wait implements [backend.Backend]. Another process cannot wake this one, so
// it looks again and again.
func (b *Backend) Wait(ctx context.Context, key string, seen backend.Version) error {
	for pause := time.Millisecond; ; pause = min(2*pause, maxPause) {
		row, err := b.Get(ctx, key)
		if err != nil || row.State != backend.InProgress || row.Version != seen {
			return err
		}
		if err := b.pause(ctx, pause); err != nil {
			return err
		}
	}
}

func (b *Backend) pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-b.closing:
		return storeerr.ErrClosed
	}
}
