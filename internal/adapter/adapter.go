// Package adapter is what package idemhttp shares with its adapters for web frameworks, in which a
// handler may leave its answer for outer code to write.
package adapter

import (
	"context"
	"errors"
	"net/http"
)

// A Recorder is the writer that the middleware gives to a handler that runs under a claim.
type Recorder interface {
	http.ResponseWriter

	// CloseNotify is that of http.CloseNotifier.
	CloseNotify() <-chan bool

	// Succeed says that the handler is about to return without an error, so that no outer code
	// will answer for it.
	Succeed()

	// Postpone says that the handler is about to return, and that its answer is yet to be written
	// to this writer. The claim stays open until then. It does nothing if the answer has begun.
	//
	// decided is whether the handler has chosen a status or an error. If it has not, and its
	// context has ended, it has given up.
	Postpone(decided bool)

	// ExpectBody says that the next status is followed at once by a Write.
	ExpectBody()

	// Awaiting reports whether the middleware has returned and still expects an answer.
	Awaiting() bool

	// LeaveUnrendered says that nobody has rendered the handler's error, so that the awaited status
	// is the framework's default of success. If the work is in doubt, the outcome is then unknown.
	LeaveUnrendered()

	// Divert makes w the writer to which an awaited answer is passed on.
	Divert(w http.ResponseWriter)
}

// Return tells recorder what a handler has returned, in a framework that renders errors later.
func Return(recorder Recorder, err error) {
	if err == nil {
		recorder.Succeed()
	} else {
		recorder.Postpone(!IsContextError(err))
	}
}

// IsContextError reports whether err says no more than that a context has ended.
func IsContextError(err error) bool {
	return errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
}

// AfterHandler returns the request that outer middleware is to find in the framework's context.
// It is outer, with the context values that inner code has added. inner's context would not do,
// since it ends when the middleware returns.
func AfterHandler(outer, inner *http.Request) *http.Request {
	return outer.WithContext(withValues{outer.Context(), context.WithoutCancel(inner.Context())})
}

type withValues struct {
	context.Context
	values context.Context
}

func (c withValues) Value(key any) any {
	if value := c.values.Value(key); value != nil {
		return value
	}
	return c.Context.Value(key)
}
