package values_test

import (
	"context"
	"reflect"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/shopspring/decimal"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/idemstore/idemstore"
)

// chargeTwice asks twice for a charge that returns v, and requires that the ledger
// has one and that the first caller got v.
func chargeTwice[T any](t *testing.T, codec idemstore.Codec, v T) (replay T, firstErr, replayErr error) {
	s := newStore(t, idemstore.Options{Codec: codec})
	ledger := 0
	charge := func(context.Context, *idemstore.Claim) (T, error) { ledger++; return v, nil }
	first, _, firstErr := idemstore.Do(t.Context(), s, "k", charge)
	replay, _, replayErr = idemstore.Do(t.Context(), s, "k", charge)
	require.Equal(t, 1, ledger)
	require.Equal(t, v, first)
	return replay, firstErr, replayErr
}

func TestAOneofIsReportedByTheBuiltInCodecs(t *testing.T) {
	for _, codec := range []idemstore.Codec{idemstore.Msgpack, idemstore.JSON} {
		type choice structpb.Value // without the JSON methods that few messages have
		type reply struct {
			ID     string
			Status *choice
		}
		_, firstErr, replayErr := chargeTwice(t, codec, reply{"r1", (*choice)(structpb.NewStringValue("paid"))})
		require.ErrorIs(t, firstErr, idemstore.ErrResultDropped)
		require.ErrorIs(t, replayErr, idemstore.ErrResultDropped)
		assert.ErrorContains(t, firstErr, "field Status.Kind")
		assert.ErrorContains(t, firstErr, "Codec")
	}
}

// protobuf is a codec for a T that is a pointer to a message.
type protobuf struct{}

func (protobuf) Name() string { return "protobuf" }

func (protobuf) Marshal(v any) ([]byte, error) {
	return proto.Marshal(reflect.ValueOf(v).Elem().Interface().(proto.Message))
}

func (protobuf) Unmarshal(data []byte, v any) error {
	message := reflect.ValueOf(v).Elem()
	message.Set(reflect.New(message.Type().Elem()))
	return proto.Unmarshal(data, message.Interface().(proto.Message))
}

func replaysMessage[M proto.Message](t *testing.T, codec idemstore.Codec, want M) {
	t.Helper()
	proto.Size(want) // fills the message's caches
	got, firstErr, replayErr := chargeTwice(t, codec, want)
	require.NoError(t, firstErr)
	require.NoError(t, replayErr)
	assert.True(t, proto.Equal(want, got))
}

func TestMessagesReplay(t *testing.T) {
	oneofs, err := structpb.NewValue(map[string]any{"paid": true, "lines": []any{1, "a", nil}})
	require.NoError(t, err)
	replaysMessage(t, protobuf{}, oneofs)
	replaysMessage(t, protobuf{}, &emptypb.Empty{})
	replaysMessage(t, idemstore.JSON, oneofs)
	replaysMessage(t, idemstore.Msgpack, timestamppb.New(time.Unix(5, 6)))
}

func TestDecimalsAndUUIDsReplay(t *testing.T) {
	type receipt struct {
		ID         uuid.UUID
		Total, Tax decimal.Decimal
		Refund     decimal.NullDecimal
	}
	want := receipt{ID: uuid.Max, Total: decimal.RequireFromString("19.90")}
	for _, codec := range []idemstore.Codec{idemstore.Msgpack, idemstore.JSON} {
		got, firstErr, replayErr := chargeTwice(t, codec, want)
		require.NoError(t, firstErr)
		require.NoError(t, replayErr)
		assert.Equal(t, want.ID, got.ID)
		assert.Equal(t, "19.90", got.Total.StringFixed(2))
	}
}
