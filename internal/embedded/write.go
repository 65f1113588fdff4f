package embedded

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/idemstore/idemstore/internal/backend"
	"github.com/idemstore/idemstore/internal/clock"
	"github.com/idemstore/idemstore/internal/layout"
	"github.com/idemstore/idemstore/internal/share"
	"github.com/idemstore/idemstore/internal/storage"
	"github.com/idemstore/idemstore/internal/storeerr"
)

// errConflict is the outcome of an operation whose condition did not hold.
var errConflict = errors.New("idemstore: the key has changed")

// A pendingWrite is a write on its way through a commit. Commits run one at a time,
// so all that can be is done before or after.
type pendingWrite struct {
	backend *Backend
	write   *backend.Write
	op      storage.Op

	// Set by prepare.
	key       layout.Key
	token     backend.Token
	startedAt time.Time
	body      []byte
	steps     [][]byte

	// Set in the commit.
	absent    bool
	found     *backend.Row // after a conflict
	keptSteps []backend.Step
	made      bool
	version   storage.Version
	expiry    clock.Time
}

// Commit implements [backend.Backend].
func (b *Backend) Commit(ctx context.Context, writes []backend.Write, results []backend.Result) {
	pending := make([]pendingWrite, len(writes))
	use := share.Brief
	for i := range writes {
		p := &pending[i]
		p.backend, p.write, p.token = b, &writes[i], writes[i].Token
		p.op = storage.Op{Applier: p, Writes: 1}
		if p.write.IsForClaim() {
			use = share.NoTimeout
		}
	}
	failure := b.commit(ctx, use, pending)
	for i := range pending {
		p := &pending[i]
		if failure != nil {
			p.op.Err = failure
		}
		results[i] = p.finish(p.op.Err)
	}
	for i := range pending {
		b.report(&pending[i].op)
	}
}

// commit returns nil if each write has an outcome of its own.
func (b *Backend) commit(ctx context.Context, use share.Use, pending []pendingWrite) error {
	if err := b.awaitUpgrade(ctx); err != nil {
		return err
	}
	if err := b.hold(ctx, use); err != nil {
		return err
	}
	defer b.access.Release(use)
	if b.config.ReadOnly {
		return storeerr.ErrReadOnly
	}
	ops := make([]*storage.Op, 0, 4)
	for i := range pending {
		p := &pending[i]
		p.op.Err = p.prepare(p.write)
		if p.op.Err == nil {
			ops = append(ops, &p.op)
		}
	}
	if len(ops) == 0 {
		return nil
	}
	return b.await(ctx, b.enqueue(ops...))
}

// report tells the observer of a commit, if op is the one that has to.
func (b *Backend) report(op *storage.Op) {
	if r := op.Report; r != nil && b.config.OnCommit != nil {
		b.config.OnCommit(r.Writes, r.Took, r.Err)
	}
}

// prepare makes w the write, and encodes it. The caller holds the file.
func (p *pendingWrite) prepare(w *backend.Write) (err error) {
	b := p.backend
	p.write, p.key, p.token = w, b.db.Key(w.Key), w.Token
	if w.Action == backend.Claim {
		p.token, err = b.owner.newToken()
		if err != nil {
			return err
		}
	}
	if w.Action == backend.Claim || w.Action == backend.Put {
		content := w.Content
		if content.StartedAt.IsZero() {
			_, content.StartedAt = b.clock.Read()
		}
		p.startedAt = content.StartedAt
		p.body = encodeBody(&content, p.token)
	}
	p.steps = nil
	for _, step := range w.Steps {
		p.steps = append(p.steps, encodeStep(step))
	}
	return nil
}

// Apply implements [storage.Applier].
func (p *pendingWrite) Apply(tx *storage.Tx) error {
	current, err := p.check(tx)
	if err != nil {
		return err
	}
	p.make(tx, &current)
	return nil
}

