// Package doubt judges whether work that returned an error may have had its
// effect all the same. It looks at an error's types, never at its text.
package doubt

import (
	"context"
	"errors"
	"os/exec"
	"reflect"
	"slices"
)

// NotDone marks err as a failure that had no effect. It returns nil for nil.
func NotDone(err error) error {
	if err == nil {
		return nil
	}
	return &notDone{err}
}

type notDone struct{ cause error }

func (e *notDone) Error() string { return e.cause.Error() }
func (e *notDone) Unwrap() error { return e.cause }

// MayHaveLanded reports whether work that ran under ctx and failed with err
// might have had its effect. If strict is set, only [NotDone] rules that out.
func MayHaveLanded(ctx context.Context, err error, strict bool) bool {
	if strict || ctx.Err() != nil {
		return !isNotDone(err)
	}
	return wasCutShort(err)
}

// isNotDone reports whether NotDone covers all of err. Of joined errors each
// needs the mark: that one call did nothing says nothing of another.
func isNotDone(err error) bool {
	if _, marked := err.(*notDone); marked { //nolint:errorlint // errors.As would accept one branch of a join
		return true
	}
	wrapped := causes(err)
	for _, cause := range wrapped {
		if !isNotDone(cause) {
			return false
		}
	}
	return len(wrapped) > 0
}

// wasCutShort reports whether any error in err's tree, outside what NotDone
// covers, says that the caller stopped waiting or the worker was stopped.
//
// It asks each error by itself. errors.As would stop at the first of a type, such
// as a url.Error, whose Timeout method answers only for its direct cause.
func wasCutShort(err error) bool {
	if isNotDone(err) {
		return false
	}
	if isTimeoutOrCancel(err) || isGRPCTimeoutOrCancel(err) || isKilledChild(err) {
		return true
	}
	return slices.ContainsFunc(causes(err), wasCutShort)
}

// causes returns the errors that err wraps directly.
func causes(err error) []error {
	single := errors.Unwrap(err)
	var all []error
	switch err := err.(type) { //nolint:errorlint // this is the unwrapping
	case interface{ Unwrap() []error }:
		all = err.Unwrap()
	case interface{ WrappedErrors() []error }: // hashicorp/go-multierror, whose Unwrap hides its members
		all = err.WrappedErrors()
		if len(all) == 0 {
			all = []error{single}
		}
	case interface{ Errors() []error }: // Kubernetes' Aggregate, or details beside a cause
		all = slices.Concat(err.Errors(), []error{single})
	default:
		all = []error{single}
	}
	return slices.DeleteFunc(slices.Clone(all), func(cause error) bool { return cause == nil })
}

func isTimeoutOrCancel(err error) bool {
	if timeout, ok := err.(interface{ Timeout() bool }); ok && timeout.Timeout() {
		return true
	}
	// With ErrWaitDelay the child has succeeded, and only its output was cut off.
	return is(err, context.Canceled) || is(err, context.DeadlineExceeded) || is(err, exec.ErrWaitDelay)
}

// is is errors.Is without the unwrapping.
func is(err, target error) bool {
	if matcher, ok := err.(interface{ Is(error) bool }); ok && matcher.Is(target) {
		return true
	}
	return err == target //nolint:errorlint // the caller walks the tree
}

// Status codes that the gRPC protocol fixes.
const (
	grpcCanceled         = 1
	grpcDeadlineExceeded = 4
)

// isGRPCTimeoutOrCancel evaluates err.GRPCStatus().Code(). It takes reflection,
// since an interface with that method would have to import gRPC to name its result.
func isGRPCTimeoutOrCancel(err error) bool {
	// A constant name in each MethodByName lets the linker drop other unused methods.
	status, ok := callGetter(reflect.ValueOf(err).MethodByName("GRPCStatus"))
	if !ok || status.IsZero() {
		return false
	}
	code, ok := callGetter(status.MethodByName("Code"))
	return ok && code.CanUint() && (code.Uint() == grpcCanceled || code.Uint() == grpcDeadlineExceeded)
}

// callGetter calls method if it exists, takes nothing and returns one value.
func callGetter(method reflect.Value) (result reflect.Value, ok bool) {
	if !method.IsValid() || method.Type().NumIn() != 0 || method.Type().NumOut() != 1 {
		return reflect.Value{}, false
	}
	return method.Call(nil)[0], true
}

// processState is the part of os.ProcessState that an exec.ExitError, or an
// error that embeds one, is known by.
type processState interface {
	Exited() bool
	ExitCode() int // -1 after death by a signal
}

func isKilledChild(err error) bool {
	child, ok := err.(processState)
	return ok && child.ExitCode() == -1
}
