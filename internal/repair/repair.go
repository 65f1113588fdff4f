// Package repair copies what can still be read of a damaged store into a new one.
//
// It trusts no structure of the file. It reads every page and every frame, keeps what
// passes a checksum, and uses the index only as evidence of which records were current.
package repair

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/idemstore/idemstore/internal/boltfile"
	"github.com/idemstore/idemstore/internal/clock"
	"github.com/idemstore/idemstore/internal/files"
	"github.com/idemstore/idemstore/internal/layout"
	"github.com/idemstore/idemstore/internal/storage"
	"github.com/idemstore/idemstore/internal/storeerr"
)

// A Report says what [Copy] saved and what it could not.
type Report struct {
	Records  int // copied whole
	Entries  int // of the caller's data
	Doubtful int // placeholders
	Losses   []string
}

// Copy copies what can be read of the store at from to a new one at to. Where a record
// is known to have existed but is unreadable, it writes placeholder.
func Copy(ctx context.Context, from, to string, placeholder layout.Record, validate storage.Validator) (Report, error) {
	in, err := boltfile.OpenNonEmpty(from, os.O_RDONLY)
	if err != nil {
		return Report{}, err
	}
	defer in.Close()
	last, unlock, err := lockAndFindRoot(from)
	if err != nil {
		return Report{}, err
	}
	defer unlock()

	pages, err := scanPages(ctx, in, last)
	if err != nil {
		return Report{}, err
	}
	if pages.newerFormat != nil {
		return Report{}, pages.newerFormat
	}
	if !pages.isOfAStore() {
		return Report{}, storeerr.Foreign("it holds nothing that can be salvaged")
	}
	found := &remains{pages, pages.scanLog()}
	c := &copier{from: found, placeholder: placeholder, validate: validate}
	if err := files.Create(to, func(temp string) error { return c.fill(ctx, temp, in) }); err != nil {
		return Report{}, err
	}
	return c.report, nil
}

// lockAndFindRoot keeps writers from the file. If bbolt cannot open it at all, none
// can write it either, and the root is zero.
func lockAndFindRoot(path string) (last meta, unlock func(), err error) {
	f, err := boltfile.TryOpen(path, boltfile.ReadOnly)
	switch {
	case errors.Is(err, storeerr.ErrCorrupt):
		return meta{}, func() {}, nil
	case err != nil:
		return meta{}, nil, err
	case f == nil:
		return meta{}, nil, fmt.Errorf("%w: another process has the file", storeerr.ErrLocked)
	}
	_ = boltfile.RecoverCorruption(func() error {
		return f.Bolt.View(func(tx *bolt.Tx) error {
			last = meta{boltfile.RootOf(tx), uint64(tx.ID())}
			return nil
		})
	})
	return last, func() { _ = f.Close() }, nil
}

// A copier fills the new store.
type copier struct {
	from        *remains
	to          *storage.DB
	hasher      layout.Hasher
	placeholder layout.Record
	validate    storage.Validator
	report      Report
}

// batchSize is how many records or entries share a commit.
const batchSize = 1024

func (c *copier) lose(format string, args ...any) {
	c.report.Losses = append(c.report.Losses, fmt.Sprintf(format, args...))
}

// fill writes the new store at path, with the owner and mode of the damaged file.
func (c *copier) fill(ctx context.Context, path string, damaged *os.File) error {
	header := layout.NewHeader(clock.New(nil).Mark())
	header.Lineage = layout.Random()
	if old := c.from.header; old != nil {
		header.Seed, header.Clock = old.Seed, old.Clock
	}
	c.hasher = layout.Hasher{Seed: header.Seed, Mask: layout.Max48}
	if err := storage.Initialize(path, header); err != nil {
		return err
	}
	if like, err := damaged.Stat(); err == nil {
		files.Inherit(path, like, false)
	}
	c.to = storage.New(path, storage.Config{Clock: header.Clock.Frozen(), Logger: slog.New(slog.DiscardHandler)})
	if err := attach(ctx, c.to); err != nil {
		return fmt.Errorf("open %s: %w", path, err)
	}
	err := c.copyRecords(ctx)
	if err == nil {
		err = c.copyData(ctx)
	}
	c.to.Drain()
	if err == nil {
		err = c.to.Finish(storage.ApplyFunc(func(tx *storage.Tx) error {
			tx.Touch()
			return nil
		}))
	}
	return errors.Join(err, c.to.Detach())
}

// attach waits for the lock of a file that no other program knows of. A child that this
// process is starting has a copy of each descriptor, and so of its lock, until it runs.
func attach(ctx context.Context, db *storage.DB) error {
	for ctx.Err() == nil {
		attached, err := db.TryAttach()
		if attached || err != nil {
			return err
		}
		time.Sleep(time.Millisecond)
	}
	return ctx.Err()
}
