package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/job"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/quote"
)

// An itemSummary is the summary of a job's item.
type itemSummary struct {
	Item         string `json:"item"`
	ItemArgument string `json:"item_arg,omitempty"` // empty if Item is only its start
	Period       string `json:"period,omitempty"`
	summary
}

func summarizeItem(item job.StoredItem) itemSummary {
	s := itemSummary{Item: item.Text, Period: item.Period, summary: summarize(item.Record)}
	if !item.Cut {
		s.ItemArgument = quote.ItemArgument(item.Text)
	}
	return s
}

type itemListing []itemSummary

func (l itemListing) text(w io.Writer) {
	hasPeriods := slices.ContainsFunc(l, func(s itemSummary) bool { return s.Period != "" })
	line := func(state, started, expires, period, item string) {
		fmt.Fprintf(w, "%s\t%s\t%s\t", state, started, expires)
		if hasPeriods {
			fmt.Fprintf(w, "%s\t", cmp.Or(period, "-"))
		}
		fmt.Fprintln(w, item)
	}
	line("STATE", "STARTED", "EXPIRES", "PERIOD", "ITEM")
	for _, s := range l {
		item := quote.Item(s.Item)
		if s.ItemArgument == "" {
			item += " (cut short)"
		}
		line(s.State.String(), formatTime(s.StartedAt), s.expiry(), s.Period, item)
	}
}

// listItems answers `list --job`. Beside an error it returns the items that could be read.
func listItems(ctx context.Context, db *database, flags jobFlags, state idemstore.State) (answer, error) {
	keys, err := flags.keys()
	if err != nil {
		return nil, err
	}
	found, err := withStore(db, readOnly, func(store *idemstore.Store) (itemListing, error) {
		found := itemListing{}
		var first error
		for item, err := range keys.List(ctx, store, state) {
			if err == nil {
				found = append(found, summarizeItem(item))
			}
			first = cmp.Or(first, err)
		}
		return found, first
	})
	if err != nil && len(found) == 0 {
		return nil, err
	}
	slices.SortFunc(found, func(a, b itemSummary) int {
		return cmp.Or(strings.Compare(a.Period, b.Period), strings.Compare(a.Item, b.Item))
	})
	return found, err
}
