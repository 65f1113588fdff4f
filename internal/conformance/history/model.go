package history

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"math"
	"time"

	"github.com/idemstore/idemstore"
)

// This file is the store as its documentation gives it: one key's state, and
// what each call may answer in that state.

const (
	never = time.Duration(math.MaxInt64)
	// skew allows for the clocks of two stores, which meet through the wall clock.
	skew       = 2 * time.Millisecond
	defaultTTL = 24 * time.Hour
)

// A keyState is one key. The zero value is a free one.
type keyState struct {
	state    idemstore.State
	result   string
	steps    int
	attempts int
	ttl      time.Duration
	payload  string

	claim, session int64
	resumed        bool
	// The record expires at some moment between these two.
	earliest, latest time.Duration
}

// successors returns every state in which c can leave s.
func (s keyState) successors(c *Call) (states []any) {
	var before []keyState
	if s.state == 0 || c.Called < s.latest {
		before = append(before, s)
	}
	if s.state != 0 && c.Returned >= s.earliest {
		before = append(before, keyState{})
	}
	for _, s := range before {
		next, right := s.apply(c)
		switch {
		case c.Unanswered:
			states = append(states, s, next)
		case errors.Is(c.Err, idemstore.ErrNotRecorded) && c.Op != Step && s.claim == c.Claim:
			states = append(states, s, s.orphaned()) // at the latest when its session ends
		case errors.Is(c.Err, idemstore.ErrClosed), errors.Is(c.Err, context.DeadlineExceeded) && c.HasDeadline:
			if c.Op != Begin || !c.Claimed {
				states = append(states, s)
			}
		case right:
			states = append(states, next)
		}
	}
	return states
}

// apply returns the state that c leaves, and whether c got the right answer.
func (s keyState) apply(c *Call) (next keyState, right bool) {
	switch c.Op {
	case EndSession:
		if s.session == c.Session {
			return s.orphaned(), true
		}
		return s, true
	case Get:
		if s.state == 0 {
			return s, errors.Is(c.Err, idemstore.ErrNotFound) && s.isShownBy(c.Record)
		}
		return s, c.Err == nil && s.isShownBy(c.Record)
	case Begin, DoTx:
		return s.applyBegin(c)
	case Forget, Resolve:
		return s.applyEdit(c)
	}
	return s.applyToClaim(c)
}

func (s keyState) applyBegin(c *Call) (next keyState, right bool) {
	refusal := s.refusal(c)
	switch {
	case refusal == nil && c.Op == Begin:
		next = s.claimedBy(c)
		return next, c.Err == nil && next.isShownBy(c.Record) && next.resumed == c.Resumed
	case refusal == nil:
		return s.claimedBy(c).endedBy(c, idemstore.Completed), c.Err == nil && c.Claimed
	case c.Claimed, c.Wait && errors.Is(refusal, idemstore.ErrInProgress):
		return s, false
	case c.Op == DoTx && errors.Is(refusal, idemstore.ErrCompleted):
		return s, c.Err == nil && c.Replayed == s.result
	}
	shown := s
	if errors.Is(refusal, idemstore.ErrMismatch) {
		shown.result = ""
	}
	return s.reportedBy(c), errors.Is(c.Err, refusal) && (c.Op == DoTx || shown.isShownBy(c.Record))
}

func (s keyState) applyEdit(c *Call) (next keyState, right bool) {
	switch {
	case s.state == 0:
		return s, errors.Is(c.Err, idemstore.ErrNotFound)
	case s.state == idemstore.InProgress:
		return s, errors.Is(c.Err, idemstore.ErrInProgress)
	case c.Op == Forget:
		return keyState{}, c.Err == nil
	case s.state == idemstore.Completed:
		return s, errors.Is(c.Err, idemstore.ErrCompleted)
	}
	return s.endedBy(c, idemstore.Completed), c.Err == nil
}

func (s keyState) applyToClaim(c *Call) (next keyState, right bool) {
	switch {
	case s.claim != c.Claim:
		return s, false
	case c.Op == Step:
		next = s
		next.steps++
	case c.Op == Complete:
		next = s.endedBy(c, idemstore.Completed)
	case c.Op == Abandon, s.resumed:
		next = s.endedBy(c, idemstore.Interrupted)
	case s.steps > 0:
		next = s.endedBy(c, idemstore.Aborted)
	}
	return next, c.Err == nil
}

func (s keyState) refusal(c *Call) error {
	switch {
	case s.state == 0, c.Force && s.state != idemstore.InProgress:
		return nil
	case !c.Force && c.Payload != "" && s.payload != "" && c.Payload != s.payload:
		return idemstore.ErrMismatch
	case s.state == idemstore.InProgress:
		return idemstore.ErrInProgress
	case s.state == idemstore.Completed:
		return idemstore.ErrCompleted
	case s.state == idemstore.Interrupted && !c.Resume:
		return idemstore.ErrInterrupted
	}
	return nil
}

func (s keyState) claimedBy(c *Call) keyState {
	if c.Force {
		s = keyState{}
	}
	return keyState{
		state:    idemstore.InProgress,
		steps:    s.steps,
		attempts: s.attempts + 1,
		ttl:      cmp.Or(c.TTL, s.ttl, defaultTTL),
		payload:  cmp.Or(c.Payload, s.payload),
		claim:    c.Claim,
		session:  c.Session,
		resumed:  s.state == idemstore.Interrupted,
		earliest: never,
		latest:   never,
	}
}

// orphaned returns s without its claim, and with a TTL that has not started.
func (s keyState) orphaned() keyState {
	return keyState{
		state:    idemstore.Interrupted,
		steps:    s.steps,
		attempts: s.attempts,
		ttl:      s.ttl,
		payload:  s.payload,
		earliest: never,
		latest:   never,
	}
}

// endedBy returns s in a state whose TTL starts during c.
func (s keyState) endedBy(c *Call, state idemstore.State) keyState {
	s = s.orphaned()
	s.state = state
	if state == idemstore.Completed {
		s.result = c.Result
	}
	if s.ttl != idemstore.Forever {
		s.earliest = c.Called + s.ttl - skew
		s.latest = c.Returned + s.ttl + skew
	}
	return s
}

// reportedBy returns s after a refusal, which may start an orphan's TTL. It
// surely has if the refusal shows an expiry.
func (s keyState) reportedBy(c *Call) keyState {
	if s.state != idemstore.Interrupted || s.latest != never {
		return s
	}
	started := s.endedBy(c, s.state)
	s.earliest = min(s.earliest, started.earliest)
	if !c.Record.ExpiresAt.IsZero() {
		s.latest = started.latest
	}
	return s
}

func (s keyState) isShownBy(r idemstore.Record) bool {
	var fingerprint []byte
	if s.payload != "" {
		sum := sha256.Sum256([]byte(s.payload))
		fingerprint = sum[:]
	}
	return s.state == r.State && s.result == string(r.Result) && s.steps == len(r.Steps) &&
		s.attempts == r.Attempts && s.ttl == r.TTL && string(fingerprint) == string(r.Fingerprint)
}
