package job

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/console"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/process"
)

// ErrInsideOwnRun refuses a wait that could never end.
var ErrInsideOwnRun = errors.New("this process is part of the run that it would wait for")

// Once is a job of one command.
type Once struct {
	Identity  Identity
	Args      []string
	Inputs    Inputs
	Retention Retention
	Failures  FailureRules
	Timeout   time.Duration // for one try; zero is none

	Resume, Force bool

	// NoOverlap refuses to start while another period of the same key is running.
	NoOverlap bool

	// Wait outwaits both a live run and the survivors of a killed one. OnWait is called before each
	// wait, with the key that is waited for.
	Wait   bool
	OnWait func(key string)

	// OnRetry is called before the delay that comes before each retry.
	Retries Retries
	OnRetry func(failure process.Result, delay time.Duration)
}

// A Report says what became of a [Once].
type Report struct {
	// Record is what the store had for the key, if that is why the command did not run.
	Record idemstore.Record

	// Result is how the command ended, or nil if it never started. The caller must flush it.
	Result *process.Result

	// Interrupted says that the command ran, failed, and has left its key interrupted.
	Interrupted bool

	// RecordingErr says why the end of the claim could not be written, which leaves the key interrupted.
	RecordingErr error
}

// Run runs the command if its key can be claimed, and records how it ended. An error says why it
// did not start: [idemstore.ErrCompleted] if it had run before.
func (o Once) Run(ctx context.Context, store *idemstore.Store, tracker process.Tracker, signals <-chan os.Signal) (Report, error) {
	for tries := 1; ; tries++ {
		report, err := o.try(ctx, store, tracker, signals)
		if err != nil || report.RecordingErr != nil || tries > o.Retries.Count || !o.Failures.didNothing(*report.Result) {
			return report, err
		}
		if err := o.awaitRetry(ctx, signals, *report.Result, o.Retries.delayAfter(tries)); err != nil {
			return Report{}, err
		}
		o.Force = false // What another process records meanwhile is not ours to wipe.
	}
}

// awaitRetry passes on the rest of a failed try's output, and returns when the next may start.
func (o Once) awaitRetry(ctx context.Context, signals <-chan os.Signal, failure process.Result, delay time.Duration) error {
	written := make(chan struct{})
	go func() { // aside, as the reader may never take it
		defer close(written)
		_ = failure.Flush() // If the output can't be written, the last try tells of that.
		o.OnRetry(failure, delay)
	}()
	_, err := process.UntilStopped(ctx, signals, func(ctx context.Context) (struct{}, error) {
		select {
		case <-written:
		case <-ctx.Done():
		}
		return struct{}{}, sleep(ctx, delay)
	})
	return err
}

// Preview returns nil if Run would start the command now, and else what would keep it from that. It
// changes nothing. A nil store is one that has yet to be created.
func (o Once) Preview(ctx context.Context, store *idemstore.Store, tracker process.Tracker) error {
	if store == nil {
		return nil
	}
	found, err := lookUp(ctx, store, o.Identity)
	if err != nil {
		return err
	}
	refusal := o.refusal(found)
	if refusal != nil && !errors.Is(refusal, idemstore.ErrInterrupted) {
		return refusal
	}
	if err := cmp.Or(tracker.Peek(o.Identity.Key), refusal); err != nil || !o.NoOverlap {
		return err
	}
	return o.checkOverlap(ctx, store, tracker)
}

// refusal returns the error with which the store would refuse the claim, if any.
func (o Once) refusal(found standing) error {
	switch {
	case !o.Force:
		return found.refusal(o.Resume)
	case found.state == idemstore.InProgress:
		return idemstore.ErrInProgress
	}
	return nil
}

// try is Run without retries.
func (o Once) try(ctx context.Context, store *idemstore.Store, tracker process.Tracker, signals <-chan os.Signal) (Report, error) {
	begun, err := process.UntilStopped(ctx, signals, func(ctx context.Context) (beginning, error) {
		if o.NoOverlap {
			return o.beginAlone(ctx, store, tracker)
		}
		return o.begin(ctx, store, tracker)
	})
	if err != nil {
		return Report{Record: begun.record, RecordingErr: o.giveBack(begun.claim, tracker)}, err
	}

	stdin, finishStdin, err := o.Inputs.startStdin()
	if err != nil {
		return Report{RecordingErr: o.giveBack(begun.claim, tracker)}, err
	}
	output := newRecorder(store.MaxResultSize())
	result, err := tracker.Run(o.Identity.Key, process.Spec{
		Args:    o.Args,
		Env:     environment(o.Identity.Key, o.Retention.Period.Name),
		Stdin:   stdin,
		Stdout:  process.Output{Live: console.Stdout, Copy: output.copier(StdoutFD)},
		Stderr:  process.Output{Live: console.Stderr, Copy: output.copier(StderrFD)},
		Signals: signals,
		Timeout: o.Timeout,
		InDoubt: o.Failures.InDoubt,
	})
	stdinErr := finishStdin()
	if err != nil {
		return Report{RecordingErr: o.giveBack(begun.claim, tracker)}, err
	}

	if stdinErr != nil { // The command may have taken a part of its input for the whole.
		return Report{Result: &result, Interrupted: true, RecordingErr: errors.Join(stdinErr, begun.claim.Abandon())}, nil
	}
	if result.Status != 0 {
		interrupted, err := endFailed(begun.claim, o.Failures.InDoubt(result))
		return Report{Result: &result, Interrupted: interrupted, RecordingErr: err}, nil
	}
	if process.StdinHasWriter() {
		output.noteStdinLeftOpen()
	}
	err = o.Retention.complete(begun.claim, output.data)
	if errors.Is(err, idemstore.ErrResultDropped) {
		err = nil // A replay tells of that.
	}
	return Report{Result: &result, RecordingErr: err}, nil
}

