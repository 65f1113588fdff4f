// Package values turns the values of guarded work into stored bytes and back.
//
// It keeps two rules. A value is encoded only if its replay will be equal to it,
// and stored bytes are decoded only into a type that they fit.
package values

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
)

// A Codec is an idemstore.Codec.
type Codec interface {
	Name() string
	Marshal(v any) ([]byte, error)
	Unmarshal(data []byte, v any) error
}

// A value of Msgpack is stored as it is. Any other codec's is in an envelope:
//
//	0xc1 | length of the name, 1 byte | the codec's name | what Marshal returned
//
// No msgpack value starts with 0xc1. So the two cannot be confused, and a reader
// that knows only msgpack fails on an envelope, whatever type it asks for.
const (
	envelopeMark = 0xc1
	maxNameSize  = 255
)

// CheckName refuses a codec whose name cannot be recorded. c may be nil.
func CheckName(c Codec) error {
	if c == nil {
		return nil
	}
	if size := len(c.Name()); size == 0 || size > maxNameSize {
		return fmt.Errorf("the name of the codec %T has %d bytes, and must have 1 to %d", c, size, maxNameSize)
	}
	return nil
}

// Encode returns the bytes to store for *v, or why it cannot be kept: c takes more
// than limit bytes for it, or would not replay it as it is.
//
// A panic in the caller's code is such a reason too, because the work behind the
// value is done and has to be recorded.
func Encode[T any](c Codec, v *T, limit int) (data []byte, err error) {
	defer recoverAs(&err)
	payload, err := marshal(c, v, limit)
	if errors.Is(err, errTooLarge) {
		return nil, err
	}
	first := reflect.ValueOf(v).Elem()
	if err != nil {
		return nil, unkept(c, first, blame(c, first, cannotEncode(err), 0))
	}
	if !isSureToReplay(c, first, payload) {
		if f := tryReplay(c, first, payload); f != nil {
			return nil, unkept(c, first, f)
		}
	}
	if _, isMsgpack := c.(Msgpack); isMsgpack {
		return payload, nil
	}
	return wrap(c.Name(), payload), nil
}

// tryReplay decodes payload as a replay would, and compares the result with first.
func tryReplay(c Codec, first reflect.Value, payload []byte) *fault {
	replay := reflect.New(first.Type())
	if err := unmarshal(c, payload, replay.Interface()); err != nil {
		return blame(c, first, cannotDecode(err), 0)
	}
	check := comparison{codec: c, format: formatOf(c)}
	return check.compare(first, replay.Elem())
}

func unkept(c Codec, v reflect.Value, f *fault) error {
	return fmt.Errorf("%v as %s: %w; change the type, or choose another Codec with WithCodec or Options.Codec", v.Type(), c.Name(), f)
}

func marshal(c Codec, v any, limit int) (payload []byte, err error) {
	defer recoverAs(&err)
	if _, isMsgpack := c.(Msgpack); isMsgpack {
		return marshalMsgpack(v, limit)
	}
	payload, err = c.Marshal(v)
	if err == nil && len(payload) > limit {
		return nil, tooLarge(limit)
	}
	return payload, err
}

// Decode returns the value that data holds. It uses the first codec that has the
// name recorded in data, among known and then the built-in ones.
func Decode[T any](data []byte, known ...Codec) (T, error) {
	var v, zero T
	c, payload, err := unwrap(data, known)
	if err != nil {
		return zero, fmt.Errorf("idemstore: %w", err)
	}
	if err := unmarshal(c, payload, &v); err != nil {
		return zero, fmt.Errorf("idemstore: the stored value is not a %v: %w", reflect.TypeFor[T](), err)
	}
	return v, nil
}

func unmarshal(c Codec, payload []byte, v any) (err error) {
	defer recoverAs(&err)
	if formatOf(c) == unknownFormat {
		payload = bytes.Clone(payload) // the codec may decode in place, or keep the bytes
	}
	return c.Unmarshal(payload, v)
}

func wrap(name string, payload []byte) []byte {
	data := make([]byte, 0, 2+len(name)+len(payload))
	data = append(data, envelopeMark, byte(len(name)))
	data = append(data, name...)
	return append(data, payload...)
}

// unwrap returns the codec that wrote data, and what it wrote.
func unwrap(data []byte, known []Codec) (c Codec, payload []byte, err error) {
	if len(data) == 0 || data[0] != envelopeMark {
		return Msgpack{}, data, nil
	}
	if len(data) < 2 || len(data) < 2+int(data[1]) {
		return nil, nil, errors.New("the stored value is not msgpack, and names no other codec")
	}
	nameEnd := 2 + int(data[1])
	name := data[2:nameEnd]
	for _, codecs := range [][]Codec{known, {JSON{}, Msgpack{}}} {
		for _, c := range codecs {
			if c.Name() == string(name) {
				return c, data[nameEnd:], nil
			}
		}
	}
	return nil, nil, fmt.Errorf("the stored value needs the codec %q: pass it in Options.Codec or WithCodec", name)
}

func recoverAs(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("panic: %v", cause)
	}
}
