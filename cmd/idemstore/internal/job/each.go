package job

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"iter"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/schollz/progressbar/v3"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/console"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/list"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/process"
)

// errNotStarted ends an item that was claimed just as the job was stopped.
var errNotStarted = errors.New("not started")

// Each is a job of one command for each item of a list.
type Each struct {
	Identity Identity // its key is the prefix of the items' keys
	List     *list.List
	Template list.Template
	Workers  int
	TTL      time.Duration
	Failures FailureRules

	Resume, Quiet bool
}

// eachRun is an [Each] at work.
type eachRun struct {
	Each
	tracker process.Tracker
	console *console.Console
	tally   *tally
	fanout  *signalFanout
	stop    context.CancelCauseFunc // starts no more items
}

// Run works through the list, and tells of each item that goes wrong as it does. An error says why
// it stopped early.
func (e Each) Run(ctx context.Context, store *idemstore.Store, tracker process.Tracker, signals <-chan os.Signal) (Counts, error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	// Items typed at a terminal would be drawn over.
	out := console.New(!e.Quiet && !e.List.IsTyped(), e.List.Length, progressbar.OptionShowCount())
	defer out.Close()
	r := &eachRun{Each: e, tracker: tracker, console: out, tally: &tally{console: out}, fanout: newSignalFanout(ctx.Done()), stop: stop}

	finished := make(chan struct{})
	var watching sync.WaitGroup
	watching.Go(func() { r.handleSignals(ctx, signals, finished) })
	_, err := idemstore.Batch[list.Item]{
		Key:         r.key,
		Fingerprint: func(list.Item) []byte { return e.Identity.Fingerprint },
		Do: func(_ context.Context, claim *idemstore.Claim, item list.Item) ([]byte, error) {
			return nil, r.attempt(claim, item)
		},
		Progress: func(item list.Item, err error, _ idemstore.BatchCounts) { r.tally.add(item, err) },
		Workers:  e.Workers,
		TTL:      e.TTL,
		Resume:   e.Resume,
	}.Run(ctx, store, r.withWarnings(r.withoutRepeats(e.List.Items(ctx))))
	err = cmp.Or(context.Cause(ctx), err)
	close(finished)
	watching.Wait()
	return r.tally.final(e.List.Length), err
}

func (r *eachRun) key(item list.Item) string { return itemKey(r.Identity.Key, item.Text) }

// handleSignals acts on signals until finished is closed. The first Ctrl-C only keeps new items
// from starting; every other signal goes to the running ones.
func (r *eachRun) handleSignals(ctx context.Context, signals <-chan os.Signal, finished <-chan struct{}) {
	var announcing sync.WaitGroup // aside, as the console may be stuck on its reader
	defer announcing.Wait()
	for {
		var sig os.Signal
		select {
		case sig = <-signals:
		case <-finished:
			return
		}
		firstCtrlC := sig == os.Interrupt && ctx.Err() == nil
		if process.Stops(sig) {
			r.stop(&process.StoppedError{Signal: sig.(syscall.Signal)})
		}
		if firstCtrlC {
			announcing.Go(func() { r.console.Notef("letting running items finish; press Ctrl-C again to interrupt them") })
		} else {
			r.fanout.forward(sig)
		}
	}
}

// withoutRepeats counts repeats as skipped, so that an item is tried once even if it fails.
func (r *eachRun) withoutRepeats(items iter.Seq2[list.Item, error]) iter.Seq2[list.Item, error] {
	return func(yield func(list.Item, error) bool) {
		seen := itemSet{}
		for item, err := range items {
			if err == nil && !seen.add(item.Text) {
				r.tally.add(item, idemstore.ErrCompleted)
				continue
			}
			if !yield(item, err) {
				return
			}
		}
	}
}

// withWarnings points out, once each, the kinds of item that may not be what the user thinks.
func (r *eachRun) withWarnings(items iter.Seq2[list.Item, error]) iter.Seq2[list.Item, error] {
	return func(yield func(list.Item, error) bool) {
		warnSpace := r.List.Format == list.Lines
		warnDash := !r.Quiet && r.Template.ExposesOptions()
		for item, err := range items {
			if warnSpace && strings.TrimSpace(item.Text) != item.Text {
				warnSpace = false
				r.console.Notef("line %d starts or ends with white space, which is part of its item: %s", item.Position, item)
			}
			if warnDash && strings.HasPrefix(item.Text, "-") {
				warnDash = false
				r.console.Notef("%s starts with a dash; if the command takes it for an option, write -- {} or ./{}", item)
			}
			if !yield(item, err) {
				return
			}
		}
	}
}

// attempt runs one item. Unless the item is done it ends the claim itself, because only the job's
// [FailureRules] know what a failure means.
func (r *eachRun) attempt(claim *idemstore.Claim, item list.Item) error {
	result, cause := r.runCommand(item)
	inDoubt := false
	if cause == nil {
		if result.Status == 0 {
			return nil
		}
		cause = errors.New(result.String())
		inDoubt = r.Failures.InDoubt(result)
	}
	interrupted, err := endFailed(claim, inDoubt)
	if err != nil {
		r.stop(err)
	}
	return &attemptError{cause: cause, interrupted: interrupted}
}

// runCommand runs an item's command and writes its output. An error means that it never started.
func (r *eachRun) runCommand(item list.Item) (process.Result, error) {
	signals, ok := r.fanout.subscribe()
	if !ok {
		return process.Result{}, errNotStarted
	}
	defer r.fanout.unsubscribe(signals)

	stdout := r.console.Lines(console.Stdout)
	stderr := r.console.Lines(console.Stderr)
	result, err := r.tracker.Run(r.key(item), process.Spec{
		Args:     r.Template.Expand(item.Text),
		Stdout:   process.Output{Live: stdout},
		Stderr:   process.Output{Live: stderr},
		Signals:  signals,
		Detached: true,
		InDoubt:  r.Failures.InDoubt,
	})
	if err != nil {
		return result, err
	}
	// An item's output is not stored, so going on would lose that of every later item too.
	for _, err := range []error{result.Flush(), stdout.Flush(), stderr.Flush()} {
		if err != nil && !process.ReaderGone(err) {
			r.stop(fmt.Errorf("the output of %s was lost: %w", item, err))
		}
	}
	return result, nil
}

// An itemSet remembers items in a few bytes each, however long they are.
type itemSet map[[16]byte]struct{}

// add reports whether text is new.
func (s itemSet) add(text string) bool {
	sum := sha256.Sum256([]byte(text))
	before := len(s)
	s[[16]byte(sum[:])] = struct{}{}
	return len(s) > before
}
