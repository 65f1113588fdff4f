package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/quote"
)

// A summary is a record without its result.
type summary struct {
	Key           string          `json:"key"`
	Argument      string          `json:"key_arg"` // exact even where JSON can't hold the key
	State         idemstore.State `json:"state"`
	Attempts      int             `json:"attempts"`
	StartedAt     time.Time       `json:"started_at"`
	ExpiresAt     *time.Time      `json:"expires_at"`
	TTL           string          `json:"ttl"`
	ResultSize    int             `json:"result_size"`
	ResultDropped bool            `json:"result_dropped"`
	Note          []byte          `json:"note,omitempty"`
	NoteText      string          `json:"note_text,omitempty"` // the same, if it is UTF-8
}

func summarize(r idemstore.Record) summary {
	s := summary{
		Key: r.Key, Argument: quote.KeyArgument(r.Key), State: r.State, Attempts: r.Attempts, StartedAt: r.StartedAt.UTC(),
		TTL: formatTTL(r.TTL), ResultSize: len(r.Result), ResultDropped: r.ResultDropped, Note: r.Note,
	}
	if utf8.Valid(r.Note) {
		s.NoteText = string(r.Note)
	}
	if !r.ExpiresAt.IsZero() {
		s.ExpiresAt = new(r.ExpiresAt.UTC())
	}
	return s
}

func (s summary) expiry() string {
	switch {
	case s.ExpiresAt != nil:
		return formatTime(*s.ExpiresAt)
	case s.TTL == formatTTL(idemstore.Forever):
		return "never"
	}
	return "-" // The TTL has not begun to count.
}

type listing []summary

// The key comes last, so that one long key doesn't push the other columns off the screen.
func (l listing) text(w io.Writer) {
	fmt.Fprintln(w, "STATE\tSTARTED\tEXPIRES\tKEY")
	for _, s := range l {
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\n", s.State, formatTime(s.StartedAt), s.expiry(), quote.Key(s.Key))
	}
}

// listRecords returns the matching records by key. Beside an error it returns those that could be read.
func listRecords(ctx context.Context, store *idemstore.Store, filter idemstore.Filter) (listing, error) {
	found := listing{}
	var first error
	for record, err := range store.List(ctx, filter) {
		if err == nil {
			found = append(found, summarize(record))
		} else if first == nil {
			first = err
		}
	}
	slices.SortFunc(found, func(a, b summary) int { return strings.Compare(a.Key, b.Key) })
	return found, first
}

func newListCommand(db *database) *cobra.Command {
	var prefix keyFlag
	var state stateFlag
	var items jobFlags
	cmd := answering(&cobra.Command{
		Use:   "list",
		Short: "List keys, or the items of a job",
		Long:  "List keys, in order. Each is printed so that you can paste it into show, forget or resolve.\nWith --job, list a job's items as they were written, for forget --job and resolve --job.",
		Example: `  idemstore list --state interrupted
  idemstore list --job payouts
  idemstore list --prefix report/ --json`,
	}, func(cmd *cobra.Command, _ []string) (answer, error) {
		if err := items.check(); err != nil {
			return nil, usageError(cmd, err)
		}
		if items.isSet() && prefix.String() != "" {
			return nil, usageError(cmd, errors.New("give --job or --prefix, not both"))
		}
		if items.isSet() {
			return listItems(cmd.Context(), db, items, state.State)
		}
		found, err := withStore(db, readOnly, func(store *idemstore.Store) (listing, error) {
			return listRecords(cmd.Context(), store, idemstore.Filter{Prefix: prefix.String(), State: state.State})
		})
		if err != nil && len(found) == 0 {
			return nil, err
		}
		return found, err
	})
	cmd.Flags().Var(&prefix, "prefix", "only keys that start with `PREFIX`")
	cmd.Flags().Var(&state, "state", "only keys in this `STATE`: in-progress, completed, interrupted or aborted")
	items.addTo(cmd)
	suggest(cmd, "state", "in-progress", "completed", "interrupted", "aborted")
	return cmd
}
