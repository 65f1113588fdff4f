package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/job"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/quote"
)

// details is all of a record.
type details struct {
	summary
	Fingerprint string   `json:"fingerprint"`
	Steps       []string `json:"steps"`
	Result      []byte   `json:"result"`
	Stdout      *string  `json:"stdout,omitempty"` // these two only for a run
	Stderr      *string  `json:"stderr,omitempty"`
}

func detail(r idemstore.Record) details {
	d := details{
		summary: summarize(r), Fingerprint: fmt.Sprintf("%x", r.Fingerprint),
		Steps: append([]string{}, r.Steps...), Result: append([]byte{}, r.Result...),
	}
	if transcript, err := job.ParseTranscript(r.Result); err == nil {
		d.Stdout = new(string(transcript.Output(job.StdoutFD)))
		d.Stderr = new(string(transcript.Output(job.StderrFD)))
	}
	return d
}

func (d details) text(w io.Writer) {
	fmt.Fprintf(w, "Key\t%s\nState\t%s\nAttempts\t%d\nStarted\t%s\nTTL\t%s\nExpires\t%s\n",
		quote.Key(d.Key), d.State, d.Attempts, formatTime(d.StartedAt), d.TTL, d.expiry())
	if d.Fingerprint != "" {
		fmt.Fprintf(w, "Fingerprint\t%s\n", d.Fingerprint)
	}
	for _, step := range d.Steps {
		fmt.Fprintf(w, "Step done\t%q\n", step)
	}
	preview(w, "Note", string(d.Note))
	switch {
	case d.ResultDropped:
		fmt.Fprintln(w, "Result\tnot kept")
	case d.Stdout != nil:
		preview(w, "Stdout", *d.Stdout)
		preview(w, "Stderr", *d.Stderr)
	default:
		preview(w, "Result", string(d.Result))
	}
}

// preview writes the size of data, and its start.
func preview(w io.Writer, name, data string) {
	const maxBytes, maxLines = 2000, 20
	if data == "" {
		return
	}
	fmt.Fprintf(w, "%s\t%s\n", name, formatSize(len(data)))
	shown, lines := 0, 0
	for line := range strings.Lines(data[:min(len(data), maxBytes)]) {
		lines++
		if lines > maxLines {
			break
		}
		shown += len(line)
		fmt.Fprintf(w, "\t| %s\n", strings.ReplaceAll(quote.Text(strings.TrimSuffix(line, "\n")), "\t", `\t`))
	}
	if shown < len(data) {
		fmt.Fprintln(w, "\t(--json has the rest)")
	}
}

func newShowCommand(db *database) *cobra.Command {
	return answering(&cobra.Command{
		Use:   "show KEY",
		Short: "Show what is recorded for a key",
		Example: `  idemstore show report/2026-11-01
  idemstore show --json deploy | jq -j .stdout`,
		Args:              arguments(1, 1),
		ValidArgsFunction: completeKeys(db, 0),
	}, func(cmd *cobra.Command, args []string) (answer, error) {
		key, err := quote.ParseKey(args[0])
		if err != nil {
			return nil, err
		}
		return db.ask(readOnly, func(store *idemstore.Store) (answer, error) {
			record, err := store.Get(cmd.Context(), key)
			return detail(record), db.explainRefusal(cmd.Context(), store, target{key: key}, err)
		})
	})
}
