package embedded

import (
	"context"
	"fmt"

	"github.com/idemstore/idemstore/internal/backend"
	"github.com/idemstore/idemstore/internal/storage"
)

// HoldData implements [backend.DataKeeper].
func (b *Backend) HoldData(ctx context.Context, patient bool) (release func(), err error) {
	use := storage.Hosting
	if patient {
		use |= storage.Patient
	}
	if err := b.hold(ctx, use); err != nil {
		return nil, err
	}
	return func() { b.db.Release(use) }, nil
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
	backend *Backend
	write   pendingWrite
	op      storage.Op
	ticket  storage.Pending
}

// QueueData implements [backend.DataKeeper].
func (b *Backend) QueueData(c *backend.DataCommit) backend.Queued {
	q := &queuedData{backend: b}
	empty := c.Write == nil && len(c.Pairs) == 0
	if empty && b.config.ReadOnly {
		return q
	}
	if c.Write != nil {
		q.write, _ = b.prepare(c.Write) // only a claim can fail here
	}
	q.op.Apply = func(tx *storage.Tx) error { return q.apply(tx, c) }
	if empty {
		q.ticket = b.db.Enqueue(&q.op)
	} else {
		q.op.Weight = 1
		q.ticket = b.enqueue(&q.op)
	}
	return q
}

func (q *queuedData) apply(tx *storage.Tx, c *backend.DataCommit) (err error) {
	b := q.backend
	for _, earlier := range c.Requires {
		if err := earlier.(*queuedData).op.Err; err == errConflict { //nolint:errorlint // it is never wrapped
			return fmt.Errorf("idemstore: the transaction read what another then failed to commit: %s", err.Error())
		} else if err != nil {
			return fmt.Errorf("idemstore: the transaction read what another then failed to commit: %w", err)
		}
	}
	var item storage.Item
	if c.Afresh != nil {
		item, err = tx.GetWith(q.write.key, withoutValue)
		if !item.Found() || item.Expiry <= tx.Now() {
			q.write, _ = b.prepare(c.Afresh)
		}
	} else if c.Write != nil {
		item, err = b.check(tx, &q.write)
	}
	for i := 0; err == nil && i < len(c.Pairs); i++ {
		err = tx.WriteData(storage.Pair(c.Pairs[i]))
	}
	if err != nil || c.Write == nil {
		return err
	}
	return b.apply(tx, &q.write, &item)
}

// Wait implements [backend.Queued].
func (q *queuedData) Wait() backend.Result {
	_ = q.ticket.Wait(context.Background()) // fails only if its context ends
	q.op.Apply = nil                        // or a busy store would keep a chain of them all
	result := q.backend.finish(&q.write, q.op.Err)
	q.backend.report(&q.op)
	return result
}
