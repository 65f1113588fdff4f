// Package bridge lets this module's other packages reach parts of package
// idemstore that are not exported.
//
// Package idemstore imports this one and sets the variables when it is
// initialised. So its own types cannot be named here, and are passed as any.
package bridge

// HasStepInDoubt reports whether a step of an *idemstore.Claim is running, or
// has ended with no outcome on record.
var HasStepInDoubt func(claim any) bool
