package idemgrpc

import (
	"errors"
	"fmt"
	"reflect"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/idemstore/idemstore"
)

// Codec stores a pointer to a generated message as protobuf, so that it keeps its
// oneofs, optional fields and unknown fields. The message's name is kept too, and
// reading it as another message is an error.
//
// Any other value is stored as by [idemstore.Msgpack], so Codec can serve a whole
// store as Options.Codec. That includes a struct or slice that holds messages: if
// one has a oneof set, the value is not kept. Wrap them in a message instead.
var Codec idemstore.Codec = codec{}

type codec struct{}

// A stored value starts with a byte that says what follows.
const (
	protobufMark = 'p' // a google.protobuf.Any
	msgpackMark  = 'm'
)

func (codec) Name() string { return "protobuf" }

func (codec) Marshal(v any) ([]byte, error) {
	message, ok := reflect.ValueOf(v).Elem().Interface().(proto.Message)
	if !ok || !message.ProtoReflect().IsValid() {
		data, err := idemstore.Msgpack.Marshal(v)
		return append([]byte{msgpackMark}, data...), err
	}
	packed, err := anypb.New(message)
	if err != nil {
		return nil, err
	}
	return proto.MarshalOptions{}.MarshalAppend([]byte{protobufMark}, packed)
}

func (codec) Unmarshal(data []byte, v any) error {
	switch {
	case len(data) > 0 && data[0] == msgpackMark:
		return idemstore.Msgpack.Unmarshal(data[1:], v)
	case len(data) == 0 || data[0] != protobufMark:
		return errors.New("it was not written by idemgrpc.Codec")
	}
	var packed anypb.Any
	if err := proto.Unmarshal(data[1:], &packed); err != nil {
		return err
	}
	message, err := packed.UnmarshalNew()
	if err != nil {
		return fmt.Errorf("it is a %s: %w", packed.MessageName(), err)
	}
	target := reflect.ValueOf(v).Elem()
	if !reflect.TypeOf(message).AssignableTo(target.Type()) {
		return fmt.Errorf("it is a %s", packed.MessageName())
	}
	target.Set(reflect.ValueOf(message))
	return nil
}
