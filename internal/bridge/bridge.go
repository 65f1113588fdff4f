// Package bridge lets this module's other packages reach parts of package
// idemstore that are not exported.
//
// Package idemstore imports this one and sets the variables when it is
// initialised. So its own types cannot be named here, and are passed as any: a
// store is an *idemstore.Store, and a claim an *idemstore.Claim.
package bridge

import (
	"context"

	"github.com/idemstore/idemstore/internal/backend"
	"github.com/idemstore/idemstore/internal/values"
)

// NewStore returns a store on the back end that open makes. options is an
// *idemstore.Options.
var NewStore func(options any, open func(backend.Config) (backend.Backend, error)) (store any, err error)

// BackendOf returns a store's back end.
var BackendOf func(store any) backend.Backend

// Change commits the write that decide makes of key's row, and decides again if
// the row has changed meanwhile. It returns the row that was written or refused.
// decide must refuse a row that is in progress.
var Change func(ctx context.Context, store any, key string,
	decide func(*backend.Row) (backend.Write, error)) (backend.Row, error)

// WithClaim returns the context for work that runs under a claim. While the claim
// is open, a call with that context refuses to wait for its key.
var WithClaim func(ctx context.Context, claim any) context.Context

// HasStepInDoubt reports whether a step of a claim is running, or has ended with
// no outcome on record. A completion that could not be recorded counts as one.
var HasStepInDoubt func(claim any) bool

// CompleteWith completes a claim, and has commit make the write in place of the
// claim's back end, which commit is given.
//
// A conflict ends the claim with idemstore.ErrClaimLost. An error leaves it open,
// to be completed again or abandoned, but never aborted. Otherwise the outcome is
// that of Claim.Complete. commit is not called if the claim has ended.
var CompleteWith func(claim any, result []byte, commit func(backend.Backend, backend.Write) backend.Result) error

// NewCall checks a key and its options, a []idemstore.Option, for a call that
// reads and writes the row by itself.
var NewCall func(ctx context.Context, store any, key string, options any) (Call, error)

// A Call applies the store's rules to one keyed transaction.
type Call interface {
	// Codecs returns the codec for new values, and the store's own.
	Codecs() (call, store values.Codec)
	// Wait is called when the key is in progress. It returns nil if the call is to
	// wait, and else its refusal.
	Wait() error
	// Check returns nil if the call may take row, and else its refusal.
	Check(row *backend.Row) error
	// Start is called before the caller's function runs. It fails if the store
	// takes no new work. Otherwise Shutdown waits until finish is called.
	Start() (finish func(), err error)
	// WorkContext returns the context for the caller's function. Until end is called,
	// a call with that context refuses to wait for the key.
	WorkContext() (ctx context.Context, end func())
	// Complete returns the write that takes row straight to Completed, and why the
	// result is dropped, if it is.
	Complete(row *backend.Row, result []byte, encodeErr error) (write backend.Write, dropped error)
	// Answer counts the call's answer, which is nil or a refusal of row. It may
	// write the row, so the caller must not have it locked.
	Answer(row *backend.Row, refusal error)
}
