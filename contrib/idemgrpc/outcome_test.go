package idemgrpc_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/contrib/idemgrpc"
	"github.com/idemstore/idemstore/contrib/idemgrpc/internal/paypb"
)

func failWith(err error) work {
	return func(context.Context) (*paypb.Receipt, error) { return nil, err }
}

func declined(t *testing.T) *status.Status {
	st, err := status.New(codes.FailedPrecondition, "declined").WithDetails(
		&errdetails.ErrorInfo{Reason: "NO_FUNDS", Metadata: map[string]string{"a": "1", "b": "2"}}, receipt)
	require.NoError(t, err)
	return st
}

func TestAFailureIsReplayedAsGRPCWouldSendIt(t *testing.T) {
	for _, failure := range []error{
		declined(t).Err(),
		fmt.Errorf("charging: %w", declined(t).Err()),
		status.Error(codes.Internal, "broken"),
		status.Error(codes.ResourceExhausted, "not UTF-8: \xff"),
		status.Error(codes.NotFound, ""),
		io.ErrUnexpectedEOF,
	} {
		s := newShop(t, idemgrpc.Options{}, failWith(failure))
		_, unguarded := s.client.Charge(t.Context(), order)
		for range 2 {
			_, err := s.charge(t.Context())
			require.Error(t, err)
			requireEqual(t, status.Convert(unguarded).Proto(), status.Convert(err).Proto())
		}
		s.requireCharges(t, 2)
	}
}

func TestAFailureThatDidNothingLetsARetryRun(t *testing.T) {
	for _, failure := range []error{
		status.Error(codes.Unauthenticated, "no"),
		status.Error(codes.PermissionDenied, "no"),
		idemstore.NotDone(status.Error(codes.Unavailable, "no")),
		idemstore.NotDone(status.Error(codes.DeadlineExceeded, "no")),
	} {
		s := newShop(t, idemgrpc.Options{}, failWith(failure))
		for range 2 {
			_, err := s.charge(t.Context())
			assert.Equal(t, status.Code(failure), status.Code(err))
			assert.Equal(t, "no", status.Convert(err).Message())
		}
		s.requireCharges(t, 2)
	}
}

func TestReleaseCodesReplaceTheDefaults(t *testing.T) {
	for code, charges := range map[codes.Code]int64{codes.Unavailable: 2, codes.PermissionDenied: 1} {
		s := newShop(t, idemgrpc.Options{ReleaseCodes: []codes.Code{codes.Unavailable}}, failWith(status.Error(code, "")))
		for range 2 {
			_, err := s.charge(t.Context())
			assert.Equal(t, code, status.Code(err))
		}
		s.requireCharges(t, charges)
	}
}

// failAfterLostStep returns err from a handler whose step got no reply.
func failAfterLostStep(err error) work {
	return func(ctx context.Context) (*paypb.Receipt, error) {
		_, _ = idemstore.Step(ctx, idemgrpc.ClaimFrom(ctx), "pay", func(context.Context) (int, error) { return 0, io.EOF })
		return nil, err
	}
}

func TestAFailureInDoubtLeavesTheKeyInterrupted(t *testing.T) {
	for name, w := range map[string]work{
		"panic":                   func(context.Context) (*paypb.Receipt, error) { panic("boom") },
		"timeout":                 failWith(fmt.Errorf("gateway: %w", context.DeadlineExceeded)),
		"DeadlineExceeded":        failWith(status.Error(codes.DeadlineExceeded, "")),
		"Canceled":                failWith(status.Error(codes.Canceled, "")),
		"Unavailable":             failWith(status.Error(codes.Unavailable, "")),
		"step, then a final code": failAfterLostStep(declined(t).Err()),
		"step, then a release":    failAfterLostStep(status.Error(codes.PermissionDenied, "")),
		"step, then NotDone":      failAfterLostStep(idemstore.NotDone(io.EOF)),
		"a completion that failed": func(ctx context.Context) (*paypb.Receipt, error) {
			_, err := idemstore.CompleteTx(idemgrpc.ClaimFrom(ctx), func(tx *idemstore.Tx) (int, error) { return 0, tx.Put("", nil) })
			return nil, err
		},
		"abandoned by the handler": func(ctx context.Context) (*paypb.Receipt, error) {
			return nil, errors.Join(io.EOF, idemgrpc.ClaimFrom(ctx).Abandon())
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShopOn(t, openStore(t, idemstore.Options{Strict: true}), idemgrpc.Options{}, w)
			_, err := s.charge(t.Context())
			require.Error(t, err)
			s.requireInDoubt(t)
		})
	}
}

