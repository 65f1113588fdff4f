package embedded

import (
	"bytes"
	"context"
	"errors"

	"github.com/idemstore/idemstore/internal/backend"
	"github.com/idemstore/idemstore/internal/clock"
	"github.com/idemstore/idemstore/internal/storage"
	"github.com/idemstore/idemstore/internal/storeerr"
)

// errConflict is the outcome of an operation whose condition did not hold.
var errConflict = errors.New("idemstore: the key has changed")

// A pendingWrite is a write on its way through a commit.
type pendingWrite struct {
	backend.Write
	key    storage.Key
	body   []byte
	made   bool
	result backend.Result
}

// Commit implements [backend.Backend].
func (b *Backend) Commit(ctx context.Context, writes []backend.Write, results []backend.Result) {
	use := storage.Brief
	for i := range writes {
		if writes[i].IsForClaim() {
			use = storage.Patient
		}
	}
	pending := make([]pendingWrite, len(writes))
	ops := make([]storage.Op, len(writes))
	err := b.withFile(ctx, use, func() error {
		if b.config.ReadOnly {
			return storeerr.ErrReadOnly
		}
		var queue []*storage.Op
		for i := range writes {
			p := &pending[i]
			*p, ops[i].Err = b.prepare(&writes[i])
			if ops[i].Err == nil {
				ops[i].Weight = 1
				ops[i].Apply = func(tx *storage.Tx) error { return b.applyIfHolds(tx, p) }
				queue = append(queue, &ops[i])
			}
		}
		if len(queue) == 0 {
			return nil
		}
		return b.enqueue(queue...).Wait(ctx)
	})
	for i := range writes {
		if err != nil {
			ops[i].Err = err
		}
		if pending[i].Action == 0 {
			pending[i].Write = writes[i]
		}
		results[i] = b.finish(&pending[i], ops[i].Err)
	}
	for i := range ops {
		b.report(&ops[i])
	}
}

func (b *Backend) report(op *storage.Op) {
	if r := op.Report; r != nil && b.config.OnCommit != nil {
		b.config.OnCommit(r.Weight, r.Took, r.Err)
	}
}

// prepare does what can be done outside the commit. The caller holds the file.
func (b *Backend) prepare(w *backend.Write) (pendingWrite, error) {
	p := pendingWrite{Write: *w, key: b.db.Key(w.Key)}
	if w.Action == backend.Claim {
		token, err := b.owner.newToken()
		if err != nil {
			return pendingWrite{}, err
		}
		p.Token = token
	}
	if w.Action == backend.Claim || w.Action == backend.Put {
		if p.Content.StartedAt.IsZero() {
			_, p.Content.StartedAt = b.clock.Read()
		}
		p.body = encodeBody(&p.Content, p.Token)
	}
	return p, nil
}

// finish returns the result of a write whose operation ended with err.
func (b *Backend) finish(p *pendingWrite, err error) backend.Result {
	conflict := errors.Is(err, errConflict)
	switch {
	case p.Action == backend.Claim && err != nil:
		// After a failed sync the claim may be on disk all the same.
		b.owner.end(p.Token, p.made)
	case p.Action != backend.AddSteps && p.IsForClaim():
		b.owner.end(p.Token, err != nil && !conflict)
	}
	if err != nil && !conflict {
		return backend.Result{Err: err}
	}
	p.result.Conflict = conflict
	return p.result
}

func (b *Backend) applyIfHolds(tx *storage.Tx, p *pendingWrite) error {
	item, err := b.check(tx, p)
	if err != nil {
		return err
	}
	return b.apply(tx, p, &item)
}

// check returns the current item if p's condition holds, and else errConflict.
func (b *Backend) check(tx *storage.Tx, p *pendingWrite) (storage.Item, error) {
	copyStep := withoutValue
	if p.Action == backend.Claim && p.KeepSteps {
		copyStep = bytes.Clone
	}
	item, err := tx.GetWith(p.key, copyStep)
	if err != nil {
		return item, err
	}
	row, steps, err := b.rowAt(tx.Now(), p.Key, &item)
	if err != nil {
		return item, err
	}
	p.result = backend.Result{}
	absent := row.State == backend.Absent
	claimed := !absent && row.State != backend.Completed && row.Token == p.Token
	switch {
	case p.If == backend.IfAbsent && absent,
		p.If == backend.IfUnchanged && !absent && row.Version == p.Seen,
		p.If == backend.IfClaimed && claimed,
		p.If == backend.IfClaimedOrAbsent && (claimed || absent):
		p.KeepSteps = p.KeepSteps && !absent
		if p.Action == backend.Claim && p.KeepSteps {
			p.result.Steps = steps
		}
		return item, nil
	case p.IsForClaim():
		return item, errConflict
	}
	if row.State == backend.InProgress {
		alive, err := b.owner.isAlive(row.Token)
		if err != nil {
			return item, err
		}
		if !alive {
			row = asInterrupted(row, tx.Now())
		}
	}
	p.result.Row = row
	return item, errConflict
}

// apply makes p over the current item.
func (b *Backend) apply(tx *storage.Tx, p *pendingWrite, item *storage.Item) (err error) {
	p.made = true
	switch p.Action {
	case backend.Delete:
		if !item.Found() {
			return nil
		}
		return tx.Delete(p.key, item.Version)
	case backend.Claim, backend.Put:
		record := storage.Record{Class: uint8(p.Content.State), Hot: p.Action == backend.Claim, Expiry: clock.Never, Body: p.body}
		if p.Action == backend.Put {
			record.Expiry = tx.Now().Add(p.ExpiresIn)
		}
		put := tx.Put
		if p.KeepSteps {
			put = tx.PutKeepingParts
		}
		version, err := put(p.key, item.Version, record)
		if err != nil {
			return err
		}
		p.result.Row = backend.Row{Key: p.Key, Content: p.Content, Token: p.Token, Version: backend.Version{version.Number()}}
		if record.Expiry != clock.Never {
			p.result.Row.ExpiresAt = b.clock.Wall(record.Expiry)
		}
	}
	for _, step := range p.Steps {
		if err := tx.Append(p.key, encodeStep(step)); err != nil {
			return err
		}
	}
	return nil
}
