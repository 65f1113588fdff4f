package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/job"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/quote"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/rows"
)

// jobFlags choose the items of one job of each.
type jobFlags struct {
	name    keyFlag
	periods periodFlags
}

func (f *jobFlags) addTo(cmd *cobra.Command) {
	cmd.Flags().Var(&f.name, "job", "work on the items of the job that each ran with this --key `NAME`")
	f.periods.addTo(cmd, "with --job, only the items of one `PERIOD`", "with --per, the period that holds this local `DATE` (default today)")
}

func (f *jobFlags) isSet() bool { return f.name.String() != "" }

func (f *jobFlags) check() error {
	if !f.isSet() && f.periods != (periodFlags{}) {
		return errors.New("--per and --for need --job")
	}
	return nil
}

func (f *jobFlags) keys() (job.ItemKeys, error) {
	period, err := f.periods.period(time.Now())
	return job.ItemKeys{Job: job.NamedPrefix(f.name.String()), Period: period.Name}, err
}

// A target is a key that forget or resolve acts on.
type target struct {
	key  string
	item string // empty unless it was chosen as an item of a job
}

// String names the target as the user did.
func (t target) String() string {
	if t.item != "" {
		return quote.Item(t.item)
	}
	return quote.Key(t.key)
}

// A selection is the arguments and flags by which forget and resolve choose their targets.
type selection struct {
	db  *database
	job jobFlags
	all bool

	dryRun bool
}

func (s *selection) addTo(cmd *cobra.Command) {
	s.job.addTo(cmd)
	cmd.Flags().BoolVar(&s.all, "all", false, "with --job, "+cmd.Name()+" the whole job")
	cmd.Flags().BoolVar(&s.dryRun, "dry-run", false, "print what would be done, and change nothing")
}

// check refuses a command line that chooses nothing, or that may choose more than was meant.
func (s *selection) check(cmd *cobra.Command, args []string) error {
	switch {
	case s.all && !s.job.isSet():
		return errors.New("--all needs --job")
	case s.all && len(args) > 0:
		return errors.New("give items or --all, not both")
	case !s.all && len(args) == 0 && s.job.isSet():
		return errors.New("name the items, or give --all for the whole job")
	case !s.all && len(args) == 0:
		return fmt.Errorf("usage: %s", cmd.UseLine())
	case slices.Contains(args, ""):
		return errors.New("a key or an item is empty")
	}
	return s.job.check()
}

func (s *selection) access() access {
	if s.dryRun {
		return readOnly
	}
	return readWrite
}

// named returns the targets that args name, each once.
func (s *selection) named(ctx context.Context, store *idemstore.Store, args []string) ([]target, error) {
	parse, err := s.parser(ctx, store)
	if err != nil {
		return nil, err
	}
	var targets []target
	seen := map[string]bool{}
	for _, arg := range args {
		text, err := quote.ParseKey(arg)
		if err != nil {
			return nil, err
		}
		t, err := parse(text)
		if err != nil {
			return nil, err
		}
		if !seen[t.key] {
			seen[t.key] = true
			targets = append(targets, t)
		}
	}
	return targets, nil
}

// parser returns the function that reads one argument: as a key, a line or the id of a row.
func (s *selection) parser(ctx context.Context, store *idemstore.Store) (func(text string) (target, error), error) {
	if !s.job.isSet() {
		return func(key string) (target, error) { return target{key: key}, nil }, nil
	}
	keys, err := s.job.keys()
	if err != nil {
		return nil, err
	}
	idFields, err := keys.IDFields(ctx, store)
	return func(text string) (target, error) {
		if text == "" {
			return target{}, errors.New("an item is empty")
		}
		if idFields != nil {
			id, err := rows.ParseID(text, len(idFields))
			if err != nil {
				return target{}, err
			}
			text = id.String()
		}
		return target{key: keys.Key(text), item: text}, nil
	}, err
}

// wholeJob returns the job's items that are in a state, or in any if that is zero, in order.
func (s *selection) wholeJob(ctx context.Context, store *idemstore.Store, state idemstore.State) ([]target, error) {
	keys, err := s.job.keys()
	if err != nil {
		return nil, err
	}
	var targets []target
	for item, err := range keys.List(ctx, store, state) {
		if err != nil {
			return nil, err
		}
		targets = append(targets, target{key: item.Key, item: item.Text})
	}
	slices.SortFunc(targets, func(a, b target) int { return strings.Compare(a.key, b.key) })
	return targets, nil
}

// checkOwner refuses a record that has an item's key, and is no item.
func (s *selection) checkOwner(record idemstore.Record) error {
	if !s.job.isSet() {
		return nil
	}
	if _, ok := (job.ItemKeys{Job: job.NamedPrefix(s.job.name.String())}).Item(record); !ok {
		return idemstore.ErrNotFound
	}
	return nil
}

// explain says why a target that the user named was left alone.
func (s *selection) explain(ctx context.Context, store *idemstore.Store, t target, refusal error) error {
	if t.item == "" || !errors.Is(refusal, idemstore.ErrNotFound) {
		return s.db.explainRefusal(ctx, store, t, refusal)
	}
	name := quote.Key(s.job.name.String())
	return exitf(exitNo, "the job %s has no item %s. It may have failed or expired, or be of a period that --per and --for must name. See:\n  %s --job %[1]s",
		name, t, s.db.commandLine("list"))
}

// joinRefusals returns one error for the targets that were left alone. Its status is the lowest of
// theirs, unless idemstore itself failed.
func joinRefusals(refusals []error) error {
	err := errors.Join(refusals...)
	if err == nil {
		return nil
	}
	status := exitFailure
	for _, refusal := range refusals {
		if exitStatus(refusal) == exitFailure {
			return &exitError{exitFailure, err.Error()}
		}
		status = min(status, exitStatus(refusal))
	}
	return &exitError{status, err.Error()}
}
