// Package idemecho is echo middleware that runs each request with an Idempotency-Key header once,
// and answers its retries with the stored response. This module is for echo v4.
//
//	guard := idemecho.Middleware(store, accountOf, nil)
//	e.POST("/orders", createOrder, authenticate, guard)
//
// It has the rules and options of [idemhttp]. A handler's error still goes to outer middleware and
// to HTTPErrorHandler, and what they write is what is stored. A handler finds its claim with
// idemhttp.ClaimFrom(c.Request().Context()).
package idemecho

import (
	"context"
	"net/http"

	"github.com/labstack/echo/v4"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idemhttp"
	"github.com/idemstore/idemstore/internal/adapter"
)

// Middleware is [idemhttp.Middleware] for echo. Put it after authentication. Scope names the caller,
// and each caller has keys of its own.
//
// It panics if s or scope is nil, or if opts is not valid. Nil opts gives the defaults.
func Middleware(s *idemstore.Store, scope func(echo.Context) string, opts *idemhttp.Options) echo.MiddlewareFunc {
	if scope == nil {
		panic("idemecho: scope is nil; pass a function that names the caller")
	}
	guard := idemhttp.Middleware(s, func(r *http.Request) string { return scope(Context(r)) }, withReadableBody(opts))
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			call := &call{c: c, next: next}
			call.request = c.Request().WithContext(context.WithValue(c.Request().Context(), contextKey{}, c))
			guard(call).ServeHTTP(c.Response(), call.request)
			return call.err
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
		defer c.SetRequest(c.Request())
		c.SetRequest(r)
		return note(r)
	}
	return &changed
}

type contextKey struct{}

// Context returns echo's context for a request that [Middleware] has passed to a function in its
// options, such as Note. It returns nil for a request that has not come through Middleware.
func Context(r *http.Request) echo.Context {
	c, _ := r.Context().Value(contextKey{}).(echo.Context)
	return c
}

// A call is one request's handler, in the form that idemhttp guards.
type call struct {
	c       echo.Context
	next    echo.HandlerFunc
	request *http.Request // as idemhttp is given it
	err     error
}

func (call *call) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := call.c
	if r != call.request {
		original := c.Request()
		c.SetRequest(r)
		defer func() { c.SetRequest(adapter.AfterHandler(original, c.Request())) }()
	}
	recorder, claimed := w.(adapter.Recorder)
	if !claimed {
		call.err = call.next(c)
		return
	}

	outer, inner := c.Response(), echo.NewResponse(recorder, c.Echo())
	inner.Status = outer.Status
	c.SetResponse(inner)
	// The inner response stays in place if outer code may yet write, so that the recorder sees that.
	mayBeWritten := false
	defer func() {
		if !mayBeWritten {
			c.SetResponse(outer)
		}
	}()
	call.err = call.next(c)
	mayBeWritten = call.err != nil || !inner.Committed
	adapter.Return(recorder, call.err)
}
