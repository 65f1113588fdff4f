// Package embedded is the back end that keeps a store in one local file.
//
// It gives meaning to what package storage holds as bytes: it encodes rows,
// checks the conditions of writes, and knows which claims are alive.
package embedded

import (
	"context"
	"errors"
	"fmt"

	"github.com/idemstore/idemstore/internal/backend"
	"github.com/idemstore/idemstore/internal/clock"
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
	config  Config
	db      *storage.DB
	clock   *clock.Clock
	owner   *owner
	upkeep  upkeep
	closing chan struct{}
}

var (
	_ backend.Backend    = (*Backend)(nil)
	_ backend.Maintainer = (*Backend)(nil)
	_ backend.DataKeeper = (*Backend)(nil)
)

// Open opens the store at path, and creates it unless config is ReadOnly.
func Open(path string, config Config) (*Backend, error) {
	db, err := storage.Open(path, storage.Config{
		ReadOnly:     config.ReadOnly,
		Shared:       config.Shared,
		LockTimeout:  config.LockTimeout,
		ShareTimeout: config.ShareTimeout,
		Logger:       config.Logger,
		Clock:        config.Clock,
		HashMask:     config.HashMask,
	})
	if err != nil {
		return nil, err
	}
	b := &Backend{
		config:  config,
		db:      db,
		clock:   db.Clock(),
		owner:   newOwner(db.Locks(), config.Shared),
		closing: make(chan struct{}),
	}
	if !config.Shared {
		if err := b.refuseSharers(); err != nil {
			return nil, errors.Join(err, db.Close(nil))
		}
		b.owner.alone = true
	}
	b.startUpkeep()
	return b, nil
}

// refuseSharers fails if a process that shares the file has live claims. It
// could never end them while this back end holds the file.
func (b *Backend) refuseSharers() error {
	if alive, err := b.db.Locks().AnyAlive(); !alive {
		return err
	}
	census, orphans, err := b.countRecords(context.Background())
	if err == nil && len(census.Hot) > len(orphans) {
		return fmt.Errorf("%w: a process that shares the file has work in progress; open it with Options.Shared", storeerr.ErrLocked)
	}
	return err
}

// Close implements [backend.Backend].
func (b *Backend) Close() error {
	close(b.closing)
	err := b.db.Close(b.stopUpkeep())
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
func (b *Backend) hold(ctx context.Context, use storage.Use) error {
	if b.isClosing() {
		return storeerr.ErrClosed
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return b.db.Hold(ctx, use)
}

// withFile runs fn while the file is held.
func (b *Backend) withFile(ctx context.Context, use storage.Use, fn func() error) error {
	if err := b.hold(ctx, use); err != nil {
		return err
	}
	defer b.db.Release(use)
	return fn()
}
