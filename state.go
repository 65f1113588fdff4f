package idemstore

import (
	"bytes"
	"errors"

	"github.com/idemstore/idemstore/internal/backend"
)

// This file is the state table. Its functions are pure: each looks at a row, and
// returns a refusal or a write that holds only while the row stays as it was.

// checkClaimable returns nil if a call with these options may claim row.
func checkClaimable(row *backend.Row, options *beginOptions) error {
	switch {
	case options.reclaim:
		return checkReclaimable(row)
	case row.State == backend.Absent:
		return nil
	case options.force && row.State != backend.InProgress:
		return nil
	case !options.force && fingerprintsDiffer(row.Fingerprint, options.fingerprint):
		return ErrMismatch
	case row.State == backend.InProgress:
		return ErrInProgress
	case row.State == backend.Completed && row.ResultDropped:
		return errCompletedWithoutResult
	case row.State == backend.Completed:
		return ErrCompleted
	case row.State == backend.Interrupted && !options.resume:
		return ErrInterrupted
	}
	return nil
}

// checkReclaimable returns nil only for a row that is Interrupted.
func checkReclaimable(row *backend.Row) error {
	if row.State == backend.Interrupted {
		return nil
	}
	if row.State == backend.InProgress {
		return ErrInProgress
	}
	if row.State == backend.Completed {
		return ErrCompleted
	}
	return ErrNotFound
}

// fingerprintsDiffer is false if either side has none.
func fingerprintsDiffer(stored, given []byte) bool {
	return stored != nil && given != nil && !bytes.Equal(stored, given)
}

// carriesOn reports whether a new attempt inherits from row, or starts afresh.
func carriesOn(row *backend.Row, options *beginOptions) bool {
	return row.State != backend.Absent && !options.force
}

// resumes reports whether a new attempt inherits the doubt of an earlier one.
func resumes(row *backend.Row, options *beginOptions) bool {
	return carriesOn(row, options) && row.State == backend.Interrupted
}

// writeOver returns a write that holds if row is still what was seen.
func writeOver(row *backend.Row, action backend.Action) backend.Write {
	write := backend.Write{Key: row.Key, Action: action, If: backend.IfUnchanged, Seen: row.Version}
	if row.State == backend.Absent {
		write.If = backend.IfAbsent
	}
	return write
}

// claimWrite starts an attempt on a row that checkClaimable has allowed.
func claimWrite(row *backend.Row, options *beginOptions) backend.Write {
	write := writeOver(row, backend.Claim)
	next := backend.Content{State: backend.InProgress, TTL: options.ttl, Attempts: 1}
	if carriesOn(row, options) {
		write.KeepSteps = true
		next.Attempts = row.Attempts + 1
		next.Fingerprint = row.Fingerprint
		next.Note = row.Note
		if !options.ownTTL {
			next.TTL = row.TTL
		}
	}
	if options.fingerprint != nil {
		next.Fingerprint = options.fingerprint
	}
	if options.note != nil {
		next.Note = options.note
	}
	if options.reclaim {
		next.StartedAt = row.StartedAt // the attempt in doubt is still the latest
	}
	write.Content = next
	return write
}

// An ending is how an attempt ends.
type ending struct {
	state   State
	result  []byte
	dropped error // why the result is not kept
	isValue bool  // result is a value that a codec has encoded
	checked bool  // the holder knows that nothing happened beyond the finished steps

	// tentative is set for an ending that leaves the claim open if it fails.
	tentative chan struct{}
}

// completes turns write into one that leaves its row Completed.
func completes(write backend.Write, stepNames []string, done ending) backend.Write {
	write.Action = backend.Put
	write.KeepSteps = false
	write.ExpiresIn = write.Content.TTL
	write.Content.State = backend.Completed
	write.Content.Note = nil
	write.Content.Result = done.result
	write.Content.ResultDropped = done.dropped != nil
	write.Content.StepNames = stepNames
	return write
}

// completeAtOnceWrite takes a claimable row straight to Completed.
func completeAtOnceWrite(row *backend.Row, options *beginOptions, done ending) backend.Write {
	var stepNames []string
	if carriesOn(row, options) {
		stepNames = row.StepNames
	}
	return completes(claimWrite(row, options), stepNames, done)
}

// endState returns the state in which a claim ends, when its holder asks for one.
// A key is never freed while some of its work may have happened unrecorded.
func endState(asked ending, inDoubt bool) State {
	if asked.state == Aborted && inDoubt && !asked.checked {
		return Interrupted
	}
	return asked.state
}

// endingWrite ends the claim that wrote row, and has since finished these steps.
func endingWrite(row *backend.Row, stepNames []string, end ending) backend.Write {
	write := backend.Write{Key: row.Key, If: backend.IfClaimed, Token: row.Token, Content: row.Content}
	write.Content.StepNames = nil
	switch {
	case end.state == Completed:
		// The work is done. If its key was forgotten meanwhile, recording that is
		// all that keeps it from being done again.
		write.If = backend.IfClaimedOrAbsent
		return completes(write, stepNames, end)
	case end.state == Aborted && len(stepNames) == 0:
		write.Action = backend.Delete
	default:
		write.Action = backend.Put
		write.KeepSteps = true
		write.ExpiresIn = row.TTL
		write.Content.State = backend.State(end.state)
	}
	return write
}

// requireNotLive refuses a key that has no row, or has a live claim.
func requireNotLive(row *backend.Row) error {
	if row.State == backend.Absent {
		return ErrNotFound
	}
	if row.State == backend.InProgress {
		return ErrInProgress
	}
	return nil
}

func forgetWrite(row *backend.Row) (backend.Write, error) {
	return writeOver(row, backend.Delete), requireNotLive(row)
}

func resolveWrite(row *backend.Row, done ending) (backend.Write, error) {
	if row.State == backend.Completed {
		return backend.Write{}, ErrCompleted
	}
	write := writeOver(row, backend.Put)
	write.Content = row.Content
	return completes(write, row.StepNames, done), requireNotLive(row)
}

var errNotOrphaned = errors.New("idemstore: the key no longer holds the claim that was reported")

// startTTLWrite gives an expiry to the dead owner's claim that has this token.
// The row keeps the token, in case the owner was alive after all.
func startTTLWrite(row *backend.Row, token backend.Token) (backend.Write, error) {
	if !row.Orphaned || row.Token != token {
		return backend.Write{}, errNotOrphaned
	}
	write := writeOver(row, backend.Put)
	write.Token = token
	write.KeepSteps = true
	write.ExpiresIn = row.TTL
	write.Content = row.Content
	write.Content.StepNames = nil
	return write, nil
}