// A beginning is the store's answer to a request for the key: a claim, or the record in its way.
type beginning struct {
	claim  *idemstore.Claim
	record idemstore.Record
}

// begin claims the key, once no process of an earlier run is left. It can return a claim beside an error.
func (o Once) begin(ctx context.Context, store *idemstore.Store, tracker process.Tracker) (beginning, error) {
	if o.Force {
		if err := o.checkBeforeForcing(tracker); err != nil {
			return beginning{}, err
		}
	}
	for {
		begun, refusal := o.claim(ctx, store, tracker)
		if refusal != nil && !errors.Is(refusal, idemstore.ErrInterrupted) {
			return begun, refusal
		}
		survivors := tracker.Check(o.Identity.Key)
		if !o.Wait || !isAliveError(survivors) {
			return begun, cmp.Or(survivors, refusal)
		}
		if err := o.awaitSurvivors(ctx, tracker); err != nil {
			return begun, err
		}
		if begun.claim != nil {
			return begun, nil
		}
		// Another process may have resumed the key meanwhile, so ask again.
	}
}

// checkBeforeForcing sees that the command could start, since forcing wipes the record.
func (o Once) checkBeforeForcing(tracker process.Tracker) error {
	if _, err := process.Find(o.Args[0]); err != nil {
		return err
	}
	if o.Wait {
		return refuseIfInside(tracker, o.Identity.Key)
	}
	return tracker.Check(o.Identity.Key)
}

func (o Once) claim(ctx context.Context, store *idemstore.Store, tracker process.Tracker) (beginning, error) {
	opts := o.options()
	claim, record, err := store.Begin(ctx, o.Identity.Key, opts...)
	if !o.Wait || !errors.Is(err, idemstore.ErrInProgress) {
		return beginning{claim, record}, err
	}
	if err := refuseIfInside(tracker, o.Identity.Key); err != nil {
		return beginning{}, err
	}
	o.OnWait(o.Identity.Key)
	claim, record, err = store.Begin(ctx, o.Identity.Key, append(opts, idemstore.WithWait())...)
	return beginning{claim, record}, err
}

func (o Once) options() []idemstore.Option {
	opts := []idemstore.Option{idemstore.WithFingerprint(o.Identity.Fingerprint), o.Retention.claimOption()}
	if o.looksLikeAnItem() {
		opts = append(opts, idemstore.WithNote([]byte(runNote)))
	}
	if o.Resume {
		opts = append(opts, idemstore.WithResume())
	}
	if o.Force {
		opts = append(opts, idemstore.WithForce())
	}
	return opts
}

// looksLikeAnItem reports whether the key could be that of an item of the job that it starts with.
func (o Once) looksLikeAnItem() bool {
	name, _, _ := strings.Cut(o.Identity.Key, "/")
	_, ok := ItemKeys{Job: name + "/"}.Item(idemstore.Record{Key: o.Identity.Key})
	return ok
}

// awaitSurvivors waits until no process of an earlier run is left.
func (o Once) awaitSurvivors(ctx context.Context, tracker process.Tracker) error {
	if err := refuseIfInside(tracker, o.Identity.Key); err != nil {
		return err
	}
	o.OnWait(o.Identity.Key)
	for {
		if err := sleep(ctx, pollInterval); err != nil {
			return err
		}
		if err := tracker.Check(o.Identity.Key); !isAliveError(err) {
			return err
		}
	}
}

// giveBack ends the claim, if there is one, of a command that was not started.
func (o Once) giveBack(claim *idemstore.Claim, tracker process.Tracker) error {
	if claim == nil {
		return nil
	}
	// If an earlier run goes on, forcing has wiped the record of it.
	inDoubt := o.Force && tracker.Check(o.Identity.Key) != nil
	_, err := endFailed(claim, inDoubt)
	return err
}

func refuseIfInside(tracker process.Tracker, key string) error {
	inside, err := tracker.IsInside(key)
	if inside {
		return ErrInsideOwnRun
	}
	return err
}

func isAliveError(err error) bool {
	_, ok := errors.AsType[*process.AliveError](err)
	return ok
}
