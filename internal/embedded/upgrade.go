package embedded

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/idemstore/idemstore/internal/share"
	"github.com/idemstore/idemstore/internal/storeerr"
)

// A program that knows only format 1 refuses the file once it is upgraded, and could
// then not record how its work ended. So the upgrade waits until no such program has
// a live claim. Until then the file can be read here, but not written.

var errOlderProgramAtWork = fmt.Errorf(
	"%w: an older version of idemstore shares the file and has work in progress, and the file cannot be upgraded until that ends",
	storeerr.ErrLocked)

// tryUpgrade returns nil if the file has the current format, or is never written.
func (b *Backend) tryUpgrade(ctx context.Context) error {
	if b.config.ReadOnly || b.upgraded.Load() {
		return nil
	}
	if !b.db.HasFormat1() {
		b.upgraded.Store(true)
		return nil
	}
	return b.withFile(ctx, share.Brief, func() error {
		live, err := b.hasLiveClaims(ctx)
		switch {
		case !b.db.HasFormat1(): // another has upgraded it meanwhile
			return nil
		case err != nil:
			return err
		case live:
			return errOlderProgramAtWork
		}
		return b.db.Upgrade()
	})
}

// awaitUpgrade is tryUpgrade, and gives older programs ShareTimeout to end their claims.
func (b *Backend) awaitUpgrade(ctx context.Context) error {
	var deadline time.Time
	for {
		err := b.tryUpgrade(ctx)
		if !errors.Is(err, errOlderProgramAtWork) {
			return err
		}
		if deadline.IsZero() {
			deadline = time.Now().Add(b.config.ShareTimeout)
		}
		if time.Now().After(deadline) {
			return err
		}
		if err := b.pause(ctx, maxPause); err != nil {
			return err
		}
	}
}
