package doubt_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/idemstore/idemstore/internal/doubt"
)

// aggregate is a join of the kind that package errors cannot see into.
type aggregate []error

func (aggregate) Error() string     { return "several errors" }
func (a aggregate) Errors() []error { return a }

// detailed lists some errors, and wraps another.
type detailed struct {
	aggregate
	cause error
}

func (d detailed) Unwrap() error { return d.cause }

// notGRPC has a method of gRPC's name that is no status.
type notGRPC struct{ error }

func (notGRPC) GRPCStatus() int { return 4 }

// Real gRPC statuses and killed children are tried in integration/values.
func TestMayHaveLanded(t *testing.T) {
	declined := doubt.NotDone(io.EOF)
	for _, tc := range []struct {
		err                   error
		byDefault, withStrict bool
	}{
		{syscall.ECONNREFUSED, false, true},
		{errors.New("rpc error: code = DeadlineExceeded desc = context deadline exceeded"), false, true},
		{errors.New("signal: killed"), false, true},
		{notGRPC{io.EOF}, false, true},
		{aggregate{}, false, true},
		{exec.ErrWaitDelay, true, true},
		{aggregate{io.EOF, context.Canceled}, true, true},
		{&url.Error{Err: fmt.Errorf("read: %w", os.ErrDeadlineExceeded)}, true, true},
		{&url.Error{Err: doubt.NotDone(os.ErrDeadlineExceeded)}, false, false},
		{errors.Join(declined, declined), false, false},
		{detailed{aggregate{io.EOF}, context.DeadlineExceeded}, true, true},
		{detailed{aggregate{declined}, io.EOF}, false, true},
		{detailed{nil, declined}, false, false},
		{aggregate{nil, declined}, false, false},
		{doubt.NotDone(errors.Join(io.EOF, context.Canceled)), false, false},
		{errors.Join(doubt.NotDone(context.Canceled), io.EOF), false, true},
		{fmt.Errorf("%w, then %w", declined, context.Canceled), true, true},
	} {
		assert.Equal(t, tc.byDefault, doubt.MayHaveLanded(t.Context(), tc.err, false), "%T %[1]v", tc.err)
		assert.Equal(t, tc.withStrict, doubt.MayHaveLanded(t.Context(), tc.err, true), "strict: %T %[1]v", tc.err)
	}
}
