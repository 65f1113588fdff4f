package idemstore

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/idemstore/idemstore/internal/backend"
)

// A State says where a key's work stands. The values are stored.
type State uint8

// The states of a key that has a record.
const (
	// InProgress: a live claim holds the key. It never expires.
	InProgress State = iota + 1
	// Completed: the work is done, and the record holds its result.
	Completed
	// Interrupted: the claim's owner died or abandoned it, so the work may or
	// may not have happened.
	Interrupted
	// Aborted: the claim was released after some steps had finished. The next
	// Begin gets a claim that skips them.
	Aborted
)

var stateNames = []string{"in-progress", "completed", "interrupted", "aborted"}

func (s State) valid() bool { return InProgress <= s && s <= Aborted }

// String returns "in-progress", "completed", "interrupted" or "aborted".
func (s State) String() string {
	if !s.valid() {
		return fmt.Sprintf("State(%d)", uint8(s))
	}
	return stateNames[s-InProgress]
}

// MarshalText returns the state's name, which is empty for the zero State.
func (s State) MarshalText() ([]byte, error) {
	if s == 0 {
		return nil, nil
	}
	return []byte(s.String()), nil
}

// UnmarshalText accepts what MarshalText returns.
func (s *State) UnmarshalText(text []byte) error {
	i := slices.Index(stateNames, string(text))
	if i < 0 && len(text) > 0 {
		return fmt.Errorf("idemstore: unknown state %q; the states are %s", text, strings.Join(stateNames, ", "))
	}
	*s = State(i + 1)
	return nil
}

// A Record is a key with its TTL, its result and its state. It is a copy that
// belongs to the caller.
type Record struct {
	Key    string
	State  State
	Result []byte // set only when Completed; [Do] and [DoTx] store it by a [Codec]
	TTL    time.Duration

	// Attempts counts the claims on the key since it was last new.
	Attempts int
	// StartedAt is when the latest attempt began. [Store.Reclaim] keeps it.
	StartedAt time.Time
	// ExpiresAt is zero while the key is in progress, with a TTL of [Forever],
	// and for a dead owner's claim until a Begin has reported it.
	ExpiresAt time.Time

	// Fingerprint is the SHA-256 of the payload given to [WithFingerprint], or nil.
	Fingerprint []byte
	// Note is what [WithNote] was given. It is nil once the key is Completed.
	Note []byte
	// Steps names the finished steps, in the order they finished.
	Steps []string
	// ResultDropped is set if the work was done but its result was not kept.
	ResultDropped bool
}

// recordOf returns row as callers see it. What a claim keeps of its row is copied.
func recordOf(row *backend.Row) Record {
	return Record{
		Key:           row.Key,
		State:         State(row.State),
		Result:        row.Result,
		TTL:           row.TTL,
		Attempts:      row.Attempts,
		StartedAt:     row.StartedAt,
		ExpiresAt:     row.ExpiresAt,
		Fingerprint:   bytes.Clone(row.Fingerprint),
		Note:          bytes.Clone(row.Note),
		Steps:         row.StepNames,
		ResultDropped: row.ResultDropped,
	}
}
