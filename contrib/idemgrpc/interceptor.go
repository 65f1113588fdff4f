package idemgrpc

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/idemstore/idemstore"
)

// UnaryServerInterceptor returns an interceptor that runs a call with an
// idempotency key once, and replays its answer to retries.
//
// scope names the caller, such as the account that has been authenticated. Each
// scope has its own keys; with a single client, pass [Global]. Chain the
// interceptor last: a replay skips whatever comes after it, and an interceptor
// there that recovers from a panic would hide that the outcome is unknown.
//
// opts may be nil. It panics if store or scope is nil, or an option is invalid.
func UnaryServerInterceptor(store *idemstore.Store, scope func(context.Context) string, opts *Options) grpc.UnaryServerInterceptor {
	if store == nil || scope == nil {
		panic("idemgrpc: the interceptor needs a store and a scope")
	}
	if opts == nil {
		opts = &Options{}
	}
	if err := opts.validate(); err != nil {
		panic("idemgrpc: " + err.Error())
	}
	g := &guard{store: store, scope: scope, opts: opts.withDefaults()}
	return g.intercept
}

type guard struct {
	store *idemstore.Store
	scope func(context.Context) string
	opts  Options
}

func (g *guard) intercept(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	if !g.opts.guards(info.FullMethod) {
		return handler(ctx, request)
	}
	key, err := clientKey(ctx)
	switch {
	case err != nil:
		return nil, err
	case key == "" && g.opts.RequireKey:
		return nil, errKeyMissing
	case key == "":
		return handler(ctx, request)
	}
	scope := g.scope(ctx)
	if scope == "" {
		return nil, errScopeMissing
	}
	c := &call{guard: g, storeKey: StoreKey(scope, key), method: info.FullMethod, request: request, handler: handler}
	if c.isClaimedIn(ctx) {
		return handler(ctx, request)
	}
	return c.serve(ctx)
}

// A call is one attempt by a client at a key.
type call struct {
	*guard
	storeKey string
	method   string
	request  any
	handler  grpc.UnaryHandler
}

// serve runs the handler, replays an earlier answer, or refuses.
func (c *call) serve(ctx context.Context) (reply any, err error) {
	options, err := c.claimOptions(ctx)
	if err != nil {
		c.logError(ctx, "cannot guard a call", err)
		return nil, errUnguardable
	}

	// Do abandons the claim after a panic, and gives the work its context. Every
	// other ending is run's, so Do's results matter only if there was no claim.
	claimed := false
	stored, replayed, storeErr := idemstore.Do(ctx, c.store, c.storeKey,
		func(ctx context.Context, claim *idemstore.Claim) (answer, error) {
			claimed = true
			reply, err = c.run(ctx, claim)
			return answer{}, nil
		}, options...)
	switch {
	case claimed:
		return reply, err
	case replayed && storeErr == nil:
		return c.replay(ctx, &stored)
	case replayed:
		c.logError(ctx, "cannot replay an answer", storeErr)
		return nil, errAnswerNotKept
	}
	return nil, c.refuse(ctx, storeErr)
}

// maxNoteSize is the limit of idemstore.WithNote. Left to the store, a note past
// it would look like an outage that is worth retrying.
const maxNoteSize = 4096

func (c *call) claimOptions(ctx context.Context) ([]idemstore.Option, error) {
	request, err := asMessage(c.request)
	if err != nil {
		return nil, err
	}
	compared := request
	if c.opts.Normalize != nil {
		compared = c.opts.Normalize(c.method, request)
	}
	if compared == nil {
		return nil, errors.New("Options.Normalize returned nil")
	}
	payload, err := fingerprint(c.method, compared)
	if err != nil {
		return nil, err
	}
	options := []idemstore.Option{idemstore.WithFingerprint(payload)}
	if c.opts.Note != nil {
		note := c.opts.Note(ctx, c.method, request)
		if len(note) > maxNoteSize {
			return nil, fmt.Errorf("the note has %d bytes, and the limit is %d", len(note), maxNoteSize)
		}
		options = append(options, idemstore.WithNote(note))
	}
	if c.opts.TTL > 0 {
		options = append(options, idemstore.WithTTL(c.opts.TTL))
	}
	if c.opts.Wait {
		options = append(options, idemstore.WithWait())
	}
	if c.opts.Resume {
		options = append(options, idemstore.WithResume())
	}
	return options, nil
}

func (c *call) replay(ctx context.Context, stored *answer) (any, error) {
	reply, st, err := stored.contents(ctx)
	if err != nil {
		c.logError(ctx, "cannot replay an answer", err)
		return nil, errAnswerNotKept
	}
	if err := replayMetadata(ctx, stored); err != nil && ctx.Err() == nil {
		c.logError(ctx, "cannot replay metadata", err)
	}
	return reply, st.Err()
}

// refuse returns the status for a key that could not be claimed.
func (c *call) refuse(ctx context.Context, err error) error {
	switch {
	case errors.Is(err, idemstore.ErrInProgress):
		return errInProgress
	case errors.Is(err, idemstore.ErrMismatch):
		return errKeyReused
	case errors.Is(err, idemstore.ErrInterrupted):
		return errOutcomeUnknown
	case ctx.Err() != nil:
		return status.FromContextError(ctx.Err()).Err()
	}
	c.logError(ctx, "cannot claim a key", err)
	return errStoreUnavailable
}

func (c *call) logError(ctx context.Context, message string, err error) {
	c.opts.Logger.ErrorContext(ctx, "idemgrpc: "+message, "method", c.method, "key", c.storeKey, "error", err)
}
