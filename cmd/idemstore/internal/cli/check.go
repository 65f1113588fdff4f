package cli

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/idemstore/idemstore"
)

type checked struct {
	OK      bool   `json:"ok"`
	Problem string `json:"problem,omitempty"`
}

func (c checked) text(w io.Writer) {
	if c.OK {
		fmt.Fprintln(w, "No damage found.")
	}
}

func newCheckCommand(db *database) *cobra.Command {
	return answering(&cobra.Command{
		Use:     "check",
		Short:   "Read the whole store and report damage",
		Long:    "Read the whole store and report damage. The exit status is 1 if there is any.",
		Example: "  idemstore check --db backup.db",
	}, func(cmd *cobra.Command, _ []string) (answer, error) {
		a, err := db.ask(readOnly, func(store *idemstore.Store) (answer, error) {
			return checked{OK: true}, store.Check(cmd.Context())
		})
		if errors.Is(err, idemstore.ErrCorrupt) {
			return checked{Problem: err.Error()}, exitf(exitNo, "%v%s", err, advice(db, err))
		}
		return a, err
	})
}
