package idemstore

import (
	"context"
	"errors"
	"time"
)

// An Observer is told what a store does, for metrics and traces. The module
// contrib/idemotel has one for OpenTelemetry.
type Observer interface {
	// Observe is called on the goroutine that did the work, so it must be quick,
	// safe for concurrent use, and leave the store alone. For an answer, ctx is
	// that of the call.
	Observe(ctx context.Context, event Event)
}

// An Event is something that a store has just done. It never names a key.
type Event struct {
	Kind EventKind
	// Duration is how long it took. For an answer that includes any wait, and
	// the function of a transaction, but no other work of the caller's.
	Duration time.Duration
	// Count is the writes that shared a commit, or the records that a sweep removed.
	Count int
	// Err is set for [EventFailed], and for a commit or a sweep that failed.
	Err error
}

// An EventKind says what an [Event] reports. Later releases may add kinds.
type EventKind string

// The answers to Begin, Do, DoTx or a batch's item, and the store's own work.
const (
	EventClaimed     EventKind = "claimed"     // the work may run
	EventReplayed    EventKind = "replayed"    // [ErrCompleted]
	EventInProgress  EventKind = "in-progress" // [ErrInProgress]
	EventMismatch    EventKind = "mismatch"    // [ErrMismatch]
	EventInterrupted EventKind = "interrupted" // [ErrInterrupted]
	EventFailed      EventKind = "failed"      // the call got no answer
	EventCommit      EventKind = "commit"
	EventSweep       EventKind = "sweep"
)

// answerKind returns the kind of answer that a call's refusal, or nil, stands for.
func answerKind(refusal error) EventKind {
	switch {
	case refusal == nil:
		return EventClaimed
	case errors.Is(refusal, ErrCompleted):
		return EventReplayed
	case errors.Is(refusal, ErrInProgress):
		return EventInProgress
	case errors.Is(refusal, ErrMismatch):
		return EventMismatch
	case errors.Is(refusal, ErrInterrupted):
		return EventInterrupted
	}
	return EventFailed
}

// startTiming returns the start of an event, at no cost if nobody observes.
func (s *Store) startTiming() time.Time {
	if s.opts.Observer == nil {
		return time.Time{}
	}
	return time.Now()
}

func (s *Store) observe(ctx context.Context, started time.Time, event Event) {
	if s.opts.Observer != nil {
		event.Duration = time.Since(started)
		s.opts.Observer.Observe(ctx, event)
	}
}

func (s *Store) observeCommit(writes int, took time.Duration, err error) {
	s.opts.Observer.Observe(context.Background(), Event{Kind: EventCommit, Duration: took, Count: writes, Err: err})
}
