package idemgrpc_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/contrib/idemgrpc"
	"github.com/idemstore/idemstore/contrib/idemgrpc/internal/paypb"
)

func TestAReplyIsReplayedWithItsMetadataUnderAnyCodec(t *testing.T) {
	for _, codec := range []idemstore.Codec{idemstore.Msgpack, idemstore.JSON, idemgrpc.Codec} {
		s := newShopOn(t, openStore(t, idemstore.Options{Codec: codec}), idemgrpc.Options{}, func(ctx context.Context) (*paypb.Receipt, error) {
			return receipt, errors.Join(
				grpc.SetHeader(ctx, metadata.Pairs("region", "eu")),
				grpc.SendHeader(ctx, metadata.Pairs("region", "west")),
				grpc.SetTrailer(ctx, metadata.Pairs("cost-bin", "\xff\x00")))
		})
		for _, replayed := range [][]string{nil, {"true"}} {
			var header, trailer metadata.MD
			s.requireReceipt(t, grpc.Header(&header), grpc.Trailer(&trailer))
			assert.Equal(t, replayed, header["idempotent-replayed"])
			assert.Equal(t, []string{"eu", "west"}, header["region"])
			assert.Equal(t, []string{"\xff\x00"}, trailer["cost-bin"])
		}
		s.requireCharges(t, 1)
	}
}

func TestRacingClientsChargeOncePerKey(t *testing.T) {
	const keys = 20
	s := newShop(t, idemgrpc.Options{Wait: true}, succeed)
	var clients sync.WaitGroup
	for i := range 10 * keys {
		clients.Go(func() {
			got, err := s.client.Charge(withKey(t.Context(), strconv.Itoa(i%keys)), order)
			assert.NoError(t, err)
			assert.True(t, proto.Equal(receipt, got))
		})
	}
	clients.Wait()
	s.requireCharges(t, keys)
}

func TestADuplicateOfARunningCall(t *testing.T) {
	started, finish := make(chan struct{}), make(chan struct{})
	s := newShop(t, idemgrpc.Options{}, func(context.Context) (*paypb.Receipt, error) {
		close(started)
		<-finish
		return receipt, nil
	})
	go s.charge(t.Context()) //nolint:errcheck // its answer is checked through the replay
	<-started
	release := sync.OnceFunc(func() { close(finish) })
	defer release()

	_, err := s.charge(t.Context())
	requireRefusal(t, err, codes.Aborted, "IN_PROGRESS")

	patient := newShopOn(t, s.store, idemgrpc.Options{Wait: true}, succeed)
	brief, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err = patient.charge(brief)
	require.Equal(t, codes.DeadlineExceeded, status.Code(err))

	release()
	patient.requireReceipt(t)
	patient.requireCharges(t, 0)
}

func TestAKeyBelongsToOneScopeMethodAndRequest(t *testing.T) {
	s := newShop(t, idemgrpc.Options{}, succeed)
	s.requireReceipt(t)
	ctx := withKey(t.Context(), "k")

	_, err := s.client.Charge(ctx, &paypb.ChargeRequest{Order: "18"})
	requireRefusal(t, err, codes.InvalidArgument, "KEY_REUSED")
	_, err = s.client.Refund(ctx, order)
	requireRefusal(t, err, codes.InvalidArgument, "KEY_REUSED")
	_, err = s.client.Charge(metadata.AppendToOutgoingContext(ctx, "account", ""), order)
	requireRefusal(t, err, codes.PermissionDenied, "SCOPE_MISSING")
	s.requireCharges(t, 1)

	for _, account := range []string{"globex", strings.Repeat("/", 2000)} {
		_, err = s.client.Charge(metadata.AppendToOutgoingContext(ctx, "account", account), order)
		require.NoError(t, err)
	}
	s.requireCharges(t, 3)
}

func TestStoreKeysAreFixed(t *testing.T) {
	assert.Equal(t, "grpc/acme/order-17/", idemgrpc.StoreKey("acme", "order-17"))
	assert.Equal(t, "grpc/acme/", idemgrpc.StoreKey("acme", ""))
	assert.NotEqual(t, idemgrpc.StoreKey("a/b", "c"), idemgrpc.StoreKey("a", "b/c"))
	assert.Equal(t, "grpc/%00global/k/", idemgrpc.StoreKey(idemgrpc.Global(t.Context()), "k"))
}

