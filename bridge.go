package idemstore

import (
	"context"

	"github.com/idemstore/idemstore/internal/bridge"
)

func init() {
	bridge.HasStepInDoubt = func(claim any) bool { return claim.(*Claim).hasStepInDoubt() }
	bridge.WithClaim = func(ctx context.Context, claim any) context.Context { return withClaim(ctx, claim.(*Claim)) }
}

func (c *Claim) hasStepInDoubt() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.steps.inDoubt()
}
