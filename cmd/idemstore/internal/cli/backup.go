package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/quote"
)

type backedUp struct {
	Path     string `json:"path"`
	FileSize int64  `json:"file_size"`
}

func (b backedUp) text(w io.Writer) {
	fmt.Fprintf(w, "Wrote %s to %s.\n", formatSize(b.FileSize), quote.Text(b.Path))
}

func newBackupCommand(db *database) *cobra.Command {
	return answering(&cobra.Command{
		Use:     "backup FILE",
		Short:   "Copy the store to a new file, even while it is in use",
		Example: "  idemstore backup /mnt/backup/jobs-$(date +%F).db",
		Args:    newFileArgument,
	}, func(cmd *cobra.Command, args []string) (answer, error) {
		return db.ask(readOnly, func(store *idemstore.Store) (answer, error) {
			return withCleanStop(cmd.Context(), func(ctx context.Context) (answer, error) {
				if err := store.Backup(ctx, args[0]); err != nil {
					return nil, err
				}
				size, err := fileSize(args[0])
				return backedUp{args[0], size}, err
			})
		})
	})
}

// newFileArgument accepts the name of a file to write a store to.
func newFileArgument(cmd *cobra.Command, args []string) error {
	if slices.Contains(args, "-") {
		return usageError(cmd, errors.New("a store can't be written to stdout, so name a file"))
	}
	return arguments(1, 1)(cmd, args)
}

func fileSize(path string) (int64, error) {
	info, err := os.Stat(path)
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}
