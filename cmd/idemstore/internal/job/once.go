package job

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/console"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/process"
)

// survivorPoll is how often a wait looks for processes that outlived their claim.
const survivorPoll = 100 * time.Millisecond

// ErrInsideOwnRun refuses a wait that could never end.
var ErrInsideOwnRun = errors.New("this process is part of the run that it would wait for")

// Once is a job of one command.
type Once struct {
	Identity Identity
	Args     []string
	Stdin    *os.File
	TTL      time.Duration // zero leaves it to the store
	Failures FailureRules

	Resume, Force bool

	// Wait outwaits both a live run and the survivors of a killed one. OnWait is called before each wait.
	Wait   bool
	OnWait func()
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
	begun, err := process.UntilStopped(ctx, signals, func(ctx context.Context) (beginning, error) {
		return o.begin(ctx, store, tracker)
	})
	if err != nil {
		return Report{Record: begun.record, RecordingErr: o.giveBack(begun.claim, tracker)}, err
	}

	output := newRecorder(store.MaxResultSize())
	result, err := tracker.Run(o.Identity.Key, process.Spec{
		Args:    o.Args,
		Stdin:   o.Stdin,
		Stdout:  process.Output{Live: console.Stdout, Copy: output.copier(StdoutFD)},
		Stderr:  process.Output{Live: console.Stderr, Copy: output.copier(StderrFD)},
		Signals: signals,
		InDoubt: o.Failures.InDoubt,
	})
	if err != nil {
		return Report{RecordingErr: o.giveBack(begun.claim, tracker)}, err
	}

	if result.Status != 0 {
		interrupted, err := endFailed(begun.claim, o.Failures.InDoubt(result))
		return Report{Result: &result, Interrupted: interrupted, RecordingErr: err}, nil
	}
	if process.StdinHasWriter() {
		output.noteStdinLeftOpen()
	}
	err = begun.claim.Complete(output.data)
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
	o.OnWait()
	claim, record, err = store.Begin(ctx, o.Identity.Key, append(opts, idemstore.WithWait())...)
	return beginning{claim, record}, err
}

func (o Once) options() []idemstore.Option {
	opts := []idemstore.Option{idemstore.WithFingerprint(o.Identity.Fingerprint)}
	if o.TTL != 0 {
		opts = append(opts, idemstore.WithTTL(o.TTL))
	}
	if o.Resume {
		opts = append(opts, idemstore.WithResume())
	}
	if o.Force {
		opts = append(opts, idemstore.WithForce())
	}
	return opts
}

// awaitSurvivors waits until no process of an earlier run is left.
func (o Once) awaitSurvivors(ctx context.Context, tracker process.Tracker) error {
	if err := refuseIfInside(tracker, o.Identity.Key); err != nil {
		return err
	}
	o.OnWait()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(survivorPoll):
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