func TestBadKeysAreRefused(t *testing.T) {
	s := newShop(t, idemgrpc.Options{}, succeed)
	for _, ctx := range []context.Context{
		withKey(t.Context(), ""),
		withKey(t.Context(), "k,k"),
		withKey(t.Context(), strings.Repeat("k", 256)),
		withKey(withKey(t.Context(), "a"), "b"),
	} {
		_, err := s.client.Charge(ctx, order)
		requireRefusal(t, err, codes.InvalidArgument, "KEY_INVALID")
	}
	s.requireCharges(t, 0)

	s.requireReceipt(t)
	for _, ctx := range []context.Context{withKey(withKey(t.Context(), "k"), "k"), withKey(t.Context(), " k ")} {
		_, err := s.client.Charge(ctx, order)
		require.NoError(t, err)
	}
	s.requireCharges(t, 1)
}

func TestWhichCallsAreGuarded(t *testing.T) {
	open := newShop(t, idemgrpc.Options{}, succeed)
	for range 2 {
		_, err := open.client.Charge(t.Context(), order)
		require.NoError(t, err)
	}
	open.requireCharges(t, 2)

	s := newShop(t, idemgrpc.Options{RequireKey: true, Methods: []string{paypb.Payments_Refund_FullMethodName}}, succeed)
	_, err := s.client.Refund(t.Context(), order)
	requireRefusal(t, err, codes.InvalidArgument, "KEY_MISSING")
	s.requireReceipt(t)
	s.requireReceipt(t)
	s.requireCharges(t, 2)
}

func TestTheInterceptorMayBeChainedTwice(t *testing.T) {
	store := openStore(t, idemstore.Options{})
	s := newShopOn(t, store, idemgrpc.Options{}, succeed, idemgrpc.UnaryServerInterceptor(store, accountOf, nil))
	s.requireReceipt(t)
	s.requireReceipt(t)
	s.requireCharges(t, 1)
}

func TestNormalizeAndTTL(t *testing.T) {
	withoutTime := func(_ string, request proto.Message) proto.Message {
		charge := proto.CloneOf(request.(*paypb.ChargeRequest))
		charge.SentAt = 0
		return charge
	}
	s := newShop(t, idemgrpc.Options{Normalize: withoutTime, TTL: time.Hour}, succeed)
	for sentAt := range int64(2) {
		_, err := s.client.Charge(withKey(t.Context(), "k"), &paypb.ChargeRequest{SentAt: sentAt})
		require.NoError(t, err)
	}
	s.requireCharges(t, 1)
	record, err := s.store.Get(t.Context(), idemgrpc.StoreKey("acme", "k"))
	require.NoError(t, err)
	assert.Equal(t, time.Hour, record.TTL)
}

func TestACallThatCannotBeGuardedDoesNotRun(t *testing.T) {
	for _, opts := range []idemgrpc.Options{
		{Note: func(context.Context, string, proto.Message) []byte { return make([]byte, 4097) }},
		{Normalize: func(string, proto.Message) proto.Message { return nil }},
	} {
		s := newShop(t, opts, succeed)
		_, err := s.charge(t.Context())
		requireRefusal(t, err, codes.Internal, "CALL_UNGUARDABLE")
		s.requireCharges(t, 0)
	}
	largestNote := func(context.Context, string, proto.Message) []byte { return make([]byte, 4096) }
	newShop(t, idemgrpc.Options{Note: largestNote}, succeed).requireReceipt(t)

	s := newShop(t, idemgrpc.Options{}, succeed)
	require.NoError(t, s.store.Shutdown(t.Context()))
	_, err := s.charge(t.Context())
	requireRefusal(t, err, codes.Unavailable, "STORE_UNAVAILABLE")
	s.requireCharges(t, 0)
}

func TestInvalidOptionsPanic(t *testing.T) {
	store := openStore(t, idemstore.Options{})
	for _, opts := range []idemgrpc.Options{
		{TTL: -1},
		{Methods: []string{"Charge"}},
		{Methods: []string{"/shop.Payments/*"}},
		{ReleaseCodes: []codes.Code{codes.DeadlineExceeded}},
	} {
		assert.Panics(t, func() { idemgrpc.UnaryServerInterceptor(store, idemgrpc.Global, &opts) }, "%+v", opts)
	}
	assert.Panics(t, func() { idemgrpc.UnaryServerInterceptor(store, nil, nil) })
}
