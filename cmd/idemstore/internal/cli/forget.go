package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"sync"

	"github.com/spf13/cobra"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/job"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/process"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/quote"
)

type forgotten struct {
	Forgotten  int `json:"forgotten"`
	InProgress int `json:"in_progress"`

	// These are set only by a dry run.
	DryRun    bool     `json:"dry_run,omitempty"`
	Arguments []string `json:"key_args,omitempty"`
	names     []string
}

func (f forgotten) text(w io.Writer) {
	if !f.DryRun {
		fmt.Fprintf(w, "Forgot %s.\n", quantity(f.Forgotten, "key"))
		return
	}
	for _, name := range f.names {
		fmt.Fprintln(w, name)
	}
	fmt.Fprintf(w, "Would forget %s.\n", quantity(f.Forgotten, "key"))
}

// A stateError refuses a key that is not in the state that --state asks for.
type stateError struct{ found, wanted idemstore.State }

func (e *stateError) Error() string { return fmt.Sprintf("%s, not %s", e.found, e.wanted) }

// A forgetCommand is one use of `idemstore forget`.
type forgetCommand struct {
	selection
	prefix keyFlag
	state  stateFlag

	tracker process.Tracker // set only for --state interrupted

	mu     sync.Mutex // guards result
	result forgotten
}

func newForgetCommand(db *database) *cobra.Command {
	f := &forgetCommand{selection: selection{db: db}}
	cmd := answering(&cobra.Command{
		Use:   "forget {KEY... | --prefix PREFIX | --job NAME {ITEM... | --all}}",
		Short: "Forget keys or a job's items, so that the work can run again",
		Long: `Forget keys, or items of a job, so that the work can run again. Keys that are in
progress are left alone.

To free interrupted work, add --state interrupted. Then a key that somebody has
finished since you looked is not forgotten, and so is not run twice. Nor is one
whose command still has processes on this machine.`,
		Example: `  idemstore forget --state interrupted report/2026-11-01
  idemstore forget --state interrupted --job payouts INV-7 INV-9
  idemstore forget --job thumbnails --all --dry-run`,
		Args: func(cmd *cobra.Command, args []string) error {
			if err := f.checkArguments(cmd, args); err != nil {
				return usageError(cmd, err)
			}
			return nil
		},
		ValidArgsFunction: completeKeys(db, 0),
	}, func(cmd *cobra.Command, args []string) (answer, error) {
		f.result.DryRun = f.dryRun
		return withStore(db, f.access(), func(store *idemstore.Store) (answer, error) {
			return f.run(cmd.Context(), store, args)
		})
	})
	cmd.Flags().Var(&f.prefix, "prefix", "forget every key that starts with `PREFIX`")
	cmd.Flags().Var(&f.state, "state", "forget a key only if it is still in this `STATE`: interrupted, completed or aborted")
	f.addTo(cmd)
	suggest(cmd, "state", "interrupted", "completed", "aborted")
	return cmd
}

func (f *forgetCommand) checkArguments(cmd *cobra.Command, args []string) error {
	switch {
	case f.state.State == idemstore.InProgress:
		return errors.New("a key that is in progress can't be forgotten")
	case f.prefix.String() == "":
		return f.check(cmd, args)
	case len(args) > 0 || f.job.isSet() || f.all:
		return fmt.Errorf("usage: %s", cmd.UseLine())
	}
	return f.job.check()
}

func (f *forgetCommand) run(ctx context.Context, store *idemstore.Store, args []string) (answer, error) {
	if f.state.State == idemstore.Interrupted {
		tracker, err := f.db.tracker()
		if err != nil {
			return nil, err
		}
		f.tracker = tracker
	}
	if len(args) > 0 {
		return f.forgetNamed(ctx, store, args)
	}
	forgetMany := f.forgetPrefix
	if f.all {
		forgetMany = f.forgetJob
	}
	if err := forgetMany(ctx, store); err != nil {
		return nil, err
	}
	if f.result.InProgress > 0 {
		return f.result, exitf(exitInProgress, "left %s in progress; try again when the work has ended", quantity(f.result.InProgress, "key"))
	}
	return f.result, nil
}

func (f *forgetCommand) forgetNamed(ctx context.Context, store *idemstore.Store, args []string) (answer, error) {
	targets, err := f.named(ctx, store, args)
	if err != nil {
		return nil, err
	}
	var refusals []error
	for _, t := range targets {
		if err := f.forget(ctx, store, t); err != nil {
			refusals = append(refusals, f.explain(ctx, store, t, err))
		}
	}
	if len(targets) == 1 && len(refusals) == 1 {
		return nil, refusals[0]
	}
	return f.result, joinRefusals(refusals)
}

