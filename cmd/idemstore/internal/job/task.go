package job

import (
	"errors"
	"time"

	"github.com/idemstore/idemstore"
)

// An outcome is what became of an item. Its value is its name in a [Log].
type outcome string

const (
	outcomeNotReached  outcome = ""
	outcomeDone        outcome = "done"
	outcomeSkipped     outcome = "skipped"
	outcomeFailed      outcome = "failed"
	outcomeInterrupted outcome = "interrupted"
	outcomeChanged     outcome = "changed"
	outcomeInProgress  outcome = "in-progress"
)

// A task is an item, with what has become of it so far.
type task struct {
	item
	outcome outcome
	cause   error // why this run could not do it; nil if the store's record says it all

	// These are set once its command has run.
	tries     int
	startedAt time.Time // of the first try
	endedAt   time.Time // of the last
	status    int       // of the last
}

func (t task) ended(outcome outcome, cause error) task {
	t.outcome = outcome
	t.cause = cause
	return t
}

// refused returns the task as the store's refusal leaves it. found is what stood in the way.
func (t task) refused(found standing, refusal error) task {
	t.standing = found
	switch {
	case errors.Is(refusal, idemstore.ErrMismatch):
		return t.ended(outcomeChanged, nil)
	case errors.Is(refusal, idemstore.ErrCompleted):
		return t.ended(outcomeSkipped, nil)
	case errors.Is(refusal, idemstore.ErrInProgress):
		return t.ended(outcomeInProgress, nil)
	case errors.Is(refusal, idemstore.ErrInterrupted):
		return t.ended(outcomeInterrupted, nil)
	}
	return t.ended(outcomeFailed, refusal)
}

// isAboutOneKey reports whether an error of the store leaves the job's other items unaffected.
func isAboutOneKey(err error) bool {
	for _, refusal := range []error{
		idemstore.ErrMismatch, idemstore.ErrCompleted, idemstore.ErrInProgress, idemstore.ErrInterrupted, idemstore.ErrCorrupt,
	} {
		if errors.Is(err, refusal) {
			return true
		}
	}
	return false
}

// wentWrong reports whether the item failed or was interrupted in this run.
func (t task) wentWrong() bool {
	return t.outcome == outcomeFailed || t.outcome == outcomeInterrupted && t.cause != nil
}
