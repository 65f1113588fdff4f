package cli

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/idemstore/idemstore"
)

type swept struct {
	Removed int `json:"removed"`
}

func (s swept) text(w io.Writer) {
	fmt.Fprintf(w, "Removed %s.\n", quantity(s.Removed, "expired record"))
}

func newSweepCommand(db *database) *cobra.Command {
	return answering(&cobra.Command{
		Use:     "sweep",
		Short:   "Remove expired records",
		Long:    "Remove expired records. Their space is used again; 'compact' gives it back.",
		Example: "  idemstore sweep && idemstore compact",
	}, func(cmd *cobra.Command, _ []string) (answer, error) {
		return db.ask(readWrite, func(store *idemstore.Store) (answer, error) {
			tracker, err := db.tracker()
			if err != nil {
				return nil, err
			}
			removed, err := store.Sweep(cmd.Context())
			return swept{removed}, errors.Join(err, tracker.Sweep())
		})
	})
}
