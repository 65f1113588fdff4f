package embedded

import (
	"context"
	"iter"

	"github.com/idemstore/idemstore/internal/backend"
	"github.com/idemstore/idemstore/internal/clock"
	"github.com/idemstore/idemstore/internal/share"
	"github.com/idemstore/idemstore/internal/storage"
)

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
		// Every scan has the claims, which are in progress or interrupted as their owners decide.
		scan := storage.Scan{Class: uint8(state), CopyPart: withoutValue, Want: func(name []byte, expiry clock.Time) bool {
			return expiry > now && len(name) >= max(len(prefix), 1) && string(name[:len(prefix)]) == prefix
		}}
		var page []listed
		for !scan.Done() {
			clear(page)
			page = page[:0]
			err := b.withFile(ctx, share.Brief, func() error {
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

func (b *Backend) list(ctx context.Context, now clock.Time, found *storage.Match) listed {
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

// CountUnnamed returns the number of rows that Repair wrote for records whose key
// was lost. They keep work from running again, but List cannot show them.
func (b *Backend) CountUnnamed(ctx context.Context) (int, error) {
	unnamed := 0
	scan := storage.Scan{Class: uint8(backend.Interrupted), Want: func(name []byte, _ clock.Time) bool { return len(name) == 0 }}
	for !scan.Done() {
		err := b.withFile(ctx, share.Brief, func() error {
			found, err := b.db.Next(ctx, &scan)
			for _, match := range found {
				if match.Err != nil {
					return match.Err
				}
			}
			unnamed += len(found)
			return err
		})
		if err != nil {
			return 0, err
		}
	}
	return unnamed, nil
}
