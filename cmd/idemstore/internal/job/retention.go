package job

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/internal/backend"
	"github.com/idemstore/idemstore/internal/bridge"
)

const (
	day        = 24 * time.Hour
	defaultTTL = day

	// CatchUpDays is for how long after its end a period can be caught up on.
	CatchUpDays = 400

	// periodMargin keeps a period's record for a process that read the clock just before that time
	// was up, or that has another time zone.
	periodMargin = 2 * day
)

// Retention says how long a job's records are kept.
type Retention struct {
	TTL    time.Duration // zero leaves it to the store: a day, or what an interrupted attempt had
	Period Period
}

// claimOption returns the TTL for a claim, which an interrupted key keeps. That of a period never ends.
func (r Retention) claimOption() idemstore.Option {
	switch {
	case r.Period.Name != "":
		return idemstore.WithTTL(idemstore.Forever)
	case r.TTL != 0:
		return idemstore.WithTTL(r.TTL)
	}
	return nil
}

// finishedTTL returns the TTL for work that is finished now.
func (r Retention) finishedTTL(now time.Time) time.Duration {
	ttl := cmp.Or(r.TTL, defaultTTL)
	if r.Period.Name == "" {
		return ttl
	}
	least := r.Period.lastCatchUp().Add(periodMargin).Sub(now)
	return max(ttl, least.Round(time.Minute))
}

// complete is [idemstore.Claim.Complete]. For a period, the same write gives the record its TTL.
func (r Retention) complete(claim *idemstore.Claim, result []byte) error {
	if r.Period.Name == "" {
		return claim.Complete(result)
	}
	err := bridge.CompleteWith(claim, result, func(store backend.Backend, write backend.Write) backend.Result {
		write.Content.TTL = r.finishedTTL(time.Now())
		write.ExpiresIn = write.Content.TTL
		var results [1]backend.Result
		store.Commit(context.Background(), []backend.Write{write}, results[:])
		return results[0]
	})
	if errors.Is(err, idemstore.ErrNotRecorded) {
		_ = claim.Abandon() // If this fails too, the key is interrupted all the same.
	}
	return err
}
