package cli

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/quote"
)

// onKey is ask for a command that takes a key, and explains the store's refusals.
func (db *database) onKey(mode access, arg string, fn func(*idemstore.Store, string) (answer, error)) (answer, error) {
	key, err := quote.ParseKey(arg)
	if err != nil {
		return nil, err
	}
	a, err := db.ask(mode, func(store *idemstore.Store) (answer, error) { return fn(store, key) })
	switch {
	case errors.Is(err, idemstore.ErrNotFound):
		err = exitf(exitNo, "there is no key %s. It may have expired, or be the start of longer keys:\n  %s --prefix %[1]s", quote.Key(key), db.commandLine("list"))
	case errors.Is(err, idemstore.ErrInProgress):
		err = exitf(exitInProgress, "%s is in progress; try again when it has ended", quote.Key(key))
	case errors.Is(err, idemstore.ErrCompleted):
		err = exitf(exitNo, "%s is already completed; nothing was changed", quote.Key(key))
	}
	return a, err
}

// completeKeys offers the store's keys in a state, or in any state if that is zero.
func completeKeys(db *database, state idemstore.State) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		const patience = 2 * time.Second
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), patience)
		defer cancel()
		// A completion has nowhere to report an error.
		keys, _ := withStore(db, readOnly, func(store *idemstore.Store) ([]string, error) {
			return keysStartingWith(ctx, store, state, typed)
		})
		return keys, cobra.ShellCompDirectiveNoFileComp
	}
}

func keysStartingWith(ctx context.Context, store *idemstore.Store, state idemstore.State, typed string) ([]string, error) {
	const maxKeys = 1000
	var keys []string
	for record, err := range store.List(ctx, idemstore.Filter{State: state}) {
		if err != nil || len(keys) == maxKeys {
			return keys, err
		}
		// Completion scripts expand what they are offered, so it must mean nothing to a shell.
		arg := quote.KeyArgument(record.Key)
		if strings.HasPrefix(arg, typed) && quote.ShellWord(arg) == arg {
			keys = append(keys, arg)
		}
	}
	return keys, nil
}
