package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/console"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/job"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/process"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/quote"
)

// preview is a dry run. A nil store is one that has yet to be created.
func (r *runCommand) preview(ctx context.Context, once job.Once, store *idemstore.Store, tracker process.Tracker) error {
	if store != nil {
		unsettled, err := once.InterruptedPeriods(ctx, store)
		if err != nil {
			return err
		}
		defer r.mentionInterruptedPeriods(unsettled)
	}

	key := quote.Key(once.Identity.Key)
	if refusal := once.Preview(ctx, store, tracker); refusal != nil {
		reason, ok := r.describeRefusal(refusal)
		if !ok {
			return refusal
		}
		console.Notef("dry run: 0 would run; %s %s", key, reason)
		return nil
	}

	warnOfMissingProgram(once.Args[0])
	if _, err := fmt.Fprintln(console.Stdout, quote.Command(once.Args)); err != nil && !process.ReaderGone(err) {
		return err
	}
	summary := "dry run: 1 would run, as " + key
	if store == nil {
		summary += "\n" + noStoreYet
	}
	console.Notef("%s", summary)
	return nil
}

// describeRefusal says what keeps a key from running, after its name. It reports false for an error
// that is no refusal.
func (r *runCommand) describeRefusal(refusal error) (reason string, ok bool) {
	_, isAlive := errors.AsType[*process.AliveError](refusal)
	_, overlaps := errors.AsType[*job.OverlapError](refusal)
	switch {
	case errors.Is(refusal, idemstore.ErrCompleted):
		return "already ran, and would be replayed", true
	case errors.Is(refusal, idemstore.ErrMismatch):
		return "was used for another command or other input", true
	case errors.Is(refusal, idemstore.ErrInterrupted):
		return "is interrupted", true
	case overlaps:
		reason = "is held up, because " + refusal.Error()
	case isAlive, errors.Is(refusal, idemstore.ErrInProgress):
		reason = "is in progress"
	default:
		return "", false
	}
	if r.wait {
		reason += "; that would be waited for"
	}
	return reason, true
}
