package idemgrpc_test

import (
	"context"
	"crypto/sha256"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/contrib/idemgrpc"
	"github.com/idemstore/idemstore/contrib/idemgrpc/internal/paypb"
)

func marshal(t *testing.T, m proto.Message) []byte {
	wire, err := proto.Marshal(m)
	require.NoError(t, err)
	return wire
}

func pack(t *testing.T, m proto.Message) *anypb.Any {
	packed, err := anypb.New(m)
	require.NoError(t, err)
	return packed
}

func TestMapsMatchInAnyOrderEvenInsideAnAny(t *testing.T) {
	labels := map[string]string{}
	for i := range 50 {
		labels[strconv.Itoa(i)] = "x"
	}
	s := newShop(t, idemgrpc.Options{}, succeed)
	for range 20 { // each encoding has the map in another order
		request := &paypb.ChargeRequest{Labels: labels, Extra: pack(t, &paypb.ChargeRequest{Labels: labels})}
		_, err := s.client.Charge(withKey(t.Context(), "k"), request)
		require.NoError(t, err)
	}
	s.requireCharges(t, 1)
}

func TestRequestsThatDifferNeverMatch(t *testing.T) {
	deep := func(cents int64) *paypb.ChargeRequest {
		request := &paypb.ChargeRequest{Cents: cents}
		for range 200 {
			request = &paypb.ChargeRequest{Extra: pack(t, request)}
		}
		return request
	}
	withUnknown := func(wire string) *paypb.ChargeRequest {
		request := &paypb.ChargeRequest{}
		request.ProtoReflect().SetUnknown([]byte(wire))
		return request
	}
	const chargeType = "type.googleapis.com/idemgrpc.pay.ChargeRequest"
	requests := []*paypb.ChargeRequest{
		{},
		{Tip: new(int64(0))},
		{Source: &paypb.ChargeRequest_Card{Card: "1"}},
		{Source: &paypb.ChargeRequest_Iban{Iban: "1"}},
		{Items: []string{"a", "b"}},
		{Items: []string{"b", "a"}},
		{Labels: map[string]string{"a": "1", "b": "2"}},
		{Labels: map[string]string{"a": "2", "b": "1"}},
		{Extra: pack(t, &emptypb.Empty{})},
		{Extra: pack(t, &paypb.Receipt{})},
		{Extra: &anypb.Any{TypeUrl: "other/Type", Value: []byte{1}}},
		{Extra: &anypb.Any{TypeUrl: "other/Type", Value: []byte{2}}},
		{Extra: &anypb.Any{TypeUrl: chargeType, Value: []byte{0xff}}},
		// Of a oneof's fields the last one counts.
		{Extra: &anypb.Any{TypeUrl: chargeType, Value: []byte("\x12\x01a\x1a\x01b")}},
		{Extra: &anypb.Any{TypeUrl: chargeType, Value: []byte("\x1a\x01b\x12\x01a")}},
		withUnknown("\x78\x01"),
		withUnknown("\x78\x02"),
		deep(1),
		deep(2),
	}
	s := newShop(t, idemgrpc.Options{}, succeed)
	for i, first := range requests {
		ctx := withKey(t.Context(), strconv.Itoa(i))
		for range 2 {
			_, err := s.client.Charge(ctx, first)
			require.NoError(t, err)
		}
		for _, other := range requests[i+1:] {
			_, err := s.client.Charge(ctx, other)
			requireRefusal(t, err, codes.InvalidArgument, "KEY_REUSED")
		}
	}
	s.requireCharges(t, int64(len(requests)))
}

// Stored fingerprints must match after an upgrade, and on a replica that does not
// know the request's fields yet.
func TestTheFingerprintIsTheMethodAndTheFieldsInOrder(t *testing.T) {
	const method = paypb.Payments_Charge_FullMethodName
	want := sha256.Sum256(slices.Concat([]byte{byte(len(method))}, []byte(method), []byte("\x0a\x0217\x12\x044242\x20\xf4\x03")))

	unknownFields := &emptypb.Empty{}
	require.NoError(t, proto.Unmarshal(marshal(t, order), unknownFields))
	for _, request := range []proto.Message{order, unknownFields} {
		store := openStore(t, idemstore.Options{})
		intercept := idemgrpc.UnaryServerInterceptor(store, accountOf, nil)
		ctx := metadata.NewIncomingContext(t.Context(), metadata.Pairs("idempotency-key", "k"))
		_, err := intercept(ctx, request, &grpc.UnaryServerInfo{FullMethod: method},
			func(context.Context, any) (any, error) { return receipt, nil })
		require.NoError(t, err)
		record, err := store.Get(ctx, idemgrpc.StoreKey("acme", "k"))
		require.NoError(t, err)
		assert.Equal(t, want[:], record.Fingerprint)
	}
}
