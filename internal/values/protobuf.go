package values

import (
	"fmt"
	"reflect"
	"strings"
)

// This file knows protobuf's generated messages, without importing protobuf.

// isProtobufBookkeeping knows the fields of a generated message that change when
// it is merely encoded.
func isProtobufBookkeeping(strct reflect.Type, field string) bool {
	_, isMessage := reflect.PointerTo(strct).MethodByName("ProtoMessage")
	return isMessage && (field == "state" || field == "sizeCache" || strings.HasPrefix(field, "XXX_"))
}

// printsAsMessage reports whether t's String method is a generated message's. A
// struct that embeds a message has that method too, but not this first field.
func printsAsMessage(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && t.NumField() > 0 &&
		t.Field(0).Type.PkgPath() == "google.golang.org/protobuf/internal/impl" &&
		reflect.PointerTo(t).Implements(reflect.TypeFor[fmt.Stringer]())
}

// equalMessages compares two messages by their text, which has every field that is
// set. In memory one message has several forms: the opaque API holds an empty list
// as nil or behind a pointer, and may decode a field only when it is first read.
func equalMessages(a, b reflect.Value) bool {
	text := func(message reflect.Value) string {
		return addressable(message).Addr().Interface().(fmt.Stringer).String()
	}
	return text(a) == text(b)
}
