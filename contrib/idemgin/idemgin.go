// Package idemgin is gin middleware that runs each request with an Idempotency-Key header once, and
// answers its retries with the stored response.
//
//	guard := idemgin.Middleware(store, func(c *gin.Context) string { return c.GetString("account") }, nil)
//	engine.POST("/orders", authenticate, guard, createOrder)
//
// It has the rules and options of [idemhttp]. What it stores is what the client got, also when a
// handler only calls c.Error and outer middleware writes the answer. A handler finds its claim with
// idemhttp.ClaimFrom(c.Request.Context()).
package idemgin

import (
	"context"
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idemhttp"
	"github.com/idemstore/idemstore/internal/adapter"
)

// Middleware is [idemhttp.Middleware] for gin. It guards the handlers that come after it, so put it
// after authentication. Scope names the caller, and each caller has keys of its own.
//
// It panics if s or scope is nil, or if opts is not valid. Nil opts gives the defaults.
func Middleware(s *idemstore.Store, scope func(*gin.Context) string, opts *idemhttp.Options) gin.HandlerFunc {
	if scope == nil {
		panic("idemgin: scope is nil; pass a function that names the caller")
	}
	guard := idemhttp.Middleware(s, func(r *http.Request) string { return scope(Context(r)) }, withReadableBody(opts))
	return func(c *gin.Context) {
		call := &call{c: c, outer: c.Writer}
		call.request = c.Request.WithContext(context.WithValue(c.Request.Context(), contextKey{}, c))
		guard(call).ServeHTTP(call.outer, call.request)
		switch {
		case !call.ran:
			c.Abort()
			c.Writer.WriteHeaderNow() // so that outer middleware knows of an answer without a body
		case call.writer != nil:
			call.writer.handOver(c)
		}
	}
}

// withReadableBody lets Note read the body through the framework's context, whose own request has
// been read to its end by then.
func withReadableBody(opts *idemhttp.Options) *idemhttp.Options {
	if opts == nil || opts.Note == nil {
		return opts
	}
	changed, note := *opts, opts.Note
	changed.Note = func(r *http.Request) []byte {
		c := Context(r)
		original := c.Request
		c.Request = r
		defer func() { c.Request = original }()
		return note(r)
	}
	return &changed
}

type contextKey struct{}

// Context returns gin's context for a request that [Middleware] has passed to a function in its
// options, such as Note. It returns nil for a request that has not come through Middleware.
func Context(r *http.Request) *gin.Context {
	c, _ := r.Context().Value(contextKey{}).(*gin.Context)
	return c
}

// A call is the rest of one request's handlers, in the form that idemhttp guards.
type call struct {
	c       *gin.Context
	outer   gin.ResponseWriter
	request *http.Request // as idemhttp is given it

	ran    bool
	writer *writer // nil unless the handlers ran under a claim of this middleware's
}

func (call *call) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := call.c
	call.ran = true
	if r != call.request {
		original := c.Request
		c.Request = r
		defer func() { c.Request = adapter.AfterHandler(original, c.Request) }()
	}
	recorder, claimed := w.(adapter.Recorder)
	if !claimed {
		c.Next()
		return
	}

	call.writer = newWriter(call.outer, recorder)
	c.Writer = call.writer
	returned := false
	defer func() {
		if !returned {
			c.Writer = call.outer
			// For some panics Recovery chooses no status, and gin would send 200.
			c.Status(http.StatusInternalServerError)
		}
	}()
	c.Next()
	returned = true

	failure := c.Errors.Last()
	recorder.Postpone(call.writer.chosen || failure != nil && !adapter.IsContextError(failure.Err))
}
