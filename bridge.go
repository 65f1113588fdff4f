package idemstore

import "github.com/idemstore/idemstore/internal/bridge"

func init() {
	bridge.HasStepInDoubt = func(claim any) bool { return claim.(*Claim).hasStepInDoubt() }
}

func (c *Claim) hasStepInDoubt() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.steps.inDoubt()
}
