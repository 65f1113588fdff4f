package job

import (
	"errors"
	"fmt"
	"sync"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/console"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/list"
)

// Counts says what became of a list's items. Done counts those that the job acted on or, in a preview,
// would act on.
type Counts struct {
	Done, Skipped, Failed, Interrupted, Changed, InProgress int

	ChangedInterrupted int // of the changed ones, those that the other command left interrupted
	NotReached         int // zero if the list's length is unknown
}

func (c Counts) reached() int {
	return c.Done + c.Skipped + c.Failed + c.Interrupted + c.Changed + c.InProgress
}

// Summary is the summary of a job. done is the word for what it did to the items that it acted on.
func (c Counts) Summary(done string) string {
	s := fmt.Sprintf("%d %s, %d skipped, %d failed, %d interrupted", c.Done, done, c.Skipped, c.Failed, c.Interrupted)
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

// A tally counts items as their outcomes become known, and tells of the bad ones.
type tally struct {
	console *console.Console

	// namesChanged is set for rows, which change one by one. Lines all change with the command.
	namesChanged bool

	mu     sync.Mutex // guards counts
	counts Counts
}

func (t *tally) add(task task) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch task.outcome {
	case outcomeDone:
		t.counts.Done++
	case outcomeSkipped:
		t.counts.Skipped++
	case outcomeFailed:
		t.counts.Failed++
	case outcomeInterrupted:
		t.counts.Interrupted++
	case outcomeInProgress:
		t.counts.InProgress++
	case outcomeChanged:
		t.counts.Changed++
		if task.standing.state == idemstore.Interrupted {
			t.counts.ChangedInterrupted++
		}
	}
	if news := t.news(task); news != "" {
		t.console.Notef("%s %s", task.Item, news)
	}

	var caption string
	if t.counts.Failed > 0 {
		caption = fmt.Sprintf("%d failed", t.counts.Failed)
	}
	t.console.SetProgress(t.counts.reached(), caption)
}

// news returns what there is to say about a task, after its name.
func (t *tally) news(task task) string {
	switch {
	case task.outcome == outcomeFailed:
		return fmt.Sprintf("failed: %v", task.cause)
	case task.outcome == outcomeInProgress && task.cause != nil:
		return fmt.Sprintf("is in progress: %v", task.cause)
	case task.outcome == outcomeInterrupted && errors.Is(task.cause, idemstore.ErrNotRecorded):
		return "succeeded, but is left interrupted because recording that failed"
	case task.outcome == outcomeInterrupted && task.cause != nil:
		return fmt.Sprintf("is left interrupted (%v)", task.cause)
	case task.outcome == outcomeInterrupted:
		return "was interrupted in an earlier run"
	case task.outcome == outcomeChanged && t.namesChanged:
		return fmt.Sprintf("on line %d has changed, and is not run: it is %s under another command", task.Position, task.standing.state)
	}
	return ""
}

// final returns the counts for a list of the given length, once no more items will be added.
func (t *tally) final(length int) Counts {
	counts := t.counts
	if length != list.UnknownLength {
		counts.NotReached = length - counts.reached()
	}
	return counts
}
