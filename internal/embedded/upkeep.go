package embedded

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/idemstore/idemstore/internal/backend"
	"github.com/idemstore/idemstore/internal/clock"
	"github.com/idemstore/idemstore/internal/storage"
	"github.com/idemstore/idemstore/internal/storeerr"
)

// upkeep is what a back end does unasked.
//
// A program may exit long before anybody calls Sweep. So a back end also sweeps
// a little in its first commit, and at Close somewhat more than it has added.
type upkeep struct {
	stop       context.CancelFunc
	running    sync.WaitGroup
	added      atomic.Int64 // writes queued
	swept      atomic.Int64
	staleClock atomic.Bool // the clock saved in the file is out of date
}

const (
	// shortSweep is how many records a short-lived program reads for expiry.
	shortSweep = 512
	// maxClosingSweep keeps Close quick after a long life.
	maxClosingSweep = 16 << 10
)

func (b *Backend) startUpkeep() {
	ctx, stop := context.WithCancel(context.Background())
	b.upkeep.stop = stop
	if !b.config.ReadOnly {
		b.upkeep.running.Go(func() { b.saveClockSteps(ctx) })
	}
}

// saveClockSteps saves the clock when the wall clock has been stepped, which a
// later run could not otherwise know.
func (b *Backend) saveClockSteps(ctx context.Context) {
	var retry <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-b.clock.Stepped():
		case <-retry:
		}
		err := b.update(ctx, func(tx *storage.Tx) error { tx.Touch(); return nil })
		b.upkeep.staleClock.Store(err != nil)
		retry = nil
		if err != nil && !b.isClosing() {
			b.config.Logger.Error("idemstore: saving a step of the clock failed", "error", err)
			retry = time.After(time.Minute)
		}
	}
}

func (b *Backend) update(ctx context.Context, apply func(*storage.Tx) error) error {
	op := &storage.Op{Apply: apply}
	err := b.withFile(ctx, storage.Brief, func() error { return b.db.Enqueue(op).Wait(ctx) })
	b.report(op)
	return cmp.Or(err, op.Err)
}

// stopUpkeep returns the work for Close's last commit, or nil if none is needed.
func (b *Backend) stopUpkeep() func(*storage.Tx) error {
	u := &b.upkeep
	u.stop()
	u.running.Wait()
	b.clock.Now() // notices a step
	if b.db.Commits() == 0 && !u.staleClock.Load() && len(b.clock.Stepped()) == 0 {
		return nil
	}
	return b.boundedSweep(int(min(shortSweep+u.added.Load(), maxClosingSweep)))
}

// enqueue queues ops, and with the first ones a short sweep.
func (b *Backend) enqueue(ops ...*storage.Op) storage.Pending {
	if b.upkeep.added.Add(int64(len(ops))) == int64(len(ops)) {
		return b.db.Enqueue(append(slices.Clip(ops), &storage.Op{Apply: b.boundedSweep(shortSweep)})...)
	}
	return b.db.Enqueue(ops...)
}

func (b *Backend) boundedSweep(budget int) func(*storage.Tx) error {
	return func(tx *storage.Tx) error {
		if !b.config.AutoSweep {
			return nil
		}
		swept, err := tx.Sweep(storage.Sweep{Until: tx.Now()}, budget)
		if err == nil {
			tx.OnCommit(func() { b.upkeep.swept.Add(int64(swept.Removed)) })
		}
		return err
	}
}

// Sweep implements [backend.Backend].
func (b *Backend) Sweep(ctx context.Context) (removed int, err error) {
	if b.config.ReadOnly {
		return 0, storeerr.ErrReadOnly
	}
	var damage error
	var due bool
	sweep := storage.Sweep{}
	err = b.withFile(ctx, storage.Brief, func() (err error) {
		sweep.Until = b.clock.Now()
		due, err = b.db.Due(sweep.Until)
		return err
	})
	for err == nil && due && !sweep.Done() {
		var swept storage.Swept
		err = b.update(ctx, func(tx *storage.Tx) (err error) {
			swept, err = tx.Sweep(sweep, tx.SweepBudget())
			return err
		})
		if err == nil {
			sweep, removed, damage = swept.Next, removed+swept.Removed, cmp.Or(damage, swept.Damage)
			b.upkeep.swept.Add(int64(swept.Removed))
		}
	}
	if err == nil {
		err = b.markOrphans(ctx)
	}
	return removed, cmp.Or(err, damage)
}

// markOrphans rewrites dead owners' claims as Interrupted, with their tokens and
// without starting their TTL. That keeps the claims on file few.
func (b *Backend) markOrphans(ctx context.Context) error {
	_, orphans, err := b.countRecords(ctx)
	if err != nil {
		return err
	}
	for claims := range slices.Chunk(orphans, shortSweep) {
		err := b.update(ctx, func(tx *storage.Tx) error {
			for _, claim := range claims {
				k := b.db.Key(claim.Name)
				item, err := tx.GetWith(k, withoutValue)
				if err != nil || item.Version != claim.Version {
					continue // damaged, or taken up since
				}
				record := storage.Record{Class: uint8(backend.Interrupted), Expiry: clock.Never, Body: item.Body}
				if _, err := tx.PutKeepingParts(k, item.Version, record); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