// afterCancel returns a shop whose first client cancelled its call, after which the handler did w.
func afterCancel(t *testing.T, w work) *shop {
	calling, cancel := context.WithCancel(t.Context())
	defer cancel()
	s := newShop(t, idemgrpc.Options{}, func(ctx context.Context) (*paypb.Receipt, error) {
		cancel()
		<-ctx.Done()
		return w(ctx)
	})
	_, err := s.charge(calling)
	require.Equal(t, codes.Canceled, status.Code(err))
	<-s.ended
	return s
}

func TestAnyFailureAfterACancellationIsInDoubt(t *testing.T) {
	afterCancel(t, failWith(status.Error(codes.PermissionDenied, ""))).requireInDoubt(t)
}

func TestAReplyAfterACancellationIsKept(t *testing.T) {
	s := afterCancel(t, func(ctx context.Context) (*paypb.Receipt, error) {
		_ = grpc.SetHeader(ctx, metadata.Pairs("region", "eu")) // the stream is gone
		return receipt, nil
	})
	var header metadata.MD
	s.requireReceipt(t, grpc.Header(&header))
	assert.Equal(t, []string{"eu"}, header["region"])
	s.requireCharges(t, 1)
}

func TestAnyFailureAfterTheDeadlineIsInDoubt(t *testing.T) {
	s := newShop(t, idemgrpc.Options{Wait: true}, func(ctx context.Context) (*paypb.Receipt, error) {
		<-ctx.Done()
		return nil, status.Error(codes.Internal, "the gateway failed")
	})
	// On a busy machine the deadline can pass before the handler starts, which leaves the key free.
	for timeout := 100 * time.Millisecond; s.charges.Load() == 0; timeout *= 2 {
		ctx, cancel := context.WithTimeout(t.Context(), timeout)
		_, err := s.charge(ctx)
		cancel()
		require.Error(t, err)
	}
	s.requireInDoubt(t)
}

func TestAnAnswerThatIsNotRecordedIsNotSent(t *testing.T) {
	for _, failure := range []error{nil, declined(t).Err()} {
		store := openStore(t, idemstore.Options{})
		s := newShopOn(t, store, idemgrpc.Options{}, func(context.Context) (*paypb.Receipt, error) {
			assert.NoError(t, store.Close())
			return receipt, failure
		})
		_, err := s.charge(t.Context())
		requireRefusal(t, err, codes.Unknown, "OUTCOME_UNKNOWN")
	}
}

func TestAnAnswerThatIsNotKeptNeverRunsAgain(t *testing.T) {
	completeWith := func(result string) work {
		return func(ctx context.Context) (*paypb.Receipt, error) {
			return receipt, idemgrpc.ClaimFrom(ctx).Complete([]byte(result))
		}
	}
	replyWithID := func(id string) work {
		return func(context.Context) (*paypb.Receipt, error) { return &paypb.Receipt{Id: id}, nil }
	}
	for name, test := range map[string]struct {
		work  work
		first codes.Code
	}{
		"too large":      {replyWithID(strings.Repeat("x", 2000)), codes.OK},
		"not encodable":  {replyWithID("\xff"), codes.Internal},
		"foreign bytes":  {completeWith("paid"), codes.OK},
		"an empty value": {completeWith("\x80"), codes.OK},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShopOn(t, openStore(t, idemstore.Options{MaxResultSize: 1000}), idemgrpc.Options{}, test.work)
			_, err := s.charge(t.Context())
			require.Equal(t, test.first, status.Code(err))
			_, err = s.charge(t.Context())
			requireRefusal(t, err, codes.DataLoss, "ANSWER_NOT_KEPT")
			s.requireCharges(t, 1)
		})
	}
}

