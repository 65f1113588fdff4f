// Package embedded is the back end that keeps a store in one local file.
//
// It gives meaning to what package storage holds as bytes: it encodes rows,
// checks the conditions of writes, and knows which claims are alive.
package embedded

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/idemstore/idemstore/internal/backend"
	"github.com/idemstore/idemstore/internal/clock"
	"github.com/idemstore/idemstore/internal/files"
	"github.com/idemstore/idemstore/internal/share"
	"github.com/idemstore/idemstore/internal/storage"
	"github.com/idemstore/idemstore/internal/storeerr"
)

// Config says how to open a Backend.
type Config struct {
	backend.Config

	// Tests replace these.
	Clock    clock.Source // nil: the machine's
	HashMask uint64       // zero: all bits; fewer make keys collide
}

// A Backend is an open store file.
type Backend struct {
	config   Config
	db       *storage.DB
	access   share.Access
	clock    *clock.Clock
	owner    *owner
	upkeep   upkeep
	upgraded atomic.Bool // the file is known to have the current format
	closing  chan struct{}
}

var (
	_ backend.Backend    = (*Backend)(nil)
	_ backend.Maintainer = (*Backend)(nil)
	_ backend.DataKeeper = (*Backend)(nil)
)

// Open opens the store at path, and creates it unless config is ReadOnly.
func Open(path string, config Config) (*Backend, error) {
	path, err := files.Resolve(path)
	if err != nil {
		return nil, err
	}
	b := &Backend{config: config, closing: make(chan struct{})}
	b.db = storage.New(path, storage.Config{
		ReadOnly: config.ReadOnly,
		Logger:   config.Logger,
		Closing:  b.closing,
		Clock:    config.Clock,
		HashMask: config.HashMask,
	})
	b.clock = b.db.Clock()
	locks := files.LocksOf(path)
	b.owner = newOwner(locks, config.Shared)
	access := share.Config{
		ReadOnly:     config.ReadOnly,
		LockTimeout:  config.LockTimeout,
		ShareTimeout: config.ShareTimeout,
		Logger:       config.Logger,
		Closing:      b.closing,
	}
	if config.Shared {
		b.access, err = share.InTurns(b.db, locks, access)
	} else {
		b.access, err = share.Exclusive(b.db, access)
	}
	if err != nil {
		return nil, err
	}
	if !config.Shared {
		if err := b.refuseSharers(); err != nil {
			return nil, errors.Join(err, b.access.Close())
		}
		b.owner.alone = true
	}
	// A store that cannot be upgraded yet still answers. Its first write says why not.
	_ = b.tryUpgrade(context.Background())
	b.startUpkeep()
	return b, nil
}

// refuseSharers fails if a process that shares the file has live claims. It
// could never end them while this back end holds the file.
func (b *Backend) refuseSharers() error {
	live, err := b.hasLiveClaims(context.Background())
	if live {
		return fmt.Errorf("%w: a process that shares the file has work in progress; open it with Options.Shared", storeerr.ErrLocked)
	}
	return err
}

// hasLiveClaims is for a back end that has none of its own, and holds the file.
func (b *Backend) hasLiveClaims(ctx context.Context) (bool, error) {
	// A reader may have no access to the lock folder. That matters only if there are
	// claims on file, and probing those then fails too.
	if alive, err := b.owner.locks.AnyAlive(); !alive && err == nil {
		return false, nil
	}
	census, orphans, err := b.countRecords(ctx)
	return len(census.Hot) > len(orphans), err
}

// Close implements [backend.Backend].
func (b *Backend) Close() error {
	close(b.closing)
	b.stopUpkeep()
	b.access.Drain()
	b.db.Drain()
	b.finishUpkeep()
	err := b.access.Close()
	b.owner.close()
	return err
}

func (b *Backend) isClosing() bool {
	select {
	case <-b.closing:
		return true
	default:
		return false
	}
}

// hold keeps a shared file in this process until it is released.
func (b *Backend) hold(ctx context.Context, use share.Use) error {
	if b.isClosing() {
		return storeerr.ErrClosed
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return b.access.Hold(ctx, use)
}

// withFile runs fn while the file is held.
func (b *Backend) withFile(ctx context.Context, use share.Use, fn func() error) error {
	if err := b.hold(ctx, use); err != nil {
		return err
	}
	defer b.access.Release(use)
	return fn()
}
