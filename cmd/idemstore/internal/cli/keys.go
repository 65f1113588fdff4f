package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/process"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/quote"
)

// explainRefusal says why the store would not act on a target.
func (db *database) explainRefusal(ctx context.Context, store *idemstore.Store, t target, refusal error) error {
	state, _ := errors.AsType[*stateError](refusal)
	survivors, _ := errors.AsType[*process.AliveError](refusal)
	switch {
	case survivors != nil:
		return exitf(exitInProgress, "%s may yet be done: %v. When they have ended, look again whether it was", t, survivors)
	case errors.Is(refusal, idemstore.ErrNotFound):
		return db.explainMissing(ctx, store, t.key)
	case errors.Is(refusal, idemstore.ErrInProgress):
		return exitf(exitInProgress, "%s is in progress; try again when it has ended", t)
	case errors.Is(refusal, idemstore.ErrCompleted):
		return exitf(exitNo, "%s is already completed; nothing was changed", t)
	case state != nil:
		return exitf(exitNo, "%s is %v; nothing was changed", t, state)
	}
	return refusal
}

// explainMissing suggests no prefix, since that of INV-1 would cover INV-10 too.
func (db *database) explainMissing(ctx context.Context, store *idemstore.Store, key string) error {
	if _, err := store.Get(ctx, key+"/"); err == nil {
		return exitf(exitNo, "there is no key %s. Did you mean %s?", quote.Key(key), quote.Key(key+"/"))
	}
	return exitf(exitNo, "there is no key %s. It may have expired. For the items of a job, see:\n  %s --job NAME", quote.Key(key), db.commandLine("list"))
}

// settlingAdvice says how to settle an interrupted key, given as it is to be typed.
func (db *database) settlingAdvice(key string) string {
	return fmt.Sprintf("Find out whether the work was done. If so, mark it done; if not, free it:\n  %s %s\n  %s --state interrupted %[2]s",
		db.commandLine("resolve"), key, db.commandLine("forget"))
}

// completeKeys offers the store's keys in a state, or in any state if that is zero.
func completeKeys(db *database, state idemstore.State) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		const patience = 2 * time.Second
		takesItems := cmd.Flags().Changed("job")
		takesOneKey := cmd.Name() == "show"
		if takesItems || takesOneKey && len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		// A completion has nowhere to report an error.
		keys, _ := withStore(db, readOnly, func(store *idemstore.Store) ([]string, error) {
			ctx, cancel := context.WithTimeout(cmd.Context(), patience)
			defer cancel()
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
