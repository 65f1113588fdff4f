package job

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"

	"github.com/idemstore/idemstore"
)

// A standing is what the store has for a key, seen from the command that would run under it.
type standing struct {
	known   bool            // the store has been asked
	state   idemstore.State // zero if there is no record
	changed bool            // the record is another command's
}

var (
	standingNew      = standing{known: true}
	standingFinished = standing{known: true, state: idemstore.Completed}
)

// standingOf returns the standing of a command, given the digest of its fingerprint.
func standingOf(state idemstore.State, stored, digest []byte) standing {
	return standing{known: true, state: state, changed: stored != nil && !bytes.Equal(stored, digest)}
}

// digestOf returns a fingerprint as the store keeps it.
func digestOf(fingerprint []byte) []byte {
	sum := sha256.Sum256(fingerprint)
	return sum[:]
}

// lookUp reads the standing of a piece of work. A nil store is one that has yet to be created.
func lookUp(ctx context.Context, store *idemstore.Store, id Identity) (standing, error) {
	if store == nil {
		return standingNew, nil
	}
	record, err := store.Get(ctx, id.Key)
	if errors.Is(err, idemstore.ErrNotFound) {
		return standingNew, nil
	}
	return standingOf(record.State, record.Fingerprint, digestOf(id.Fingerprint)), err
}

// refusal returns the error with which [idemstore.Store.Begin] would answer, or nil for a claim.
func (s standing) refusal(resume bool) error {
	switch {
	case s.changed:
		return idemstore.ErrMismatch
	case s.state == idemstore.Completed:
		return idemstore.ErrCompleted
	case s.state == idemstore.InProgress:
		return idemstore.ErrInProgress
	case s.state == idemstore.Interrupted && !resume:
		return idemstore.ErrInterrupted
	}
	return nil
}
