package idemgrpc

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/anypb"
)

// fingerprint returns the same bytes for calls of one method with equal requests.
//
// Deterministic marshalling is not enough. Its order may change with the library's
// version, it puts unknown fields last, so that a replica which knows a new field
// disagrees with one that does not, and it leaves the content of an Any as the
// client wrote it. So its output is put in an order of our own.
func fingerprint(method string, request proto.Message) ([]byte, error) {
	wire, err := deterministic.Marshal(request)
	if err != nil {
		return nil, fmt.Errorf("encoding the request: %w", err)
	}
	payload := protowire.AppendString(nil, method)
	return append(payload, canonical(wire, request.ProtoReflect().Descriptor(), 0)...), nil
}

var deterministic = proto.MarshalOptions{Deterministic: true, AllowPartial: true}

// maxDepth bounds the cost, since each level copies those below it. Deeper messages
// keep the library's order.
const maxDepth = 32

type wireField struct {
	number     protowire.Number
	encoded    []byte // with its tag
	isMapEntry bool
}

// canonical returns an encoded message with its fields in order of number, the
// entries of its maps in order of their bytes, and likewise the messages inside it.
// Bytes that do not parse stay as they are.
func canonical(wire []byte, message protoreflect.MessageDescriptor, depth int) []byte {
	if depth > maxDepth {
		return wire
	}
	if message.FullName() == "google.protobuf.Any" {
		return canonicalAny(wire, depth)
	}
	var fields []wireField
	for rest := wire; len(rest) > 0; {
		number, wireType, size := protowire.ConsumeField(rest)
		if size < 0 {
			return wire
		}
		field := wireField{number: number, encoded: rest[:size]}
		known := message.Fields().ByNumber(number)
		if known != nil && known.Kind() == protoreflect.MessageKind && wireType == protowire.BytesType {
			field.encoded = canonicalField(field.encoded, known.Message(), depth)
			field.isMapEntry = known.IsMap()
		}
		fields = append(fields, field)
		rest = rest[size:]
	}
	slices.SortStableFunc(fields, compareFields)
	sorted := make([]byte, 0, len(wire))
	for _, field := range fields {
		sorted = append(sorted, field.encoded...)
	}
	return sorted
}

func compareFields(a, b wireField) int {
	if a.number == b.number && a.isMapEntry && b.isMapEntry {
		return bytes.Compare(a.encoded, b.encoded)
	}
	return cmp.Compare(a.number, b.number)
}

// canonicalField takes a whole field that holds a message.
func canonicalField(field []byte, message protoreflect.MessageDescriptor, depth int) []byte {
	_, _, tagSize := protowire.ConsumeTag(field)
	content, _ := protowire.ConsumeBytes(field[tagSize:])
	return protowire.AppendBytes(bytes.Clone(field[:tagSize]), canonical(content, message, depth+1))
}

// canonicalAny leaves an Any as it is if its type is not in this program.
func canonicalAny(wire []byte, depth int) []byte {
	var packed anypb.Any
	if proto.Unmarshal(wire, &packed) != nil {
		return wire
	}
	content, err := packed.UnmarshalNew()
	if err != nil {
		return wire
	}
	value, err := deterministic.Marshal(content)
	if err != nil {
		return wire
	}
	packed.Value = canonical(value, content.ProtoReflect().Descriptor(), depth+1)
	repacked, err := deterministic.Marshal(&packed)
	if err != nil {
		return wire
	}
	return repacked
}