// check returns the key's current item if the write's condition holds, and else errConflict.
func (p *pendingWrite) check(tx *storage.Tx) (storage.Item, error) {
	current, err := tx.Peek(p.key)
	if err != nil {
		return storage.Item{}, err
	}
	p.absent = !current.Found() || current.Expiry <= tx.Now()
	holds, err := p.holdsFor(&current)
	switch {
	case err != nil:
	case !holds && p.write.IsForClaim():
		err = errConflict
	case !holds:
		err = p.noteConflict(tx)
	case p.write.Action == backend.Claim && p.write.KeepSteps && !p.absent:
		err = p.loadKeptSteps(tx)
	}
	return current, err
}

func (p *pendingWrite) holdsFor(current *storage.Item) (bool, error) {
	switch condition := p.write.If; {
	case p.absent:
		return condition == backend.IfAbsent || condition == backend.IfClaimedOrAbsent, nil
	case condition == backend.IfAbsent:
		return false, nil
	case condition == backend.IfUnchanged:
		return versionOf(current.Version) == p.write.Seen, nil
	}
	row, _, err := decode(current)
	return row.State != backend.Completed && row.Token == p.token, err
}

// noteConflict keeps the row that is in the write's way, judged, and returns errConflict.
func (p *pendingWrite) noteConflict(tx *storage.Tx) error {
	item, err := tx.Get(p.key, withoutValue)
	if err != nil {
		return err
	}
	row, _, err := p.backend.rowAt(tx.Now(), p.write.Key, &item)
	if err != nil {
		return err
	}
	// Unlike a lookup this needs no second look: no claim can end during a commit.
	if row.State == backend.InProgress {
		alive, err := p.backend.owner.isAlive(row.Token)
		if err != nil {
			return err
		}
		if !alive {
			row = asInterrupted(row, tx.Now())
		}
	}
	p.found = &row
	return errConflict
}

func (p *pendingWrite) loadKeptSteps(tx *storage.Tx) error {
	item, err := tx.Get(p.key, bytes.Clone)
	if err == nil {
		_, p.keptSteps, err = decode(&item)
	}
	return err
}

// make writes over the current item.
func (p *pendingWrite) make(tx *storage.Tx, current *storage.Item) {
	w := p.write
	p.made = true
	record := layout.Record{Class: uint8(w.Content.State), Expiry: clock.Never, Body: p.body}
	keepSteps := w.KeepSteps && !p.absent
	switch w.Action {
	case backend.Delete:
		tx.Delete(p.key, current.Version)
		return
	case backend.AddSteps:
		record, keepSteps = current.Record, true
	case backend.Claim:
		record.Hot = true
	case backend.Put:
		record.Expiry = tx.Now().Add(w.ExpiresIn)
	}
	p.expiry = record.Expiry
	if keepSteps {
		p.version = tx.PutKeepingParts(p.key, current.Version, record, p.steps...)
	} else {
		p.version = tx.Put(p.key, current.Version, record, p.steps...)
	}
}

// finish returns the result of an operation that ended with err. It ends the claim
// that the write failed to make, or was the ending of.
func (p *pendingWrite) finish(err error) backend.Result {
	w := p.write
	conflict := err == errConflict //nolint:errorlint // wrapped, it is another write's conflict
	failed := err != nil && !conflict
	switch {
	case w == nil:
	case w.Action == backend.Claim && err != nil:
		// After a failed sync the claim may be on disk all the same.
		p.backend.owner.end(p.token, p.made)
	case w.Action != backend.AddSteps && w.IsForClaim():
		p.backend.owner.end(p.token, failed)
	}

	switch {
	case failed:
		return backend.Result{Err: err}
	case w == nil, w.IsForClaim():
		return backend.Result{Conflict: conflict}
	case conflict:
		return backend.Result{Conflict: true, Row: *p.found}
	}
	row := backend.Row{Key: w.Key, Version: versionOf(p.version), Token: p.token}
	row.StartedAt = p.startedAt
	if w.Action == backend.Put && p.expiry != clock.Never {
		row.ExpiresAt = p.backend.clock.Wall(p.expiry)
	}
	return backend.Result{Row: row, Steps: p.keptSteps}
}
