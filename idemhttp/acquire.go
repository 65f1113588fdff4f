package idemhttp

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"net/http"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/internal/adapter"
)

// A grant is the right to run the handler.
type grant struct {
	identity
	claim *idemstore.Claim

	// twin is set while claim carries on a record under a literal derived key. It holds the normal
	// key, so that the request's other spellings wait for this run and get its answer.
	twin *grant
}

// acquire claims a's key. If it may not, the error says why, and the record is what was found.
func (g *guard) acquire(ctx context.Context, r *http.Request, a attempt) (grant, idemstore.Record, error) {
	key := recordKey{g.store, a.storeKey}
	if g.opts.Resume && isResendAfterPanic(key, r) {
		return grant{}, idemstore.Record{}, idemstore.ErrInterrupted
	}
	for {
		awaited := provisionalAnswerOf(key)
		if !awaited.await(ctx) {
			return grant{}, idemstore.Record{}, idemstore.ErrInProgress
		}
		granted, record, err := g.claimOrLookUp(ctx, r, a)
		latest := provisionalAnswerOf(key)
		if err == nil || latest == nil || latest == awaited {
			return granted, record, err
		}
	}
}

func (g *guard) claimOrLookUp(ctx context.Context, r *http.Request, a attempt) (grant, idemstore.Record, error) {
	if a.refusal != nil {
		record, err := g.lookUp(ctx, a)
		return grant{}, record, err
	}
	if a.literal.storeKey != a.storeKey {
		return g.claimDerived(ctx, r, a)
	}
	granted, record, err := g.claim(ctx, r, a, a.identity)
	if errors.Is(err, idemstore.ErrMismatch) && a.literal.matches(record) {
		return g.claim(ctx, r, a, a.literal)
	}
	return granted, record, err
}

// claimDerived claims a derived key for which the first release may have left a record under the
// request's literal key.
//
// The handler never runs without a claim on the normal key, so two spellings cannot run at once.
// And it runs under the literal key only to carry on a record that is there, so a request that has
// found none need not look again.
func (g *guard) claimDerived(ctx context.Context, r *http.Request, a attempt) (grant, idemstore.Record, error) {
	_, err := g.store.Get(ctx, a.literal.storeKey)
	if errors.Is(err, idemstore.ErrNotFound) {
		return g.claim(ctx, r, a, a.identity)
	}
	if err != nil {
		return grant{}, idemstore.Record{}, err
	}
	old, record, err := g.claim(ctx, r, a, a.literal)
	if err != nil {
		return grant{}, record, err
	}
	if record.Attempts == 1 { // the record has expired or been released since Get
		if err := old.claim.Abort(); err != nil {
			return grant{}, idemstore.Record{}, err
		}
		return g.claim(ctx, r, a, a.identity)
	}
	twin, twinRecord, err := g.claim(ctx, r, a, a.identity)
	if err != nil {
		if err := old.claim.Abort(); err != nil { // this leaves the record in the state it had
			g.logError(r, a, release.failure(), err)
		}
		return grant{}, twinRecord, err
	}
	old.twin = &twin
	return old, record, nil
}

// claim claims one key, waiting for a running request if the options say so and r's client stays.
func (g *guard) claim(ctx context.Context, r *http.Request, a attempt, id identity) (grant, idemstore.Record, error) {
	opts := []idemstore.Option{idemstore.WithFingerprint(id.fingerprint)}
	if a.ttl > 0 {
		opts = append(opts, idemstore.WithTTL(a.ttl))
	}
	if len(a.note) > 0 {
		opts = append(opts, idemstore.WithNote(a.note))
	}
	if g.opts.Resume {
		opts = append(opts, idemstore.WithResume())
	}
	claim, record, err := g.store.Begin(ctx, id.storeKey, opts...)
	if g.opts.Wait == 0 || !errors.Is(err, idemstore.ErrInProgress) {
		return grant{identity: id, claim: claim}, record, err
	}
	waiting, cancel := context.WithTimeout(r.Context(), g.opts.Wait)
	defer cancel()
	claim, latest, err := g.store.Begin(waiting, id.storeKey, append(opts, idemstore.WithWait())...)
	if adapter.IsContextError(err) {
		// Ask once more, to tell the client how far the work has got by now.
		claim, latest, err = g.store.Begin(ctx, id.storeKey, opts...)
	}
	if adapter.IsContextError(err) {
		return grant{}, record, idemstore.ErrInProgress
	}
	return grant{identity: id, claim: claim}, latest, err
}

// lookUp is claim for a key that may not start work. Where Begin would grant a claim, it returns
// ErrNotFound.
func (g *guard) lookUp(ctx context.Context, a attempt) (idemstore.Record, error) {
	record, err := g.store.Get(ctx, a.storeKey)
	if err != nil {
		return record, err
	}
	if len(record.Fingerprint) > 0 && !a.matches(record) && !a.literal.matches(record) {
		return idemstore.Record{}, idemstore.ErrMismatch
	}
	switch record.State {
	case idemstore.Completed:
		return record, idemstore.ErrCompleted
	case idemstore.InProgress:
		return record, idemstore.ErrInProgress
	case idemstore.Interrupted:
		return record, idemstore.ErrInterrupted
	default:
		return record, idemstore.ErrNotFound
	}
}

// matches reports whether a record was made with id's fingerprint.
func (id identity) matches(record idemstore.Record) bool {
	sum := sha256.Sum256(id.fingerprint)
	return bytes.Equal(record.Fingerprint, sum[:])
}
