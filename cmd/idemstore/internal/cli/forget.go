package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/spf13/cobra"

	"github.com/idemstore/idemstore"
)

// forgetters is how many keys are forgotten at once. Calls that overlap share a commit.
const forgetters = 256

type forgotten struct {
	Forgotten  int `json:"forgotten"`
	InProgress int `json:"in_progress"`
}

func (f forgotten) text(w io.Writer) { fmt.Fprintf(w, "Forgot %s.\n", quantity(f.Forgotten, "key")) }

func newForgetCommand(db *database) *cobra.Command {
	var prefix keyFlag
	cmd := answering(&cobra.Command{
		Use:   "forget {KEY | --prefix PREFIX}",
		Short: "Forget a key or a prefix, so that the work can run again",
		Long:  "Forget a key, or all keys with a prefix, so that the work can run again.\nKeys that are in progress are left alone.",
		Example: `  idemstore forget report/2026-11-01
  idemstore forget --prefix thumbnails/`,
		Args: func(cmd *cobra.Command, args []string) error {
			if prefix.String() != "" {
				return arguments(0, 0)(cmd, args)
			}
			return arguments(1, 1)(cmd, args)
		},
		ValidArgsFunction: completeKeys(db, 0),
	}, func(cmd *cobra.Command, args []string) (answer, error) {
		if len(args) == 1 {
			return db.onKey(readWrite, args[0], func(store *idemstore.Store, key string) (answer, error) {
				return forgotten{Forgotten: 1}, store.Forget(cmd.Context(), key)
			})
		}
		count, err := withStore(db, readWrite, func(store *idemstore.Store) (forgotten, error) {
			return forgetPrefix(cmd.Context(), store, prefix.String())
		})
		if err != nil {
			return nil, err
		}
		if count.InProgress > 0 {
			return count, exitf(exitInProgress, "left %s in progress; try again when the work has ended", quantity(count.InProgress, "key"))
		}
		return count, nil
	})
	cmd.Flags().Var(&prefix, "prefix", "forget every key that starts with `PREFIX`")
	return cmd
}

func forgetPrefix(ctx context.Context, store *idemstore.Store, prefix string) (forgotten, error) {
	var (
		mu      sync.Mutex // guards count and failure
		count   forgotten
		failure error
	)
	countOutcome := func(err error) {
		mu.Lock()
		defer mu.Unlock()
		switch {
		case err == nil:
			count.Forgotten++
		case errors.Is(err, idemstore.ErrInProgress):
			count.InProgress++
		case failure == nil && !errors.Is(err, idemstore.ErrNotFound):
			failure = err
		}
	}

	keys := make(chan string)
	var workers sync.WaitGroup
	for range forgetters {
		workers.Go(func() {
			for key := range keys {
				countOutcome(store.Forget(ctx, key))
			}
		})
	}
	for record, err := range store.List(ctx, idemstore.Filter{Prefix: prefix}) {
		if err != nil {
			countOutcome(err)
		} else {
			keys <- record.Key
		}
	}
	close(keys)
	workers.Wait()
	if failure != nil {
		return count, fmt.Errorf("forgot %s, but not all: %w", quantity(count.Forgotten, "key"), failure)
	}
	return count, nil
}
