package cli

import (
	"fmt"
	"io"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/quote"
)

// stats leaves out the library's counts since Open, which for a command are always zero.
type stats struct {
	Path        string `json:"path"`
	FileSize    int64  `json:"file_size"`
	InProgress  int64  `json:"in_progress"`
	Completed   int64  `json:"completed"`
	Interrupted int64  `json:"interrupted"`
	Aborted     int64  `json:"aborted"`
}

func (s stats) text(w io.Writer) {
	fmt.Fprintf(w, "Store\t%s\nSize\t%s\nIn progress\t%s\nCompleted\t%s\nInterrupted\t%s\nAborted\t%s\n",
		quote.Text(s.Path), formatSize(s.FileSize), humanize.Comma(s.InProgress), humanize.Comma(s.Completed),
		humanize.Comma(s.Interrupted), humanize.Comma(s.Aborted))
}

func newStatsCommand(db *database) *cobra.Command {
	return answering(&cobra.Command{
		Use:     "stats",
		Short:   "Show the store's path, its size and its keys by state",
		Example: "  idemstore stats --json | jq .interrupted",
	}, func(cmd *cobra.Command, _ []string) (answer, error) {
		return db.ask(readOnly, func(store *idemstore.Store) (answer, error) {
			s, err := store.Stats(cmd.Context())
			return stats{db.path(), s.FileSize, s.InProgress, s.Completed, s.Interrupted, s.Aborted}, err
		})
	})
}
