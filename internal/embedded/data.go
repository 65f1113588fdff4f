package embedded

import (
	"context"
	"fmt"

	"github.com/idemstore/idemstore/internal/backend"
	"github.com/idemstore/idemstore/internal/layout"
	"github.com/idemstore/idemstore/internal/share"
	"github.com/idemstore/idemstore/internal/storage"
)

// HoldData implements [backend.DataKeeper].
func (b *Backend) HoldData(ctx context.Context, patient bool) (release func(), err error) {
	use := share.Long
	if patient {
		use |= share.NoTimeout
	}
	if err := b.hold(ctx, use); err != nil {
		return nil, err
	}
	return func() { b.access.Release(use) }, nil
}

// ReadData implements [backend.DataKeeper].
func (b *Backend) ReadData(key string) ([]byte, error) { return b.db.ReadData(key) }

// RangeData implements [backend.DataKeeper].
func (b *Backend) RangeData(prefix, from string, limit int) ([]backend.Pair, error) {
	page, err := b.db.RangeData(prefix, from, limit)
	pairs := make([]backend.Pair, len(page))
	for i, p := range page {
		pairs[i] = backend.Pair(p)
	}
	return pairs, err
}

// A queuedData is a DataCommit in the queue.
type queuedData struct {
	pendingWrite // its write is nil if the commit has none
	commit       *backend.DataCommit
	ticket       ticket
}

// QueueData implements [backend.DataKeeper].
func (b *Backend) QueueData(c *backend.DataCommit) backend.Queued {
	q := &queuedData{commit: c}
	q.backend = b
	q.op.Applier = q
	if c.Write == nil && len(c.Pairs) == 0 {
		if !b.config.ReadOnly {
			q.ticket.pending = b.db.Enqueue(&q.op)
		}
		return q
	}
	q.op.Writes = 1
	q.op.Err = b.tryUpgrade(context.Background())
	if q.op.Err == nil && c.Write != nil {
		q.op.Err = q.prepare(c.Write)
	}
	if q.op.Err == nil {
		q.ticket = b.enqueue(&q.op)
	}
	return q
}

// Apply implements [storage.Applier].
func (q *queuedData) Apply(tx *storage.Tx) error {
	for _, earlier := range q.commit.Requires {
		if err := earlier.(*queuedData).op.Err; err != nil {
			return fmt.Errorf("idemstore: the transaction read what another then failed to commit: %w", err)
		}
	}
	current, err := q.currentItem(tx)
	if err != nil {
		return err
	}
	pairs := make([]layout.Pair, len(q.commit.Pairs))
	for i, p := range q.commit.Pairs {
		pairs[i] = layout.Pair(p)
	}
	if err := tx.WriteData(pairs); err != nil {
		return err
	}
	if q.write != nil {
		q.make(tx, &current)
	}
	return nil
}

// currentItem returns what the commit's write, if it has one, is to be made over.
func (q *queuedData) currentItem(tx *storage.Tx) (storage.Item, error) {
	switch {
	case q.write == nil:
		return storage.Item{}, nil
	case q.commit.Afresh == nil:
		return q.check(tx)
	}
	current, err := tx.Peek(q.key)
	q.absent = !current.Found() || current.Expiry <= tx.Now()
	if err == nil && q.absent && q.commit.Afresh != q.write {
		err = q.prepare(q.commit.Afresh)
	}
	return current, err
}

// Wait implements [backend.Queued].
func (q *queuedData) Wait() backend.Result {
	_ = q.backend.await(context.Background(), q.ticket) // fails only if its context ends
	q.commit = nil                                      // or a busy store would keep a chain of them all
	result := q.finish(q.op.Err)
	q.backend.report(&q.op)
	return result
}
