package job

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/console"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/process"
)

// errNotStarted ends an item that was claimed just as the job was stopped.
var errNotStarted = errors.New("not started")

// work tries an item until it has an outcome that another try may not change. If the job stops
// first, the outcome is the one that it had.
func (r *eachRun) work(ctx context.Context, t task) task {
	for {
		var mayRetry bool
		t, mayRetry = r.try(ctx, t)
		if !mayRetry || t.tries > r.Retries.Count || ctx.Err() != nil {
			return t
		}
		delay := r.Retries.delayAfter(t.tries)
		if !r.Quiet {
			r.console.Notef("%s did nothing (%v); trying again in %v", t.Item, t.cause, delay)
		}
		if sleep(ctx, delay) != nil {
			return t
		}
	}
}

// try claims an item and runs it. mayRetry says that it ran and is known to have done nothing.
func (r *eachRun) try(ctx context.Context, t task) (after task, mayRetry bool) {
	id := r.identity(t.item)
	if isAliveError(t.cause) && isAliveError(r.tracker.Check(id.Key)) {
		return t, false // A claim would only have to be given back again.
	}
	claim, record, err := r.claimInTurn(ctx, t.item, id)
	switch {
	case err == nil:
		// The job may have been forgotten while it held no claim, and its rows would then pass for lines.
		if err := r.RememberScheme(ctx, r.store); err != nil {
			r.stop(err)
			return r.giveBack(claim, t, errNotStarted), false
		}
		return r.attempt(claim, t, id.Key)
	case !isAboutOneKey(err):
		r.stop(err)
		return t, false
	case r.Wait && record.State == idemstore.InProgress:
		err = idemstore.ErrInProgress // Another command's claim is waited for too: it may fail.
	}
	return t.refused(standingOf(record.State, record.Fingerprint, digestOf(id.Fingerprint)), err), false
}

// claimInTurn claims an item when its turn has come. One that is refused takes no turn.
func (r *eachRun) claimInTurn(ctx context.Context, it item, id Identity) (*idemstore.Claim, idemstore.Record, error) {
	if r.Interval == 0 {
		return r.claim(ctx, it, id)
	}
	found, err := lookUp(ctx, r.store, id)
	if err != nil || found.refusal(r.Resume) != nil {
		return r.claim(ctx, it, id) // for the store's own answer
	}
	if err := r.pacer.awaitTurn(ctx); err != nil {
		return nil, idemstore.Record{}, err
	}
	claim, record, err := r.claim(ctx, it, id)
	r.pacer.endTurn(claim != nil)
	return claim, record, err
}

func (r *eachRun) claim(ctx context.Context, it item, id Identity) (*idemstore.Claim, idemstore.Record, error) {
	if err := ctx.Err(); err != nil {
		return nil, idemstore.Record{}, err
	}
	opts := []idemstore.Option{idemstore.WithFingerprint(id.Fingerprint), r.Retention.claimOption()}
	if r.Resume {
		opts = append(opts, idemstore.WithResume())
	}
	if text := r.Keys.textToKeep(it.Text); len(text) <= maxNoteSize {
		opts = append(opts, idemstore.WithNote(text))
	}
	return r.store.Begin(ctx, id.Key, opts...)
}

// attempt runs a claimed item, and ends the claim.
func (r *eachRun) attempt(claim *idemstore.Claim, t task, key string) (after task, mayRetry bool) {
	startedAt := time.Now()
	result, err := r.runCommand(t.item, key)
	if err != nil {
		return r.giveBack(claim, t, err), false
	}
	if t.tries == 0 {
		t.startedAt = startedAt
	}
	t.tries++
	t.endedAt = time.Now()
	t.status = result.Status

	if result.Status == 0 {
		if err := r.Retention.complete(claim, r.Keys.textToKeep(t.Text)); err != nil {
			r.stop(err)
			return t.ended(outcomeInterrupted, err), false
		}
		return t.ended(outcomeDone, nil), false
	}
	outcome := r.endFailed(claim, r.Failures.InDoubt(result))
	return t.ended(outcome, errors.New(result.String())), r.Failures.didNothing(result)
}

// giveBack ends the claim of an item whose command never started.
func (r *eachRun) giveBack(claim *idemstore.Claim, t task, cause error) task {
	outcome := r.endFailed(claim, false)
	switch {
	case errors.Is(cause, errNotStarted):
		return t
	case isAliveError(cause):
		return t.ended(outcomeInProgress, cause)
	}
	return t.ended(outcome, cause)
}

func (r *eachRun) endFailed(claim *idemstore.Claim, inDoubt bool) outcome {
	interrupted, err := endFailed(claim, inDoubt)
	if err != nil {
		r.stop(err)
	}
	if interrupted {
		return outcomeInterrupted
	}
	return outcomeFailed
}

// runCommand runs an item's command and writes its output. An error means that it never started.
func (r *eachRun) runCommand(it item, key string) (process.Result, error) {
	signals, ok := r.fanout.subscribe()
	if !ok {
		return process.Result{}, errNotStarted
	}
	defer r.fanout.unsubscribe(signals)

	stdout := r.console.Lines(console.Stdout)
	stderr := r.console.Lines(console.Stderr)
	result, err := r.tracker.Run(key, process.Spec{
		Args:     it.args,
		Env:      environment(key, r.Keys.Period),
		Stdout:   process.Output{Live: stdout},
		Stderr:   process.Output{Live: stderr},
		Signals:  signals,
		Timeout:  r.Timeout,
		Detached: true,
		InDoubt:  r.Failures.InDoubt,
	})
	if err != nil {
		return result, err
	}
	// An item's output is not stored, so going on would lose that of every later item too.
	for _, err := range []error{result.Flush(), stdout.Flush(), stderr.Flush()} {
		if err != nil && !process.ReaderGone(err) {
			r.stop(fmt.Errorf("the output of %s was lost: %w", it.Item, err))
		}
	}
	return result, nil
}
