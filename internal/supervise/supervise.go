// Package supervise runs goroutines that call a user's code. If that code panics
// or exits its goroutine, the others are told to stop and can still wind down.
package supervise

import (
	"context"
	"errors"
	"log/slog"
	"runtime/debug"
	"sync"
	"sync/atomic"
)

// ErrNoReturn is why a group stops when the user's code does not return.
var ErrNoReturn = errors.New("idemstore: the batch's function did not return")

// A Group is a set of goroutines that stop together.
type Group struct {
	// Stopping ends when the group's context does, or Stop is called.
	Stopping context.Context
	// Stop tells the group to wind down. The first cause is kept.
	Stop context.CancelCauseFunc

	parent     context.Context
	goroutines sync.WaitGroup
	firstPanic atomic.Pointer[caughtPanic]
}

type caughtPanic struct {
	value any
	stack []byte
}

// NewGroup returns a group that stops when ctx ends.
func NewGroup(ctx context.Context) *Group {
	g := &Group{parent: ctx}
	g.Stopping, g.Stop = context.WithCancelCause(ctx)
	return g
}

// Go runs loop on a goroutine. If that is ended by runtime.Goexit, the group
// stops and another goroutine runs loop again, to wind it down.
func (g *Group) Go(loop func()) {
	g.goroutines.Go(func() {
		returned := false
		defer func() {
			if !returned {
				g.Stop(ErrNoReturn)
				g.Go(loop)
			}
		}()
		loop()
		returned = true
	})
}

// Protect runs the user's code, and stops the group if that panics.
func (g *Group) Protect(fn func()) {
	defer func() {
		if value := recover(); value != nil {
			g.firstPanic.CompareAndSwap(nil, &caughtPanic{value, debug.Stack()})
			g.Stop(ErrNoReturn)
		}
	}()
	fn()
}

// Panicked reports whether Protect has caught a panic.
func (g *Group) Panicked() bool { return g.firstPanic.Load() != nil }

// Wait waits for the goroutines, and returns why the group stopped, if it did. A
// panic that was caught is logged with its stack, and carries on in the caller.
func (g *Group) Wait(logger *slog.Logger) error {
	g.goroutines.Wait()
	defer g.Stop(nil)
	if caught := g.firstPanic.Load(); caught != nil {
		logger.Error("idemstore: panic in a batch", "panic", caught.value, "stack", string(caught.stack))
		panic(caught.value)
	}
	cause := context.Cause(g.Stopping)
	if cause == nil || errors.Is(cause, g.parent.Err()) {
		return cause
	}
	return errors.Join(cause, g.parent.Err())
}
