// Package bridge lets this module's other packages reach parts of package
// idemstore that are not exported.
//
// Package idemstore imports this one and sets the variables when it is
// initialised. So its own types cannot be named here, and are passed as any.
package bridge

import "context"

// WithClaim returns the context for work that runs under an *idemstore.Claim.
// While the claim is open, a call with that context refuses to wait for its key.
var WithClaim func(ctx context.Context, claim any) context.Context

// HasStepInDoubt reports whether a step of an *idemstore.Claim is running, or
// has ended with no outcome on record.
var HasStepInDoubt func(claim any) bool
