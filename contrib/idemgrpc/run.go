package idemgrpc

import (
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/internal/bridge"
	"github.com/idemstore/idemstore/internal/doubt"
)

type heldKey struct{}

// held is the claim that a handler runs under.
type held struct {
	call  *call
	claim *idemstore.Claim
}

// ClaimFrom returns the claim that a handler runs under, given its context. It
// returns nil for a call that was passed through.
//
// Pass the claim to [idemstore.Step]. The interceptor ends it unless the handler
// does: after Abort a retry runs, after Abandon the outcome is unknown, and after
// Complete with a [Result] retries get that. The first client gets what the
// handler returns.
func ClaimFrom(ctx context.Context) *idemstore.Claim {
	h, _ := ctx.Value(heldKey{}).(held)
	return h.claim
}

// isClaimedIn reports whether an earlier interceptor of the chain holds c's key.
func (c *call) isClaimedIn(ctx context.Context) bool {
	h, ok := ctx.Value(heldKey{}).(held)
	return ok && h.call.store == c.store && h.call.storeKey == c.storeKey && h.call.method == c.method
}

// run calls the handler, ends the claim, and only then returns the answer.
func (c *call) run(ctx context.Context, claim *idemstore.Claim) (any, error) {
	if err := ctx.Err(); err != nil { // starting now could only put the key in doubt
		c.logUnrecorded(ctx, claim.Abort())
		return nil, status.FromContextError(err).Err()
	}
	ctx, recorded := recordMetadata(ctx)
	reply, err := c.handler(context.WithValue(ctx, heldKey{}, held{c, claim}), c.request)
	if err == nil {
		if !c.keep(ctx, claim, recorded, reply, nil) {
			return nil, errOutcomeUnknown
		}
		return reply, nil
	}

	st := statusOf(err)
	switch {
	case isNotDone(ctx, err):
		c.logUnrecorded(ctx, claim.Abort())
		return nil, st.Err()
	case hasEnded(ctx), doubt.MayHaveLanded(ctx, err, false), claim.Resumed(), bridge.HasStepInDoubt(claim):
		c.logUnrecorded(ctx, claim.Abandon())
	case slices.Contains(c.opts.ReleaseCodes, st.Code()):
		c.logUnrecorded(ctx, claim.Abort())
	case st.Code() == codes.Unavailable: // what gRPC calls a lost reply from another service
		c.logUnrecorded(ctx, claim.Abandon())
	case c.keep(ctx, claim, recorded, nil, st):
		return nil, st.Err() // not err, which earlier interceptors might treat unlike its replay
	default:
		return nil, errOutcomeUnknown
	}
	return nil, err
}

// keep completes the claim with the reply, or with st if that is set. It returns
// false if the answer must not be sent, because no retry would find the key done.
func (c *call) keep(ctx context.Context, claim *idemstore.Claim, recorded *metadataRecorder, reply any, st *status.Status) bool {
	a := answer{}
	a.Header, a.Trailer = recorded.snapshot()
	result, err := a.encode(reply, st)
	if err != nil {
		c.logError(ctx, "cannot keep an answer", err) // the work is done all the same
	}
	err = claim.Complete(result)
	c.logUnrecorded(ctx, err)
	return !errors.Is(err, idemstore.ErrNotRecorded)
}

// logUnrecorded logs an ending's error, unless the handler had ended the claim.
func (c *call) logUnrecorded(ctx context.Context, err error) {
	if err != nil && !errors.Is(err, idemstore.ErrClaimDone) {
		c.logError(ctx, "cannot record an answer", err)
	}
}

// isNotDone reports whether err is marked with idemstore.NotDone.
func isNotDone(ctx context.Context, err error) bool {
	const strict = true
	return !doubt.MayHaveLanded(ctx, err, strict)
}

// hasEnded reports whether ctx is done or due to be. A timer that was set from its
// deadline, such as another server's, may fire before the context's own.
func hasEnded(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() != nil || ok && !time.Now().Before(deadline)
}

// statusOf returns the status that gRPC would send for a handler's error. But a
// wrapper that adds no text, such as NotDone, leaves the message as it was.
func statusOf(err error) *status.Status {
	type statusError interface {
		error
		GRPCStatus() *status.Status
	}
	if inner, ok := errors.AsType[statusError](err); ok && inner.Error() == err.Error() {
		err = inner
	}
	st, ok := status.FromError(err)
	if !ok {
		return status.FromContextError(err)
	}
	if st.Code() == codes.OK { // a failure must not be replayed as a success
		return status.New(codes.Unknown, err.Error())
	}
	return st
}