func (f *forgetCommand) forgetJob(ctx context.Context, store *idemstore.Store) error {
	keys, err := f.job.keys()
	if err != nil {
		return err
	}
	targets, err := f.wholeJob(ctx, store, f.state.State)
	if err != nil {
		return err
	}
	if err := f.forgetTogether(ctx, store, slices.Values(targets)); err != nil || keys.Period != "" {
		return err
	}
	return f.forgetSchemes(ctx, store, keys.SchemeKey())
}

func (f *forgetCommand) forgetPrefix(ctx context.Context, store *idemstore.Store) error {
	var schemeKeys []string
	var listErr error
	err := f.forgetTogether(ctx, store, func(yield func(target) bool) {
		for record, err := range store.List(ctx, idemstore.Filter{Prefix: f.prefix.String(), State: f.state.State}) {
			switch {
			case err != nil:
				listErr = err
			case job.IsSchemeKey(record.Key):
				if job.CoversJobOf(f.prefix.String(), record.Key) {
					schemeKeys = append(schemeKeys, record.Key)
				}
			case !yield(target{key: record.Key}):
				return
			}
		}
	})
	if err == nil && listErr != nil {
		err = f.notAll(listErr)
	}
	if err != nil {
		return err
	}
	return f.forgetSchemes(ctx, store, schemeKeys...)
}

// forgetSchemes lets jobs take other id fields or periods. It comes last, and does nothing if items may
// be left, since those would then be taken for lines.
func (f *forgetCommand) forgetSchemes(ctx context.Context, store *idemstore.Store, keys ...string) error {
	if f.dryRun || f.state.State != 0 || f.result.InProgress > 0 {
		return nil
	}
	for _, key := range keys {
		if err := store.Forget(ctx, key); err != nil && !errors.Is(err, idemstore.ErrNotFound) {
			return f.notAll(err)
		}
	}
	return nil
}

// forgetTogether forgets targets that were listed, and passes over those that have changed since.
func (f *forgetCommand) forgetTogether(ctx context.Context, store *idemstore.Store, targets iter.Seq[target]) error {
	var once sync.Once
	var failure error
	job.WriteTogether(targets, func(t target) {
		err := f.forget(ctx, store, t)
		_, inOtherState := errors.AsType[*stateError](err)
		if err != nil && !inOtherState && !errors.Is(err, idemstore.ErrNotFound) && !errors.Is(err, idemstore.ErrInProgress) {
			once.Do(func() { failure = err })
		}
	})
	slices.Sort(f.result.names)
	slices.Sort(f.result.Arguments)
	if failure != nil {
		return f.notAll(failure)
	}
	return nil
}

func (f *forgetCommand) notAll(failure error) error {
	if f.dryRun {
		return failure
	}
	return fmt.Errorf("forgot %s, but not all: %w", quantity(f.result.Forgotten, "key"), failure)
}

// forget forgets one target and counts it, or returns why not.
func (f *forgetCommand) forget(ctx context.Context, store *idemstore.Store, t target) error {
	var err error
	if f.dryRun {
		err = f.preview(ctx, store, t)
	} else {
		err = job.ForgetIf(ctx, store, t.key, f.checkRecord)
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case err == nil:
		f.result.Forgotten++
	case errors.Is(err, idemstore.ErrInProgress):
		f.result.InProgress++
	}
	if err == nil && f.dryRun {
		f.result.names = append(f.result.names, t.String())
		f.result.Arguments = append(f.result.Arguments, quote.KeyArgument(t.key))
	}
	return err
}

func (f *forgetCommand) preview(ctx context.Context, store *idemstore.Store, t target) error {
	record, err := store.Get(ctx, t.key)
	if err != nil {
		return err
	}
	return f.checkRecord(record)
}

// checkRecord refuses a record that is not to be forgotten.
func (f *forgetCommand) checkRecord(record idemstore.Record) error {
	if err := f.checkOwner(record); err != nil {
		return err
	}
	switch {
	case record.State == idemstore.InProgress:
		return idemstore.ErrInProgress
	case f.state.State != 0 && record.State != f.state.State:
		return &stateError{found: record.State, wanted: f.state.State}
	case f.state.State == idemstore.Interrupted:
		return f.checkSurvivors(record.Key)
	}
	return nil
}

// checkSurvivors refuses a key whose command outlived its idemstore. Work that was not done when
// the user looked may yet be.
func (f *forgetCommand) checkSurvivors(key string) error {
	err := f.tracker.Peek(key)
	if _, alive := errors.AsType[*process.AliveError](err); alive {
		return errors.Join(idemstore.ErrInProgress, err)
	}
	return err
}
