package idemhttp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/internal/adapter"
	"github.com/idemstore/idemstore/internal/spool"
)

// Middleware returns middleware that runs a handler once for each idempotency key, and answers
// retries from s. Nil opts gives the defaults.
//
// Scope names the caller, and each caller has keys of its own. Return something that lasts, such
// as an account's id, and not a token that may be refreshed between retries. A request with a key
// gets 403 if its scope is empty. For a service with one client, pass [Global].
//
// Middleware panics if s or scope is nil, or if opts is not valid.
func Middleware(s *idemstore.Store, scope func(*http.Request) string, opts *Options) func(http.Handler) http.Handler {
	if s == nil {
		panic("idemhttp: the store is nil")
	}
	if scope == nil {
		panic("idemhttp: scope is nil; pass a function that names the caller, or idemhttp.Global")
	}
	if opts == nil {
		opts = new(Options)
	}
	if err := opts.validate(); err != nil {
		panic("idemhttp: invalid options: " + err.Error())
	}
	complete := opts.withDefaults(s.MaxResultSize())
	return func(next http.Handler) http.Handler {
		return &guard{store: s, scope: scope, opts: complete, next: next}
	}
}

// A guard is the middleware around one handler.
type guard struct {
	store *idemstore.Store
	scope func(*http.Request) string
	opts  Options
	next  http.Handler
}

// An identity is how the store knows a request.
type identity struct {
	storeKey    string
	fingerprint []byte
}

// An attempt is a request that has a key, with what the store needs to know about it.
type attempt struct {
	identity
	scope   string
	literal identity // the one that the first release gave the request; often the same

	body     spool.Content
	note     []byte
	ttl      time.Duration // 0: the store's
	askedTTL bool          // the client sent Idempotency-TTL, and is told the outcome
	refusal  *Problem      // why it may not run the handler, though it may be replayed
	expires  time.Time     // when CheckKey stops accepting the key, if it said
}

func (g *guard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !slices.Contains(g.opts.Methods, r.Method) {
		g.passThrough(w, r)
		return
	}
	key, p := headerKey(keyFields(r), g.opts.MaxKeySize)
	switch {
	case p != nil:
		g.refuseUnread(w, r, p)
	case key != "" || g.opts.DeriveKey:
		g.serveKeyed(w, r, key)
	case g.opts.RequireKey:
		g.refuseUnread(w, r, keyMissing)
	default:
		g.passThrough(w, r)
	}
}

func (g *guard) passThrough(w http.ResponseWriter, r *http.Request) {
	if g.opts.StripKey && hasKeyField(r.Header) {
		g.callHandler(w, r, withoutKey(r))
		return
	}
	g.next.ServeHTTP(w, r)
}

// serveKeyed derives a key if key is empty.
func (g *guard) serveKeyed(w http.ResponseWriter, r *http.Request, key string) {
	a, p := g.read(w, r)
	if p != nil {
		g.refuseUnread(w, r, p)
		return
	}
	defer a.body.Close()
	a, err := g.identify(r, a, key)
	if err != nil {
		g.send(w, r, g.spoolFailed(r, err))
		return
	}
	if holds(r.Context(), g.store, a.storeKey) {
		g.serveNested(w, r, a)
		return
	}
	a = g.withNote(r, a)
	base := baseContext(r.Context())
	ctx, cancel := detach(r.Context(), base)
	defer cancel()
	granted, record, err := g.acquire(ctx, r, a)
	if err != nil {
		if p := g.answer(w, r, a, record, err); p != nil {
			g.send(w, r, p)
		}
		return
	}
	run := &run{guard: g, w: w, r: r, attempt: a, grant: granted, ctx: ctx, base: base}
	run.serve()
}

// serveNested runs the handler under the claim of an enclosing middleware, as when one guards a
// whole mux and another a single route. Claiming again would conflict with this very request.
func (g *guard) serveNested(w http.ResponseWriter, r *http.Request, a attempt) {
	claim := ClaimFrom(r.Context())
	if time.Until(a.expires) > claim.Record().TTL {
		g.logError(r, a, "cannot accept a key", errors.New("it would outlive the record of the enclosing middleware; set CheckKey there"))
		a.refusal = keyRefused
	}
	if a.refusal != nil {
		g.send(w, r, a.refusal)
		return
	}
	g.callHandler(w, r, g.handlerRequest(r.Context(), r, a.body))
}

// handlerRequest returns the copy of r that the handler gets, once r's body has been read.
func (g *guard) handlerRequest(ctx context.Context, r *http.Request, body spool.Content) *http.Request {
	inner := withBody(ctx, r, body)
	// The expectation has been met. A proxy would forward it, and relay a second 100 Continue.
	if _, expects := inner.Header["Expect"]; expects {
		inner.Header = inner.Header.Clone()
		inner.Header.Del("Expect")
	}
	if g.opts.StripKey && hasKeyField(inner.Header) {
		return withoutKey(inner)
	}
	return inner
}

