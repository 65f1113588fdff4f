package idemstore

import (
	"context"

	"github.com/idemstore/idemstore/internal/bridge"
)

func init() {
	bridge.WithClaim = func(ctx context.Context, claim any) context.Context {
		return withClaim(ctx, claim.(*Claim))
	}
	bridge.HasStepInDoubt = func(claim any) bool {
		c := claim.(*Claim)
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.steps.inDoubt()
	}
}
