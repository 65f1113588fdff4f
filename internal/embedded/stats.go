package embedded

import (
	"context"

	"github.com/idemstore/idemstore/internal/backend"
	"github.com/idemstore/idemstore/internal/share"
	"github.com/idemstore/idemstore/internal/storage"
)

// Stats implements [backend.Backend].
func (b *Backend) Stats(ctx context.Context) (backend.Stats, error) {
	census, orphans, err := b.holdAndCountRecords(ctx)
	if err != nil {
		return backend.Stats{}, err
	}
	return backend.Stats{
		InProgress:  census.Counts[backend.InProgress] - int64(len(orphans)),
		Completed:   census.Counts[backend.Completed],
		Interrupted: census.Counts[backend.Interrupted] + int64(len(orphans)),
		Aborted:     census.Counts[backend.Aborted],
		Commits:     b.db.Commits(),
		Swept:       b.upkeep.swept.Load(),
		Size:        census.FileSize,
	}, nil
}

func (b *Backend) holdAndCountRecords(ctx context.Context) (storage.Census, []storage.Match, error) {
	if err := b.hold(ctx, share.Brief); err != nil {
		return storage.Census{}, nil, err
	}
	defer b.access.Release(share.Brief)
	return b.countRecords(ctx)
}

// countRecords also returns the claims that nobody holds. It passes over damaged
// ones. The caller holds the file.
func (b *Backend) countRecords(ctx context.Context) (census storage.Census, orphans []storage.Match, err error) {
	census, err = b.db.Census(ctx)
	if err != nil {
		return storage.Census{}, nil, err
	}
	for _, claim := range census.Hot {
		row, _, damage := decode(&claim.Item)
		if claim.Err != nil || damage != nil {
			continue
		}
		alive, err := b.owner.isAlive(row.Token)
		if err != nil {
			return storage.Census{}, nil, err
		}
		if alive {
			continue
		}
		// As in lookup, the claim may just have ended.
		if again, err := b.db.Get(ctx, b.db.Key(claim.Name), 0, nil); err == nil && again.Version == claim.Version {
			orphans = append(orphans, claim)
		}
	}
	return census, orphans, nil
}
