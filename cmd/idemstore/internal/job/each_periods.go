package job

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/idemstore/idemstore"
)

// InterruptedPeriods returns the names of the job's other periods that have interrupted items, in order.
func (e Each) InterruptedPeriods(ctx context.Context, store *idemstore.Store) ([]string, error) {
	if e.Keys.Period == "" {
		return nil, nil
	}
	periods := map[string]bool{}
	for stored, err := range (ItemKeys{Job: e.Keys.Job}).List(ctx, store, idemstore.Interrupted) {
		if errors.Is(err, idemstore.ErrCorrupt) {
			continue
		}
		if err != nil {
			return nil, err
		}
		if stored.Period != "" && stored.Period != e.Keys.Period {
			periods[stored.Period] = true
		}
	}
	return slices.Sorted(maps.Keys(periods)), nil
}

// checkUnit refuses to count a job in other periods than before, or in none, since every row would be new.
func (e Each) checkUnit(ctx context.Context, store *idemstore.Store) error {
	stored, found, err := e.Keys.firstItem(ctx, store)
	if !found {
		return err
	}
	before, now := describeUnit(stored.Period), describeUnit(e.Keys.Period)
	if before == now {
		return nil
	}
	return fmt.Errorf("the job has run %s; running it %s would make every row new, and run it again. If you mean that, choose a new --key", before, now)
}

func describeUnit(period string) string {
	if period == "" {
		return "without --per"
	}
	return "with --per " + UnitOf(period).String()
}
