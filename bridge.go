package idemstore

import (
	"context"
	"time"

	"github.com/idemstore/idemstore/internal/backend"
	"github.com/idemstore/idemstore/internal/bridge"
	"github.com/idemstore/idemstore/internal/values"
)

func init() {
	bridge.NewStore = func(options any, open func(backend.Config) (backend.Backend, error)) (any, error) {
		return newStore(options.(*Options), open)
	}
	bridge.BackendOf = func(store any) backend.Backend { return store.(*Store).backend }
	bridge.Change = func(ctx context.Context, store any, key string, decide func(*backend.Row) (backend.Write, error)) (backend.Row, error) {
		return store.(*Store).change(ctx, key, decide)
	}
	bridge.WithClaim = func(ctx context.Context, claim any) context.Context {
		return withClaim(ctx, claim.(*Claim))
	}
	bridge.HasStepInDoubt = func(claim any) bool { return claim.(*Claim).hasStepInDoubt() }
	bridge.CompleteWith = func(claim any, result []byte, commit func(backend.Backend, backend.Write) backend.Result) error {
		return claim.(*Claim).completeWith(result, commit)
	}
	bridge.NewCall = func(ctx context.Context, store any, key string, options any) (bridge.Call, error) {
		return store.(*Store).newCall(ctx, key, options.([]Option))
	}
}

func (c *Claim) hasStepInDoubt() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.completionFailed || c.steps.inDoubt()
}

func (c *Claim) completeWith(result []byte, commit func(backend.Backend, backend.Write) backend.Result) error {
	done := c.store.completion(result, nil)
	done.isValue = true // so Do returns it, or says that its replay will not fit
	done.tentative = make(chan struct{})
	write, ok := c.startEnding(done)
	if !ok {
		return ErrClaimDone
	}
	ended := false
	defer func() { c.settleTentative(ended) }()
	c.reservation.enter(writing)
	outcome := commit(c.store.backend, write)
	if outcome.Err != nil {
		return recordingError(&outcome)
	}
	ended = true
	if err := c.finishEnding(&outcome); err != nil {
		return err
	}
	return done.dropped
}

// settleTentative lets other endings go on, and opens the claim again unless it
// has ended.
func (c *Claim) settleTentative(ended bool) {
	if !ended {
		c.reservation.enter(working)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !ended {
		c.endsAs, c.valueEnding, c.steps.queue = 0, nil, nil
		c.completionFailed = true
	}
	close(c.tentative)
	c.tentative = nil
}

// A bridgeCall is a [bridge.Call].
type bridgeCall struct {
	ctx     context.Context
	store   *Store
	key     string
	options beginOptions
	started time.Time
}

func (s *Store) newCall(ctx context.Context, key string, opts []Option) (bridge.Call, error) {
	options, err := s.beginOptions(key, opts)
	if err != nil {
		return nil, err
	}
	return &bridgeCall{ctx, s, key, options, s.startTiming()}, s.checkOpen(ctx)
}

func (c *bridgeCall) Codecs() (call, store values.Codec) { return c.options.codec, c.store.opts.Codec }

func (c *bridgeCall) Wait() error {
	switch {
	case !c.options.wait:
		return ErrInProgress
	case c.store.isOwnKey(c.ctx, c.key):
		return errOwnKey
	}
	return c.store.checkOpen(c.ctx)
}

func (c *bridgeCall) Check(row *backend.Row) error { return checkClaimable(row, &c.options) }

func (c *bridgeCall) Start() (finish func(), err error) {
	if c.store.opts.ReadOnly {
		return nil, ErrReadOnly
	}
	if !c.store.active.Start() {
		return nil, errShuttingDown
	}
	return c.store.active.Finish, nil
}

// WorkContext uses a claim that stands for the transaction, and is never written.
func (c *bridgeCall) WorkContext() (ctx context.Context, end func()) {
	standIn := &Claim{store: c.store, row: backend.Row{Key: c.key}}
	return withClaim(c.ctx, standIn), func() {
		standIn.mu.Lock()
		defer standIn.mu.Unlock()
		standIn.endsAs = Completed
	}
}

func (c *bridgeCall) Complete(row *backend.Row, result []byte, encodeErr error) (backend.Write, error) {
	done := c.store.completion(result, encodeErr)
	return completeAtOnceWrite(row, &c.options, done), done.dropped
}

func (c *bridgeCall) Answer(row *backend.Row, refusal error) {
	_, _ = c.store.answer(c.ctx, c.started, row, refusal) // the caller has both already
}
