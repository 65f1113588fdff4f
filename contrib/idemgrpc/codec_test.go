package idemgrpc_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/contrib/idemgrpc"
	"github.com/idemstore/idemstore/contrib/idemgrpc/internal/paypb"
)

func do[T any](t *testing.T, store *idemstore.Store, v T) (T, bool, error) {
	return idemstore.Do(t.Context(), store, "k", func(context.Context, *idemstore.Claim) (T, error) { return v, nil })
}

func replayOf[T any](t *testing.T, v T) T {
	t.Helper()
	store := openStore(t, idemstore.Options{Codec: idemgrpc.Codec})
	_, _, err := do(t, store, v)
	require.NoError(t, err)
	got, replayed, err := do(t, store, *new(T))
	require.NoError(t, err)
	require.True(t, replayed)
	return got
}

func TestTheCodecKeepsMessagesWhole(t *testing.T) {
	tree, err := structpb.NewValue(map[string]any{"paid": true, "lines": []any{1, "a", nil}})
	require.NoError(t, err)
	unknownFields := &emptypb.Empty{}
	require.NoError(t, proto.Unmarshal(marshal(t, order), unknownFields))
	zeroes := &paypb.ChargeRequest{Source: &paypb.ChargeRequest_Iban{}, Tip: new(int64(0)), Items: []string{}}
	opaque := paypb.Statement_builder{Account: "acme", Receipts: []*paypb.Receipt{receipt}, Debit: new(int64(5))}.Build()

	requireEqual(t, receipt, replayOf(t, receipt))
	requireEqual(t, tree, replayOf(t, tree))
	requireEqual(t, unknownFields, replayOf(t, unknownFields))
	requireEqual(t, zeroes, replayOf(t, zeroes))
	requireEqual(t, opaque, replayOf(t, opaque))
	requireEqual(t, &paypb.Receipt{}, replayOf(t, &paypb.Receipt{}))
	requireEqual(t, receipt, replayOf[proto.Message](t, receipt))
}

// The opaque API holds an unset list, an empty one and a decoded one in different ways.
func TestTheCodecKeepsAnOpaqueMessageWithAnEmptyList(t *testing.T) {
	for _, receipts := range [][]*paypb.Receipt{nil, {}} {
		built := paypb.Statement_builder{Account: "acme", Receipts: receipts}.Build()
		requireEqual(t, built, replayOf(t, built))

		set := &paypb.Statement{}
		set.SetReceipts(receipts)
		requireEqual(t, set, replayOf(t, set))
	}
}

func TestAnOpaqueMessageThatWouldLoseAFieldIsNotKept(t *testing.T) {
	type reply struct {
		ID        int
		Statement *paypb.Statement
	}
	statement := paypb.Statement_builder{Debit: new(int64(0))}.Build()
	_, _, err := do(t, openStore(t, idemstore.Options{Codec: idemgrpc.Codec}), reply{Statement: statement})
	require.ErrorIs(t, err, idemstore.ErrResultDropped)
	assert.ErrorContains(t, err, "field Statement")
}

func TestTheCodecKeepsOtherValues(t *testing.T) {
	type line struct{ Item string }
	assert.Equal(t, "ch_1", replayOf(t, "ch_1"))
	assert.Equal(t, []line{{"tea"}}, replayOf(t, []line{{"tea"}}))
	assert.Nil(t, replayOf[*paypb.Receipt](t, nil))
	assert.Nil(t, replayOf[proto.Message](t, nil))
}

func TestTheCodecNeverMisreads(t *testing.T) {
	store := openStore(t, idemstore.Options{Codec: idemgrpc.Codec})
	_, _, err := do(t, store, receipt)
	require.NoError(t, err)
	_, _, err = do(t, store, order)
	assert.ErrorContains(t, err, "it is a idemgrpc.pay.Receipt")
	_, _, err = do(t, store, "text")
	assert.ErrorContains(t, err, "it is a idemgrpc.pay.Receipt")

	_, _, err = do(t, openStore(t, idemstore.Options{Codec: idemgrpc.Codec}), []*paypb.Receipt{receipt})
	assert.ErrorIs(t, err, idemstore.ErrResultDropped)
}
