package job

import (
	"context"
	"errors"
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
