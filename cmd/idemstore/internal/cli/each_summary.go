package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/console"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/job"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/process"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/quote"
)

// wordForDone says, in a summary, what was done to the items that the job acted on.
func (e *eachCommand) wordForDone() string {
	switch {
	case e.accept && e.dryRun:
		return "would be accepted"
	case e.accept:
		return "accepted"
	case e.markDone && e.dryRun:
		return "would be marked done"
	case e.markDone:
		return "marked done"
	case e.dryRun:
		return "would run"
	}
	return "done"
}

// summarize prints the summary of a job, and returns the error for what is left.
func (e *eachCommand) summarize(keys job.ItemKeys, counts job.Counts, stopped error) error {
	status := 0
	lines := []string{counts.Summary(e.wordForDone())}
	if errors.Is(stopped, job.ErrHalted) {
		stopped = nil // The items that went wrong give the status.
		lines = append(lines, fmt.Sprintf("No more items were started, because of --halt %d.", e.halt))
	}
	for _, left := range []struct {
		n, status int
		advice    string
	}{
		{counts.Failed, exitNo, "Repeat the command to retry the failed items."},
		{counts.Changed - counts.ChangedInterrupted, exitMismatch, e.changedAdvice(keys)},
		{counts.ChangedInterrupted, exitMismatch, "--resume doesn't run an item that was interrupted under another command; settle it first."},
		{counts.Interrupted + counts.ChangedInterrupted, exitInterrupted, e.interruptedAdvice(keys)},
		{counts.InProgress, exitInProgress, "Other processes are working on the items in progress. Repeat the command when they have ended, or add --wait."},
	} {
		if left.n > 0 {
			status = cmp.Or(status, left.status)
			lines = append(lines, left.advice)
		}
	}
	if !e.quiet || status != 0 || stopped != nil {
		console.Notef("%s", strings.Join(lines, "\n"))
	}
	if _, bySignal := errors.AsType[*process.StoppedError](stopped); bySignal {
		return fmt.Errorf("%w; repeat the command to go on", stopped)
	}
	if stopped == nil && status != 0 {
		return &exitError{status: status}
	}
	return stopped
}

// selectors returns the flags by which list finds the job's items, and the arguments by which forget
// and resolve take one of them.
func (e *eachCommand) selectors(keys job.ItemKeys) (all, one string) {
	if e.name.String() == "" {
		return "--prefix " + quote.Key(keys.Prefix()), "KEY"
	}
	all = "--job " + quote.Key(e.name.String()) + periodArguments(keys.Period)
	return all, all + " ITEM"
}

func (e *eachCommand) changedAdvice(keys job.ItemKeys) string {
	_, one := e.selectors(keys)
	return fmt.Sprintf("Changed items were run by another command under this --key. If they count as done, repeat this one with --accept. To run one of them a second time:\n  %s %s",
		e.db.commandLine("forget"), one)
}

func (e *eachCommand) interruptedAdvice(keys job.ItemKeys) string {
	all, one := e.selectors(keys)
	return fmt.Sprintf(`Find out whether the interrupted items did their work:
  %s --state interrupted %s
Mark each one that did as done, and free each that did not (--resume runs all that are left):
  %s %s
  %s --state interrupted %[4]s`, e.db.commandLine("list"), all, e.db.commandLine("resolve"), one, e.db.commandLine("forget"))
}

func (e *eachCommand) mentionInterruptedPeriods(ctx context.Context, each job.Each, store *idemstore.Store) error {
	periods, err := each.InterruptedPeriods(ctx, store)
	for _, period := range periods {
		all, _ := e.selectors(job.ItemKeys{Job: each.Keys.Job, Period: period})
		console.Notef("the period %s has interrupted items that wait to be settled:\n  %s --state interrupted %s", period, e.db.commandLine("list"), all)
	}
	return err
}
