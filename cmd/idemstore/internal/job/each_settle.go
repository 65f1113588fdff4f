package job

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/quote"
	"github.com/idemstore/idemstore/internal/backend"
	"github.com/idemstore/idemstore/internal/bridge"
)

// A Settlement is a way to record items as done under their present command, without running them.
type Settlement int

// The settlements. Neither touches an item that is interrupted or in progress.
const (
	Accept   Settlement = iota + 1 // the items that another command has finished
	MarkDone                       // the items that have no record
)

// refusal returns why an item with this standing is left alone, or nil.
func (s Settlement) refusal(found standing) error {
	switch {
	case found.state == idemstore.InProgress:
		return idemstore.ErrInProgress
	case found.state == idemstore.Interrupted:
		return idemstore.ErrInterrupted
	case s == MarkDone:
		return found.refusal(false)
	case found.state == idemstore.Completed && found.changed:
		return nil
	}
	return idemstore.ErrCompleted // There is nothing to accept, so it is skipped.
}

// PreviewSettling writes the items that Settle would record to out, and changes nothing. A nil store
// is one that has yet to be created.
func (e Each) PreviewSettling(ctx context.Context, store *idemstore.Store, how Settlement, out io.Writer) (Counts, error) {
	return e.preview(ctx, store, func(t task) (task, error) {
		if refusal := how.refusal(t.standing); refusal != nil {
			return t.refused(t.standing, refusal), nil
		}
		_, err := fmt.Fprintln(out, quote.Item(t.Text))
		return t.ended(outcomeDone, nil), err
	})
}

// Settle records the list's items as done. Each takes one conditional write, so a crash leaves it
// either as it was or settled.
func (e Each) Settle(ctx context.Context, store *idemstore.Store, how Settlement) (Counts, error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	tally := e.newTally(true)
	defer tally.console.Close()

	var listErr error
	unsettled := func(yield func(item) bool) {
		for it, err := range e.Source.items(ctx, tally.console.Notef) {
			listErr = err
			if err != nil || ctx.Err() != nil {
				return
			}
			if it.standing == standingFinished {
				tally.add(task{item: it, outcome: outcomeSkipped})
			} else if !yield(it) {
				return
			}
		}
	}
	WriteTogether(unsettled, func(it item) {
		found, err := e.settle(ctx, store, how, it)
		if err != nil && !isAboutOneKey(err) {
			stop(err)
			return
		}
		t := task{item: it, outcome: outcomeDone}
		if err != nil {
			t = t.refused(found, err)
		}
		tally.add(t)
		if err := e.Log.add(t, e.Keys); err != nil {
			stop(err)
		}
	})
	return tally.final(e.Source.length()), cmp.Or(context.Cause(ctx), listErr)
}

// settle records one item as done. It returns the standing that it had.
func (e Each) settle(ctx context.Context, store *idemstore.Store, how Settlement, it item) (standing, error) {
	id := e.identity(it)
	digest := digestOf(id.Fingerprint)
	var found standing
	_, err := bridge.Change(ctx, store, id.Key, func(row *backend.Row) (backend.Write, error) {
		found = standingOf(idemstore.State(row.State), row.Fingerprint, digest)
		if refusal := how.refusal(found); refusal != nil {
			return backend.Write{}, refusal
		}
		if how == MarkDone {
			ttl := e.Retention.finishedTTL(time.Now())
			content := backend.Content{TTL: ttl, Fingerprint: digest, Result: e.Keys.textToKeep(it.Text)}
			return completedWrite(row, content, ttl), nil
		}
		if _, ok := e.Keys.Item(recordOf(row)); !ok {
			return backend.Write{}, idemstore.ErrMismatch // `idemstore run` has used the same key.
		}
		content := row.Content
		content.Fingerprint = digest
		return completedWrite(row, content, row.ExpiresIn), nil
	})
	return found, err
}
