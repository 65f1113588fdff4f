package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/quote"
)

type resolved struct {
	Key      string          `json:"key"`
	Argument string          `json:"key_arg"`
	State    idemstore.State `json:"state"`
}

func (r resolved) text(w io.Writer) { fmt.Fprintf(w, "Marked %s as done.\n", quote.Key(r.Key)) }

func newResolveCommand(db *database) *cobra.Command {
	return answering(&cobra.Command{
		Use:               "resolve KEY",
		Short:             "Mark interrupted work as done",
		Long:              "Mark interrupted work as done, once you have seen that it is. It gets an empty result.",
		Example:           "  idemstore resolve report/2026-11-01",
		Args:              arguments(1, 1),
		ValidArgsFunction: completeKeys(db, idemstore.Interrupted),
	}, func(cmd *cobra.Command, args []string) (answer, error) {
		return db.onKey(readWrite, args[0], func(store *idemstore.Store, key string) (answer, error) {
			return resolved{key, quote.KeyArgument(key), idemstore.Completed}, store.Resolve(cmd.Context(), key, nil)
		})
	})
}
