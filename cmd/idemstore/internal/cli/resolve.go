package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/job"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/quote"
)

type resolved struct {
	Key      string          `json:"key"`
	Argument string          `json:"key_arg"`
	Item     string          `json:"item,omitempty"`
	State    idemstore.State `json:"state"`
	DryRun   bool            `json:"dry_run,omitempty"`
}

func (r resolved) text(w io.Writer) {
	verb := "Marked"
	if r.DryRun {
		verb = "Would mark"
	}
	fmt.Fprintf(w, "%s %s as done.\n", verb, target{key: r.Key, item: r.Item})
}

type resolvedList []resolved

func (l resolvedList) text(w io.Writer) {
	for _, r := range l {
		r.text(w)
	}
	if len(l) == 0 {
		fmt.Fprintln(w, "Nothing to mark as done.")
	}
}

// A resolveCommand is one use of `idemstore resolve`.
type resolveCommand struct{ selection }

func newResolveCommand(db *database) *cobra.Command {
	r := &resolveCommand{selection{db: db}}
	cmd := answering(&cobra.Command{
		Use:   "resolve {KEY... | --job NAME {ITEM... | --all}}",
		Short: "Mark interrupted work as done",
		Long:  "Mark interrupted work as done, once you have seen that it is. It gets an empty result.",
		Example: `  idemstore resolve report/2026-11-01
  idemstore resolve --job payouts INV-7 INV-9`,
		Args: func(cmd *cobra.Command, args []string) error {
			if err := r.check(cmd, args); err != nil {
				return usageError(cmd, err)
			}
			return nil
		},
		ValidArgsFunction: completeKeys(db, idemstore.Interrupted),
	}, func(cmd *cobra.Command, args []string) (answer, error) {
		return withStore(db, r.access(), func(store *idemstore.Store) (answer, error) {
			return r.run(cmd.Context(), store, args)
		})
	})
	r.addTo(cmd)
	return cmd
}

func (r *resolveCommand) run(ctx context.Context, store *idemstore.Store, args []string) (answer, error) {
	var targets []target
	var err error
	if r.all {
		targets, err = r.wholeJob(ctx, store, idemstore.Interrupted)
	} else {
		targets, err = r.named(ctx, store, args)
	}
	if err != nil {
		return nil, err
	}

	done := resolvedList{}
	var refusals []error
	for _, t := range targets {
		err := r.resolve(ctx, store, t)
		switch {
		case err == nil:
			done = append(done, resolved{Key: t.key, Argument: quote.KeyArgument(t.key), Item: t.item, State: idemstore.Completed, DryRun: r.dryRun})
		case r.all && errors.Is(err, idemstore.ErrCompleted): // by somebody else, meanwhile
		default:
			refusals = append(refusals, r.explain(ctx, store, t, err))
		}
	}
	switch {
	case len(args) != 1:
		return done, joinRefusals(refusals)
	case len(refusals) > 0:
		return nil, refusals[0]
	}
	return done[0], nil
}

func (r *resolveCommand) resolve(ctx context.Context, store *idemstore.Store, t target) error {
	record, err := store.Get(ctx, t.key)
	if err != nil {
		return err
	}
	if err := r.checkOwner(record); err != nil {
		return err
	}
	switch {
	case !r.dryRun:
		return store.Resolve(ctx, t.key, job.ResolvedResult(record))
	case record.State == idemstore.InProgress:
		return idemstore.ErrInProgress
	case record.State == idemstore.Completed:
		return idemstore.ErrCompleted
	}
	return nil
}
