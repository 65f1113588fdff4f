package embedded

import (
	"bytes"
	"context"
	"iter"
	"time"

	"github.com/idemstore/idemstore/internal/backend"
	"github.com/idemstore/idemstore/internal/clock"
	"github.com/idemstore/idemstore/internal/storage"
	"github.com/idemstore/idemstore/internal/storeerr"
)

// Get implements [backend.Backend].
func (b *Backend) Get(ctx context.Context, key string) (backend.Row, error) {
	if err := b.hold(ctx, storage.Brief); err != nil {
		return backend.Row{}, err
	}
	defer b.db.Release(storage.Brief)
	row, _, err := b.lookup(ctx, key, withoutValue)
	return row, err
}

// GetWithSteps implements [backend.Backend].
func (b *Backend) GetWithSteps(ctx context.Context, key string) (backend.Row, []backend.Step, error) {
	if err := b.hold(ctx, storage.Brief); err != nil {
		return backend.Row{}, nil, err
	}
	defer b.db.Release(storage.Brief)
	return b.lookup(ctx, key, bytes.Clone)
}

// lookup returns key's durable row, judged. The caller holds the file.
func (b *Backend) lookup(ctx context.Context, key string, copyStep func([]byte) []byte) (backend.Row, []backend.Step, error) {
	k := b.db.Key(key)
	var dead backend.Version
	for {
		// The clock is read first, so nothing counts as expired too early.
		now := b.clock.Now()
		item, err := b.db.GetWith(ctx, k, now, copyStep)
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
	err = b.withFile(ctx, storage.Patient, func() error {
		if !b.config.Shared { // nobody else can have taken the key
			held, err = b.owner.isAlive(token)
			return err
		}
		row, _, err := b.lookup(ctx, key, withoutValue)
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
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		case <-b.closing:
			return storeerr.ErrClosed
		}
	}
}

// A listed row waits for its turn in a list.
type listed struct {
	row    backend.Row
	expiry clock.Time
	err    error
}

// List implements [backend.Backend].
func (b *Backend) List(ctx context.Context, prefix string, state backend.State) iter.Seq2[backend.Row, error] {
	return func(yield func(backend.Row, error) bool) {
		var now clock.Time
		scan := storage.Scan{Want: func(name []byte, class uint8, expiry clock.Time) bool {
			// A claim on file is in progress or interrupted, as its owner decides.
			return expiry > now && len(name) >= len(prefix) && string(name[:len(prefix)]) == prefix &&
				(state == backend.Absent || backend.State(class) == state || backend.State(class) == backend.InProgress)
		}}
		for !scan.Done() {
			var page []listed
			err := b.withFile(ctx, storage.Brief, func() error {
				now = b.clock.Now()
				found, err := b.db.Next(ctx, &scan)
				for i := range found {
					page = append(page, b.list(ctx, now, &found[i]))
				}
				return err
			})
			for _, l := range page {
				unwanted := l.row.State == backend.Absent || state != backend.Absent && l.row.State != state
				if l.err == nil && (unwanted || l.expiry <= b.clock.Now()) {
					continue
				}
				if !yield(l.row, l.err) {
					return
				}
			}
			if err != nil {
				yield(backend.Row{}, err)
				return
			}
		}
	}
}

func (b *Backend) list(ctx context.Context, now clock.Time, found *storage.Row) listed {
	var row backend.Row
	err := found.Err
	if err == nil && found.Hot {
		row, _, err = b.lookup(ctx, found.Name, withoutValue)
	} else if err == nil {
		row, _, err = b.rowAt(now, found.Name, &found.Item)
	}
	if err != nil {
		return listed{row: backend.Row{Key: found.Name}, err: err}
	}
	return listed{row: row, expiry: now.Add(row.ExpiresIn)}
}

// Stats implements [backend.Backend].
func (b *Backend) Stats(ctx context.Context) (backend.Stats, error) {
	census, orphans, err := b.countRecords(ctx)
	if err != nil {
		return backend.Stats{}, err
	}
	return backend.Stats{
		InProgress:  census.Counts[backend.InProgress] - int64(len(orphans)),
		Completed:   census.Counts[backend.Completed],
		Interrupted: census.Counts[backend.Interrupted] + int64(len(orphans)),
		Aborted:     census.Counts[backend.Aborted],
		Commits:     b.db.Commits(),
		Swept:       b.upkeep.swept.Load(),
		Size:        census.FileSize,
	}, nil
}

// countRecords also returns the claims that nobody holds. It passes over damaged ones.
func (b *Backend) countRecords(ctx context.Context) (census storage.Census, orphans []storage.Row, err error) {
	err = b.withFile(ctx, storage.Brief, func() (err error) {
		if census, err = b.db.Census(ctx); err != nil {
			return err
		}
		for _, claim := range census.Hot {
			row, _, damage := decode(&claim.Item)
			if claim.Err != nil || damage != nil {
				continue
			}
			alive, err := b.owner.isAlive(row.Token)
			if err != nil {
				return err
			}
			if alive {
				continue
			}
			// As in lookup, the claim may just have ended.
			if again, err := b.db.GetWith(ctx, b.db.Key(claim.Name), 0, withoutValue); err == nil && again.Version == claim.Version {
				orphans = append(orphans, claim)
			}
		}
		return nil
	})
	return census, orphans, err
}
