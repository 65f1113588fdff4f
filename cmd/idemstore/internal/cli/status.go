package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/idemstore/idemstore"
)

type interruptedKeys listing

func (keys interruptedKeys) text(w io.Writer) {
	if len(keys) == 0 {
		fmt.Fprintln(w, "No key is interrupted.")
		return
	}
	listing(keys).text(w)
}

func newStatusCommand(db *database) *cobra.Command {
	return answering(&cobra.Command{
		Use:   "status",
		Short: "List interrupted keys, and exit 70 if there are any",
		Long: `List the interrupted keys, for monitoring. The exit status is 70 if there are
any, 0 if there are none, and 125 if the store is missing or can't be read.`,
		Example: `  idemstore status || page-the-operator
  idemstore status --json | jq -r '.[].key_arg'`,
	}, func(cmd *cobra.Command, _ []string) (answer, error) {
		found, err := withStore(db, readOnly, func(store *idemstore.Store) (listing, error) {
			return listRecords(cmd.Context(), store, idemstore.Filter{State: idemstore.Interrupted})
		})
		switch {
		case err != nil && len(found) == 0:
			return nil, err
		case err == nil && len(found) > 0:
			err = exitf(exitInterrupted, "%s interrupted. %s", quantity(len(found), "key"), db.settlingAdvice("KEY"))
		}
		return interruptedKeys(found), err
	})
}
