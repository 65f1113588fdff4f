package job

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/process"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/quote"
)

// An OverlapError refuses a run while another period of its key is running.
type OverlapError struct{ Key string }

func (e *OverlapError) Error() string { return quote.Key(e.Key) + " is running" }

// InterruptedPeriods returns the keys of the job's other periods that are interrupted, in order.
func (o Once) InterruptedPeriods(ctx context.Context, store *idemstore.Store) ([]string, error) {
	return o.otherPeriods(ctx, store, idemstore.Interrupted)
}

func (o Once) otherPeriods(ctx context.Context, store *idemstore.Store, state idemstore.State) ([]string, error) {
	own := o.Retention.Period.Name
	if own == "" {
		return nil, nil
	}
	prefix := strings.TrimSuffix(o.Identity.Key, own)
	var keys []string
	for record, err := range store.List(ctx, idemstore.Filter{Prefix: prefix, State: state}) {
		if errors.Is(err, idemstore.ErrCorrupt) {
			continue
		}
		if err != nil {
			return nil, err
		}
		if name := strings.TrimPrefix(record.Key, prefix); name != own && periodName.MatchString(name) {
			keys = append(keys, record.Key)
		}
	}
	slices.Sort(keys)
	return keys, nil
}

// checkOverlap returns an [*OverlapError] if another period holds a claim, or has lost its claim and
// still has processes.
func (o Once) checkOverlap(ctx context.Context, store *idemstore.Store, tracker process.Tracker) error {
	running, err := o.otherPeriods(ctx, store, idemstore.InProgress)
	if err != nil {
		return err
	}
	if len(running) > 0 {
		return &OverlapError{running[0]}
	}
	interrupted, err := o.otherPeriods(ctx, store, idemstore.Interrupted)
	for _, key := range interrupted {
		if isAliveError(tracker.Peek(key)) {
			return &OverlapError{key}
		}
	}
	return err
}

// beginAlone is begin for a run that must not overlap another period.
//
// It looks for others after its own claim is on record, so of two that start together at least one
// sees the other. Both may. So whoever does steps back for a random time and starts over, and only
// the look before the claim refuses: the last one left always runs.
func (o Once) beginAlone(ctx context.Context, store *idemstore.Store, tracker process.Tracker) (beginning, error) {
	for {
		found, err := lookUp(ctx, store, o.Identity)
		if err == nil && o.refusal(found) == nil {
			err = o.awaitOtherPeriods(ctx, store, tracker)
		}
		if err != nil {
			return beginning{}, err
		}
		begun, err := o.begin(ctx, store, tracker)
		if err != nil {
			return begun, err
		}
		err = o.checkOverlap(ctx, store, tracker)
		if _, overlaps := errors.AsType[*OverlapError](err); !overlaps {
			return begun, err
		}
		// If forcing has wiped a record, the period must not be left looking as if it had never run.
		if _, err := endFailed(begun.claim, o.Force && found.state != 0); err != nil {
			return beginning{}, err
		}
		if err := sleep(ctx, rand.N(pollInterval)); err != nil {
			return beginning{}, err
		}
	}
}

// awaitOtherPeriods is checkOverlap, except that with Wait it outwaits the others.
func (o Once) awaitOtherPeriods(ctx context.Context, store *idemstore.Store, tracker process.Tracker) error {
	for {
		err := o.checkOverlap(ctx, store, tracker)
		overlap, overlaps := errors.AsType[*OverlapError](err)
		if !overlaps || !o.Wait || refuseIfInside(tracker, overlap.Key) != nil {
			return err
		}
		o.OnWait(overlap.Key)
		if err := sleep(ctx, pollInterval); err != nil {
			return err
		}
	}
}
