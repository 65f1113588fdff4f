package idemgrpc

import (
	"context"
	"errors"
	"fmt"

	"github.com/vmihailenco/msgpack/v5"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/emptypb"
)

// An answer is the stored form of a call's end: a reply, or a status that is not OK.
// It is always in msgpack, which every store reads whatever its codec.
type answer struct {
	Version int `msgpack:"grpc"`

	Reply *packedMessage `msgpack:"reply,omitempty"`

	// The status is taken apart, since protobuf refuses a text that is not UTF-8.
	Code    int32           `msgpack:"code,omitempty"`
	Message string          `msgpack:"message,omitempty"`
	Details []packedMessage `msgpack:"details,omitempty"`

	Header  metadata.MD `msgpack:"header,omitempty"`
	Trailer metadata.MD `msgpack:"trailer,omitempty"`
}

const answerVersion = 1

// A packedMessage is a google.protobuf.Any.
type packedMessage struct {
	TypeURL string `msgpack:"type"`
	Value   []byte `msgpack:"value"`
}

// Result returns a result that the interceptor replays as reply, which must have
// the method's reply type. Pass it to the Complete of a claim, such as one from
// Reclaim, or to a transaction that completes the claim.
func Result(reply proto.Message) ([]byte, error) {
	return answer{}.encode(reply, nil)
}

// StatusResult is [Result] for a call that has failed for good: retries get st,
// with its details. Its code must not be OK.
func StatusResult(st *status.Status) ([]byte, error) {
	if st.Err() == nil {
		return nil, errors.New("idemgrpc: the status is OK; use Result for a reply")
	}
	return answer{}.encode(nil, st)
}

// encode returns the result for a with st, or with reply if st is nil.
func (a answer) encode(reply any, st *status.Status) ([]byte, error) {
	a.Version = answerVersion
	if st != nil {
		wire := st.Proto()
		a.Code, a.Message = wire.GetCode(), wire.GetMessage()
		for _, detail := range wire.GetDetails() {
			a.Details = append(a.Details, packedMessage{detail.GetTypeUrl(), detail.GetValue()})
		}
		return msgpack.Marshal(&a)
	}
	message, err := asMessage(reply)
	if err != nil {
		return nil, err
	}
	packed, err := anypb.New(message)
	if err != nil {
		return nil, fmt.Errorf("idemgrpc: encoding the reply: %w", err)
	}
	a.Reply = &packedMessage{packed.GetTypeUrl(), packed.GetValue()}
	return msgpack.Marshal(&a)
}

// contents returns either the reply or the status.
func (a *answer) contents(ctx context.Context) (reply any, st *status.Status, err error) {
	switch {
	case a.Version != answerVersion, a.Code == 0 && a.Reply == nil:
		return nil, nil, errors.New("the key was completed without a Result of this version")
	case a.Code != 0:
		wire := &statuspb.Status{Code: a.Code, Message: a.Message}
		for _, detail := range a.Details {
			wire.Details = append(wire.Details, detail.asAny())
		}
		return nil, status.FromProto(wire), nil
	}
	message, err := a.Reply.asAny().UnmarshalNew()
	if errors.Is(err, protoregistry.NotFound) && wantsWireFormat(ctx) {
		// The type is dynamic, or has been renamed. As unknown fields, its bytes go out unchanged.
		message = &emptypb.Empty{}
		err = proto.Unmarshal(a.Reply.Value, message)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("reading a %s: %w", a.Reply.TypeURL, err)
	}
	return protoadapt.MessageV1Of(message), nil, nil
}

func (m *packedMessage) asAny() *anypb.Any { return &anypb.Any{TypeUrl: m.TypeURL, Value: m.Value} }

// wantsWireFormat reports whether the client reads binary protobuf, and not JSON, say.
func wantsWireFormat(ctx context.Context) bool {
	types := metadata.ValueFromIncomingContext(ctx, "content-type")
	return len(types) == 1 && (types[0] == "application/grpc" || types[0] == "application/grpc+proto")
}

// asMessage accepts the same values as gRPC's own codec.
func asMessage(v any) (proto.Message, error) {
	switch v := v.(type) {
	case protoadapt.MessageV2:
		return v, nil
	case protoadapt.MessageV1:
		return protoadapt.MessageV2Of(v), nil
	}
	return nil, fmt.Errorf("idemgrpc: a %T is not a protobuf message", v)
}
