package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/quote"
)

type repaired struct {
	Path     string   `json:"path"`
	Records  int      `json:"records"`
	Entries  int      `json:"entries"`
	Doubtful int      `json:"doubtful"`
	Losses   []string `json:"losses"`
}

func (r repaired) text(w io.Writer) {
	fmt.Fprintf(w, "Copied %s and %s to %s.\n", quantity(r.Records, "record"), quantity(r.Entries, "data entry"), quote.Text(r.Path))
	if r.Doubtful > 0 {
		fmt.Fprintf(w, "Could not read %s. Their keys answer as interrupted in the new store.\n", quantity(r.Doubtful, "record"))
	}
	if len(r.Losses) > 0 {
		fmt.Fprintf(w, "What was lost:\n- %s\n", quote.Text(strings.Join(r.Losses, "\n- ")))
	}
	if r.Doubtful == 0 && len(r.Losses) == 0 {
		fmt.Fprintln(w, "Nothing was lost.")
	}
	fmt.Fprintln(w, "The old store is unchanged. To switch, stop all that uses it and move the new file into its place.")
}

func newRepairCommand(db *database) *cobra.Command {
	return answering(&cobra.Command{
		Use:     "repair NEWFILE",
		Short:   "Salvage a damaged store into a new file",
		Long:    "Copy all that can be read from a damaged store into a new file, and say what\nwas lost. The damaged file is never changed.",
		Example: "  idemstore repair --db jobs.db jobs-repaired.db",
		Args:    newFileArgument,
	}, func(cmd *cobra.Command, args []string) (answer, error) {
		if err := db.mustExist(); err != nil {
			return nil, err
		}
		return withCleanStop(cmd.Context(), func(ctx context.Context) (answer, error) {
			r, err := idemstore.Repair(ctx, db.path(), args[0])
			if errors.Is(err, idemstore.ErrCorrupt) {
				return nil, exitf(exitFailure, "%v\nNothing could be salvaged. If this is the right file, restore a backup.", err)
			}
			return repaired{args[0], r.Records, r.Entries, r.Doubtful, append([]string{}, r.Losses...)}, err
		})
	})
}
