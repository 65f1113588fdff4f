package job

import (
	"errors"
	"fmt"
	"sync"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/console"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/list"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/process"
)

// Counts says what became of a list's items. It stands in for [idemstore.BatchCounts], which knows
// nothing of repeated lines or of processes that outlived their claim.
type Counts struct {
	Done, Skipped, Failed, Interrupted, Changed, InProgress int

	NotReached int // zero if the list's length is unknown
}

func (c Counts) reached() int {
	return c.Done + c.Skipped + c.Failed + c.Interrupted + c.Changed + c.InProgress
}

// String is the summary of a job.
func (c Counts) String() string {
	s := fmt.Sprintf("%d done, %d skipped, %d failed, %d interrupted", c.Done, c.Skipped, c.Failed, c.Interrupted)
	if c.Changed > 0 {
		s += fmt.Sprintf(", %d changed", c.Changed)
	}
	if c.InProgress > 0 {
		s += fmt.Sprintf(", %d in progress", c.InProgress)
	}
	if c.NotReached > 0 {
		s += fmt.Sprintf(", %d not reached", c.NotReached)
	}
	return s
}

// An attemptError says why an item that this run claimed is not done.
type attemptError struct {
	cause       error
	interrupted bool // its key is not free
}

func (e *attemptError) Error() string { return e.cause.Error() }

func (e *attemptError) Unwrap() error { return e.cause }

// A tally counts items as their outcomes become known, and tells of the bad ones.
type tally struct {
	console *console.Console

	mu     sync.Mutex // guards counts
	counts Counts
}

// add counts an item, given the error that Batch reported for it.
func (t *tally) add(item list.Item, err error) {
	if errors.Is(err, errNotStarted) {
		return
	}
	alive, _ := errors.AsType[*process.AliveError](err)
	attempt, _ := errors.AsType[*attemptError](err)

	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case err == nil:
		t.counts.Done++
	case alive != nil:
		t.counts.InProgress++
		t.console.Notef("%s is in progress: %v", item, alive)
	case attempt != nil && attempt.interrupted:
		t.counts.Interrupted++
		t.console.Notef("%s is left interrupted (%v)", item, attempt)
	case errors.Is(err, idemstore.ErrNotRecorded):
		t.counts.Interrupted++
		t.console.Notef("%s succeeded, but is left interrupted because recording that failed", item)
	case errors.Is(err, idemstore.ErrCompleted):
		t.counts.Skipped++
	case errors.Is(err, idemstore.ErrMismatch):
		t.counts.Changed++
	case errors.Is(err, idemstore.ErrInProgress):
		t.counts.InProgress++
	case errors.Is(err, idemstore.ErrInterrupted):
		t.counts.Interrupted++
		t.console.Notef("%s was interrupted in an earlier run", item)
	default:
		t.counts.Failed++
		t.console.Notef("%s failed: %v", item, err)
	}

	var caption string
	if t.counts.Failed > 0 {
		caption = fmt.Sprintf("%d failed", t.counts.Failed)
	}
	t.console.SetProgress(t.counts.reached(), caption)
}

// final returns the counts for a list of the given length, once no more items will be added.
func (t *tally) final(length int) Counts {
	counts := t.counts
	if length != list.UnknownLength {
		counts.NotReached = length - counts.reached()
	}
	return counts
}