func TestResumeSkipsFinishedSteps(t *testing.T) {
	failures := make(chan error, 3)
	failures <- context.DeadlineExceeded
	failures <- status.Error(codes.Internal, "not final, since the first attempt is in doubt")
	failures <- nil
	store := openStore(t, idemstore.Options{Codec: idemgrpc.Codec})
	payments := make(chan struct{}, 3)
	s := newShopOn(t, store, idemgrpc.Options{Resume: true}, func(ctx context.Context) (*paypb.Receipt, error) {
		paid, err := idemstore.Step(ctx, idemgrpc.ClaimFrom(ctx), "pay", func(context.Context) (*paypb.Receipt, error) {
			payments <- struct{}{}
			return receipt, nil
		})
		return paid, errors.Join(err, <-failures)
	})
	for range 2 {
		_, err := s.charge(t.Context())
		require.Error(t, err)
	}
	s.requireReceipt(t)
	s.requireReceipt(t)
	assert.Len(t, payments, 1)
}

// interrupt returns a shop with an interrupted call, and a reconciler's claim on it.
func interrupt(t *testing.T) (*shop, *idemstore.Claim) {
	s := newShop(t, idemgrpc.Options{}, failWith(context.DeadlineExceeded))
	_, err := s.charge(t.Context())
	require.Equal(t, codes.DeadlineExceeded, status.Code(err))
	claim, _, err := s.store.Reclaim(t.Context(), idemgrpc.StoreKey("acme", "k"))
	require.NoError(t, err)
	return s, claim
}

func TestAReconcilerStoresAStatus(t *testing.T) {
	s, claim := interrupt(t)
	result, err := idemgrpc.StatusResult(declined(t))
	require.NoError(t, err)
	require.NoError(t, claim.Complete(result))
	_, err = s.charge(t.Context())
	assert.Len(t, status.Convert(err).Details(), 2)
	assert.Equal(t, codes.FailedPrecondition, status.Code(err))
	s.requireCharges(t, 1)

	_, err = idemgrpc.StatusResult(nil)
	assert.ErrorContains(t, err, "OK")
	_, err = idemgrpc.Result(nil)
	assert.ErrorContains(t, err, "not a protobuf message")
}

func TestAReplyIsReplayedAfterItsTypeIsRenamed(t *testing.T) {
	file := protodesc.ToFileDescriptorProto(paypb.File_pay_proto)
	file.Package, file.Dependency, file.Service = new("old"), nil, nil
	file.MessageType = file.MessageType[1:]
	old, err := protodesc.NewFile(file, nil)
	require.NoError(t, err)
	reply := dynamicpb.NewMessage(old.Messages().ByName("Receipt"))
	require.NoError(t, proto.Unmarshal(marshal(t, receipt), reply))

	s, claim := interrupt(t)
	result, err := idemgrpc.Result(reply)
	require.NoError(t, err)
	require.NoError(t, claim.Complete(result))
	s.requireReceipt(t)
}

func TestTheStoredFormIsFixed(t *testing.T) {
	const stored = "\x82\xa4grpc\x01\xa5reply\x82\xa4type\xd9\x28type.googleapis.com/idemgrpc.pay.Receipt" +
		"\xa5value\xc4\x09\x0a\x04ch_1\x10\xf4\x03"
	s, claim := interrupt(t)
	require.NoError(t, claim.Complete([]byte(stored)))
	s.requireReceipt(t)
}
