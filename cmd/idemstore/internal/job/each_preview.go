package job

import (
	"context"
	"fmt"
	"io"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/process"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/quote"
)

// Preview writes the commands that Run would start now to out, and changes nothing. A nil store is
// one that has yet to be created.
func (e Each) Preview(ctx context.Context, store *idemstore.Store, tracker process.Tracker, out io.Writer) (Counts, error) {
	return e.preview(ctx, store, func(t task) (task, error) {
		if refusal := t.standing.refusal(e.Resume); refusal != nil {
			return t.refused(t.standing, refusal), nil
		}
		if t.standing.state == idemstore.Interrupted {
			if err := tracker.Peek(e.Keys.Key(t.Text)); isAliveError(err) {
				return t.ended(outcomeInProgress, err), nil
			}
		}
		_, err := fmt.Fprintln(out, quote.Command(t.args))
		return t.ended(outcomeDone, nil), err
	})
}

// preview counts the outcomes that foresee gives the items, each of which has its standing.
func (e Each) preview(ctx context.Context, store *idemstore.Store, foresee func(task) (task, error)) (Counts, error) {
	tally := e.newTally(false)
	defer tally.console.Close()
	for it, err := range e.Source.items(ctx, tally.console.Notef) {
		if err != nil {
			return Counts{}, err
		}
		if !e.isStandingCertain(it) {
			it.standing, err = lookUp(ctx, store, e.identity(it))
			if err != nil {
				return Counts{}, err
			}
		}
		t, err := foresee(task{item: it})
		if err != nil {
			return Counts{}, err
		}
		tally.add(t)
	}
	return tally.final(e.Source.length()), nil
}

// isStandingCertain is false for a long item that looks new, since its record may lack its text.
func (e Each) isStandingCertain(it item) bool {
	return it.standing.known && (it.standing != standingNew || e.Keys.textToKeep(it.Text) == nil)
}
