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
	"github.com/idemstore/idemstore/cmd/idemstore/internal/transfer"
)

type copied struct {
	Copied         int      `json:"copied"`
	Same           int      `json:"same"`
	Different      []string `json:"different"`
	Unreadable     int      `json:"unreadable"`
	DataLeftBehind bool     `json:"data_left_behind"`
}

func (c copied) text(w io.Writer) {
	fmt.Fprintf(w, "Copied %s.\n", quantity(c.Copied, "record"))
	if c.Same > 0 {
		fmt.Fprintf(w, "The target had %s already.\n", quantity(c.Same, "record"))
	}
	for _, key := range c.Different {
		fmt.Fprintf(w, "Differs in the target, which keeps its own: %s\n", key)
	}
	if c.DataLeftBehind {
		fmt.Fprintln(w, "The source also has data that transactions (Tx) wrote. It was left behind.")
	}
}

// shortfall returns an error unless the target now answers every key as the source does.
func (c copied) shortfall() error {
	switch {
	case c.Unreadable > 0:
		return exitf(exitNo, "left out %s that could not be read; the work of those keys can run again on the target",
			quantity(c.Unreadable, "damaged record"))
	case len(c.Different) > 0:
		return exitf(exitNo, "the stores differ in %s", quantity(len(c.Different), "key"))
	}
	return nil
}

func newCopyCommand(db *database) *cobra.Command {
	return answering(&cobra.Command{
		Use:   "copy TO",
		Short: "Copy the store's records to a file or to PostgreSQL",
		Long: `Copy the store's records to TO, a file or a postgres:// URL, which is created if
it is missing. Records keep their state, result, steps, fingerprint, note and
the time they have left. Stop all that uses the store first.

A record that TO has already is never replaced, so it is safe to run this again.
The exit status is 1 if any of those differ, and 75 if a key is in progress.
Nothing is copied if a job of rows has another --id or --per in the other store.`,
		Example: "  idemstore copy --db jobs.db postgres://cron@db.example.com/jobs",
		Args:    newFileArgument,
	}, func(cmd *cobra.Command, args []string) (answer, error) {
		target := &database{}
		if err := target.flag.Set(args[0]); err != nil {
			return nil, usageError(cmd, fmt.Errorf("TO: %w", err))
		}
		if err := target.checkNotMistyped(); err != nil {
			return nil, err
		}
		result, err := withStore(db, readOnly, func(source *idemstore.Store) (copied, error) {
			return copyStore(cmd.Context(), source, target)
		})
		if live, ok := errors.AsType[*transfer.LiveClaimError](err); ok {
			return nil, exitf(exitInProgress, "%s is in progress, so the copy would miss its outcome; stop all that uses the store, and copy again. "+
				"If its owner died on PostgreSQL, run idemstore sweep and wait out the grace first",
				quote.Key(live.Key))
		}
		if err != nil {
			return nil, err
		}
		return result, result.shortfall()
	})
}

func copyStore(ctx context.Context, source *idemstore.Store, to *database) (copied, error) {
	if err := transfer.RequireIdle(ctx, source); err != nil {
		return copied{}, err
	}
	return withStore(to, createIfMissing, func(target *idemstore.Store) (copied, error) {
		if err := job.RequireSameSchemes(ctx, source, target); err != nil {
			return copied{}, err
		}
		result := copied{Different: []string{}}
		report, err := transfer.Copy(ctx, source, target, func(key string) {
			result.Different = append(result.Different, quote.KeyArgument(key))
		})
		result.Copied = report.Copied
		result.Same = report.Same
		result.Unreadable = report.Unreadable
		result.DataLeftBehind = report.HasData
		return result, err
	})
}