// callHandler calls the handler with inner, which is a copy of r.
func (g *guard) callHandler(w http.ResponseWriter, r, inner *http.Request) {
	defer copyBack(r, inner)
	defer removeUploads(r, inner)
	g.next.ServeHTTP(w, inner)
}

// read checks and reads a request, without touching the store.
func (g *guard) read(w http.ResponseWriter, r *http.Request) (attempt, *Problem) {
	scope := g.scope(r)
	if scope == "" {
		return attempt{}, scopeMissing
	}
	asked, p := clientTTL(r.Header, g.opts.MaxClientTTL)
	if p != nil {
		return attempt{}, p
	}
	body, p := g.readBody(w, r)
	switch {
	case p == bodyConsumed && g.opts.Fingerprint != nil: // it may know where the body went
	case p == bodyConsumed:
		// All such requests would look alike, and one would be answered with another's response.
		g.opts.Logger.ErrorContext(r.Context(), "idemhttp: the request body was read before the middleware; "+
			"move the middleware outside what reads it, or set Options.Fingerprint", "path", r.URL.Path)
		return attempt{}, p
	case p != nil:
		return attempt{}, p
	}
	return attempt{scope: scope, body: body, ttl: cmp.Or(asked, g.opts.TTL), askedTTL: asked > 0}, nil
}

// identify returns a with its identities and the verdict on its key.
func (g *guard) identify(r *http.Request, a attempt, key string) (attempt, error) {
	var err error
	a.fingerprint, a.literal.fingerprint, err = fingerprints(r, a.body, &g.opts)
	if err != nil {
		return attempt{}, err
	}
	if key == "" {
		a.storeKey = derivedStoreKey(a.scope, a.fingerprint)
		a.literal.storeKey = derivedStoreKey(a.scope, a.literal.fingerprint)
		return a, nil
	}
	a.storeKey = StoreKey(a.scope, key)
	a.literal.storeKey = a.storeKey
	// The check comes last, so that a slow upload cannot carry its verdict past the record's expiry.
	if g.opts.CheckKey != nil {
		a.expires, err = g.opts.CheckKey(key, a.scope)
		if err != nil {
			a.refusal = keyRefused
		}
		if !a.expires.IsZero() {
			a.ttl = ttlBeyond(a.expires, g.opts.TTL)
		}
	}
	return a, nil
}

// maxNoteSize is the limit of idemstore.WithNote.
const maxNoteSize = 4096

func (g *guard) withNote(r *http.Request, a attempt) attempt {
	if g.opts.Note == nil || a.refusal != nil {
		return a
	}
	inner := withBody(r.Context(), r, a.body)
	defer removeUploads(r, inner)
	a.note = g.opts.Note(inner)
	if len(a.note) > maxNoteSize {
		g.logError(r, a, "cannot keep a note", fmt.Errorf("it has %d bytes, and the limit is %d", len(a.note), maxNoteSize))
		a.refusal = noteTooLarge
	}
	return a
}

// answer replays to a request that got no claim, for the reason err, or returns what to send instead.
func (g *guard) answer(w http.ResponseWriter, r *http.Request, a attempt, record idemstore.Record, err error) *Problem {
	switch {
	case errors.Is(err, idemstore.ErrMismatch):
		return keyReused
	case errors.Is(err, idemstore.ErrInProgress):
		return inProgress.after(record.Steps)
	case errors.Is(err, idemstore.ErrInterrupted):
		return outcomeUnknown
	case errors.Is(err, idemstore.ErrNotFound) && a.refusal != nil:
		return a.refusal
	case errors.Is(err, idemstore.ErrCompleted) && g.opts.RejectDuplicates:
		return duplicate.after(record.Steps)
	case errors.Is(err, idemstore.ErrCompleted):
		resp, err := decodeResponse(record.Result)
		if err == nil {
			return resp.replay(w, r)
		}
		if !errors.Is(err, errNotAResponse) {
			g.logError(r, a, "cannot replay a response", err)
		}
		return responseNotKept
	case errors.Is(err, idemstore.ErrClosed):
		// That is part of every deploy. On a new connection, the retry can reach another server.
		g.opts.Logger.InfoContext(r.Context(), "idemhttp: turned a request away", "key", a.storeKey, "error", err)
		w.Header().Set("Connection", "close")
		return storeUnavailable
	default:
		if !adapter.IsContextError(err) {
			g.logError(r, a, "cannot claim a key", err)
		}
		return storeUnavailable
	}
}

func (g *guard) logError(r *http.Request, a attempt, what string, err error) {
	g.opts.Logger.ErrorContext(r.Context(), "idemhttp: "+what, "key", a.storeKey, "error", err)
}
