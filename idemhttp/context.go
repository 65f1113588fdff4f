package idemhttp

import (
	"context"
	"time"

	"github.com/idemstore/idemstore"
)

type heldKey struct{}

// held is the claim that a request runs under.
type held struct {
	store *idemstore.Store
	key   string
	claim *idemstore.Claim
	base  context.Context // the server's, which cannot be found through a detached context
}

// ClaimFrom returns the claim that a request runs under, given the request's context. It returns
// nil for a request that was passed through.
//
// Pass the claim to [idemstore.Step], or call its Abort to say that the handler did nothing: the
// response is then sent but not stored, and a retry runs. Abandon says that the outcome is
// unknown. The middleware ends the claim if the handler does not. A handler that completes it
// decides what retries get: the response in a [Result], or 410 for anything else.
func ClaimFrom(ctx context.Context) *idemstore.Claim {
	h, _ := ctx.Value(heldKey{}).(held)
	return h.claim
}

// holds reports whether an enclosing middleware has claimed key for this request.
func holds(ctx context.Context, s *idemstore.Store, key string) bool {
	h, _ := ctx.Value(heldKey{}).(held)
	return h.store == s && h.key == key
}

// detach returns a context with the values and deadline of the request's. It ends with base, but
// not with a disconnect. A client that has only closed its sending side counts as disconnected,
// and is still waiting for its answer.
func detach(request, base context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(request))
	cancelDeadline := func() {}
	if deadline, ok := request.Deadline(); ok {
		ctx, cancelDeadline = context.WithDeadline(ctx, deadline)
	}
	if base.Err() != nil {
		cancel(context.Cause(base)) // AfterFunc would let a handler start first
	}
	stopWatching := context.AfterFunc(base, func() { cancel(context.Cause(base)) })
	return ctx, func() {
		stopWatching()
		cancelDeadline()
		cancel(nil)
	}
}

// hasEnded reports whether ctx is done or due to be. A timer that was set from its deadline, such
// as a connection's, may fire before the context's own.
func hasEnded(ctx context.Context) bool {
	return ctx.Err() != nil || isPastDeadline(ctx)
}

func isPastDeadline(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ok && !time.Now().Before(deadline)
}
