package job

import (
	"context"
	"errors"
	"iter"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/schollz/progressbar/v3"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/console"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/process"
)

// ErrHalted stops a job in which too many items have gone wrong.
var ErrHalted = errors.New("halted")

// maxHeld bounds the items that are set aside because others hold them. By the time there are so
// many, the oldest have usually ended.
const maxHeld = 10_000

// Each is a job of one command for each item of a list. Check comes before Run, Settle and their
// previews, and RememberScheme before anything that adds items.
type Each struct {
	Keys      ItemKeys
	Source    Source
	Retention Retention
	Failures  FailureRules
	Retries   Retries

	Workers  int
	Timeout  time.Duration // for one try; zero is none
	Interval time.Duration // the least time between two starts
	Halt     int           // how many items may go wrong before no more are started; zero is any number
	Log      *Log          // nil if there is none

	Resume, Wait, Quiet bool
}

// Check compares the list with what the store knows of the job, and fails if they can't both be right.
func (e Each) Check(ctx context.Context, store *idemstore.Store) error {
	if err := e.checkScheme(ctx, store); err != nil {
		return err
	}
	return e.Source.compare(ctx, store, e.Keys)
}

func (e Each) identity(it item) Identity {
	return Identity{Key: e.Keys.Key(it.Text), Fingerprint: it.fingerprint}
}

// newTally returns a tally for the job. Its console must be closed.
func (e Each) newTally(wantBar bool) *tally {
	// Items typed at a terminal would be drawn over.
	out := console.New(wantBar && !e.Quiet && !e.Source.isTyped(), e.Source.length(), progressbar.OptionShowCount())
	return &tally{console: out, namesChanged: e.Source.idFields() != nil}
}

// eachRun is an [Each] at work.
//
// It doesn't use [idemstore.Batch], which claims an item before handing it over. Here an item waits
// for its turn, or its next try, without a claim, so that whatever ends the wait leaves it free.
type eachRun struct {
	Each
	store   *idemstore.Store
	tracker process.Tracker
	console *console.Console
	tally   *tally
	fanout  *signalFanout
	pacer   *pacer
	stop    context.CancelCauseFunc // starts no more items

	mu        sync.Mutex // guards the rest
	held      []task     // set aside, because others hold them
	wentWrong int        // failed or were interrupted in this run
}

// Run works through the list, and tells of each item that goes wrong as it does. An error says why
// it stopped early.
func (e Each) Run(ctx context.Context, store *idemstore.Store, tracker process.Tracker, signals <-chan os.Signal) (Counts, error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	tally := e.newTally(true)
	defer tally.console.Close()
	r := &eachRun{
		Each: e, store: store, tracker: tracker, console: tally.console, tally: tally,
		fanout: newSignalFanout(ctx.Done()), pacer: newPacer(e.Interval), stop: stop,
	}

	finished := make(chan struct{})
	var watching sync.WaitGroup
	watching.Go(func() { r.handleSignals(signals, finished) })
	if err := r.workThroughList(ctx); err != nil {
		stop(err)
	}
	r.workThroughHeld(ctx)
	err := context.Cause(ctx)
	close(finished)
	watching.Wait()
	return tally.final(e.Source.length()), err
}

// handleSignals acts on signals until finished is closed. The first Ctrl-C only keeps new items
// from starting; every other signal goes to the running ones.
func (r *eachRun) handleSignals(signals <-chan os.Signal, finished <-chan struct{}) {
	var announcing sync.WaitGroup // aside, as the console may be stuck on its reader
	defer announcing.Wait()
	stopped := false
	for {
		var sig os.Signal
		select {
		case sig = <-signals:
		case <-finished:
			return
		}
		firstCtrlC := sig == os.Interrupt && !stopped
		if process.Stops(sig) {
			stopped = true
			r.stop(&process.StoppedError{Signal: sig.(syscall.Signal)})
		}
		if firstCtrlC {
			announcing.Go(func() { r.console.Notef("letting running items finish; press Ctrl-C again to interrupt them") })
		} else {
			r.fanout.forward(sig)
		}
	}
}

// workThroughList tries each item. An error is the list's, and comes after the items before it.
func (r *eachRun) workThroughList(ctx context.Context) error {
	var listErr error
	r.workOn(ctx, func(yield func(task) bool) {
		for it, err := range r.Source.items(ctx, r.console.Notef) {
			listErr = err
			if err != nil || ctx.Err() != nil {
				return
			}
			if it.standing.state == idemstore.Completed {
				r.finish(task{item: it}.refused(it.standing, it.standing.refusal(r.Resume)))
				continue
			}
			if !yield(task{item: it}) {
				return
			}
			if oldest, ok := r.takeSurplusHeld(); ok && !yield(oldest) {
				return
			}
		}
	})
	return listErr
}

// workThroughHeld looks once more at the items that others held or, with Wait, until they are let go.
func (r *eachRun) workThroughHeld(ctx context.Context) {
	r.workOn(ctx, slices.Values(r.takeHeld()))
	if r.Wait {
		r.awaitHeld(ctx)
	}
	for _, t := range r.takeHeld() {
		r.finish(t)
	}
}

func (r *eachRun) awaitHeld(ctx context.Context) {
	for _, t := range r.takeHeld() {
		if err := refuseIfInside(r.tracker, r.Keys.Key(t.Text)); err != nil {
			t.cause = err
			r.finish(t)
		} else {
			r.hold(t)
		}
	}
	if len(r.held) > 0 && !r.Quiet && ctx.Err() == nil {
		r.console.Notef("waiting for the items that others hold: %d", len(r.held))
	}
	for len(r.held) > 0 && sleep(ctx, pollInterval) == nil {
		r.workOn(ctx, slices.Values(r.takeHeld()))
	}
}

// workOn hands the tasks to workers in order, and returns when each is finished or set aside.
func (r *eachRun) workOn(ctx context.Context, tasks iter.Seq[task]) {
	inParallel(r.Workers, tasks, func(t task) {
		t = r.work(ctx, t)
		if t.outcome == outcomeInProgress {
			r.hold(t)
		} else {
			r.finish(t)
		}
	})
}

func (r *eachRun) hold(t task) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.held = append(r.held, t)
}

func (r *eachRun) takeHeld() []task {
	r.mu.Lock()
	defer r.mu.Unlock()
	held := r.held
	r.held = nil
	return held
}

func (r *eachRun) takeSurplusHeld() (oldest task, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.held) <= maxHeld {
		return task{}, false
	}
	oldest = r.held[0]
	r.held = r.held[1:]
	return oldest, true
}

// finish takes note of a task's last outcome.
func (r *eachRun) finish(t task) {
	if t.outcome == outcomeNotReached {
		return
	}
	if t.wentWrong() {
		r.countTowardsHalt()
	}
	if err := r.Log.add(t, r.Keys); err != nil {
		r.stop(err)
	}
	r.tally.add(t)
}

func (r *eachRun) countTowardsHalt() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.wentWrong++
	if r.wentWrong == r.Halt {
		r.stop(ErrHalted)
	}
}
