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
	"github.com/idemstore/idemstore/internal/layout"
	"github.com/idemstore/idemstore/internal/share"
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

func (b *Backend) update(ctx context.Context, apply storage.ApplyFunc) error {
	if err := b.awaitUpgrade(ctx); err != nil {
		return err
	}
	op := &storage.Op{Applier: apply}
	err := b.withFile(ctx, share.Brief, func() error { return b.db.Enqueue(op).Wait(ctx) })
	b.report(op)
	return cmp.Or(err, op.Err)
}

func (b *Backend) stopUpkeep() {
	b.upkeep.stop()
	b.upkeep.running.Wait()
}

// finishUpkeep makes the last commit, if one is called for and the file can be had
// at once.
func (b *Backend) finishUpkeep() {
	u := &b.upkeep
	b.clock.Now() // notices a step
	clockMoved := u.staleClock.Load() || len(b.clock.Stepped()) > 0
	if b.config.ReadOnly || !b.db.HasWritten() && !clockMoved || !b.access.TryLastHold() {
		return
	}
	budget := storage.Budget{
		Records:    int(min(shortSweep+u.added.Load(), maxClosingSweep)),
		Bytes:      2 * storage.SweepBytes,
		AtLeastOne: true,
	}
	err := b.db.Finish(storage.ApplyFunc(func(tx *storage.Tx) error {
		tx.Touch()
		if b.config.AutoSweep {
			tx.Sweep(storage.Sweep{Until: tx.Now()}, budget)
		}
		return nil
	}))
	if err != nil {
		b.config.Logger.Warn("idemstore: upkeep at close failed", "error", err)
	}
}

// A firstSweep goes into a back end's first commit.
type firstSweep struct {
	op      storage.Op
	removed int
}

func (f *firstSweep) Apply(tx *storage.Tx) error {
	budget := storage.Budget{Records: shortSweep, Bytes: storage.SweepBytes}
	f.removed = tx.Sweep(storage.Sweep{Until: tx.Now()}, budget).Removed
	return nil
}

// A ticket stands for queued operations.
type ticket struct {
	pending storage.Pending
	sweep   *firstSweep // nil unless one went with them
}

// enqueue queues ops, and with the first ones a short sweep. The caller must pass
// the ticket to await at once.
func (b *Backend) enqueue(ops ...*storage.Op) ticket {
	first := b.upkeep.added.Add(int64(len(ops))) == int64(len(ops))
	if !first || !b.config.AutoSweep {
		return ticket{pending: b.db.Enqueue(ops...)}
	}
	sweep := new(firstSweep)
	sweep.op.Applier = sweep
	return ticket{b.db.Enqueue(append(slices.Clip(ops), &sweep.op)...), sweep}
}

// await is [storage.Pending.Wait] for a ticket.
func (b *Backend) await(ctx context.Context, t ticket) error {
	err := t.pending.Wait(ctx)
	if err == nil && t.sweep != nil && t.sweep.op.Err == nil {
		b.upkeep.swept.Add(int64(t.sweep.removed))
	}
	return err
}

// Sweep implements [backend.Backend].
func (b *Backend) Sweep(ctx context.Context) (removed int, err error) {
	if b.config.ReadOnly {
		return 0, storeerr.ErrReadOnly
	}
	var damage error
	for sweep := (storage.Sweep{Until: b.clock.Now()}); !sweep.Done(); {
		var swept storage.Swept
		err := b.update(ctx, func(tx *storage.Tx) error {
			swept = tx.Sweep(sweep, tx.SweepBudget())
			return nil
		})
		if err != nil {
			return removed, err
		}
		sweep = swept.Next
		damage = cmp.Or(damage, swept.Damage)
		removed += swept.Removed
		b.upkeep.swept.Add(int64(swept.Removed))
	}
	return removed, cmp.Or(b.markOrphans(ctx), damage)
}

// markOrphans rewrites dead owners' claims as Interrupted, with their tokens and
// without starting their TTL. That keeps the claims on file few.
func (b *Backend) markOrphans(ctx context.Context) error {
	_, orphans, err := b.holdAndCountRecords(ctx)
	if err != nil {
		return err
	}
	for claims := range slices.Chunk(orphans, shortSweep) {
		err := b.update(ctx, func(tx *storage.Tx) error {
			for _, claim := range claims {
				k := b.db.Key(claim.Name)
				current, err := tx.Peek(k)
				if err != nil || current.Version != claim.Version {
					continue // damaged, or taken up since
				}
				tx.PutKeepingParts(k, current.Version, layout.Record{Class: uint8(backend.Interrupted), Expiry: clock.Never, Body: current.Body})
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
