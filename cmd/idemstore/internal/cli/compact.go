package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/idemstore/idemstore"
)

type compacted struct {
	Before int64 `json:"size_before"`
	After  int64 `json:"size_after"`
}

func (c compacted) text(w io.Writer) {
	fmt.Fprintf(w, "Compacted from %s to %s.\n", formatSize(c.Before), formatSize(c.After))
}

func newCompactCommand(db *database) *cobra.Command {
	return answering(&cobra.Command{
		Use:     "compact",
		Short:   "Give unused space back to the file system",
		Long:    "Give unused space back to the file system. It is safe to kill, and safe while\nother processes share the store. It needs room for a second copy of the records.",
		Example: "  idemstore compact",
	}, func(cmd *cobra.Command, _ []string) (answer, error) {
		return db.ask(readWrite, func(store *idemstore.Store) (answer, error) {
			before, err := fileSize(db.path())
			if err != nil {
				return nil, err
			}
			return withCleanStop(cmd.Context(), func(ctx context.Context) (answer, error) {
				if err := store.Compact(ctx); err != nil {
					return nil, err
				}
				after, err := fileSize(db.path())
				return compacted{before, after}, err
			})
		})
	})
}
