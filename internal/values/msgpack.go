package values

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"reflect"
	"runtime"
	"sync"

	"github.com/vmihailenco/msgpack/v5"
)

// Msgpack is the default codec.
type Msgpack struct{}

// Name returns "msgpack".
func (Msgpack) Name() string { return "msgpack" }

// Marshal is msgpack.Marshal, but returns an error for a value that contains itself.
func (Msgpack) Marshal(v any) ([]byte, error) { return marshalMsgpack(v, math.MaxInt) }

// Unmarshal is msgpack.Unmarshal, but returns an error for data that does not fit v.
func (Msgpack) Unmarshal(data []byte, v any) error {
	if v == nil {
		return errors.New("msgpack: nothing to decode into")
	}
	if misfit := checkMsgpackFit(data, reflect.TypeOf(v)); misfit != nil {
		return misfit
	}
	return unmarshalMsgpack(data, v)
}

// unmarshalMsgpack is msgpack.Unmarshal without its allocation, which pays for some of
// the check. It uses no decoder again that has failed: with each false length that one
// meets, its buffer grows by a quarter.
func unmarshalMsgpack(data []byte, v any) error {
	d := decoders.Get().(*decoder)
	d.input.Reset(data)
	d.Reset(&d.input)
	if err := d.Decode(v); err != nil {
		return err
	}
	d.input.Reset(nil)
	decoders.Put(d)
	return nil
}

type decoder struct {
	*msgpack.Decoder
	input bytes.Reader
}

var decoders = sync.Pool{New: func() any { return &decoder{Decoder: msgpack.NewDecoder(nil)} }}

// marshalMsgpack encodes v in at most limit bytes.
func marshalMsgpack(v any, limit int) ([]byte, error) {
	out := &bounded{data: make([]byte, 0, 128), limit: limit}
	enc := msgpack.GetEncoder()
	enc.Reset(out)
	err := enc.Encode(v)
	msgpack.PutEncoder(enc)
	return out.data, err
}

// A bounded writer stops an encoding that is too long or too deep. msgpack would
// follow a cycle until the stack overflows, which cannot be recovered from.
type bounded struct {
	data  []byte
	limit int
}

const (
	maxFrames  = 100_000
	checkEvery = 32 << 10 // bytes between two looks at the stack
)

var (
	errTooLarge = errors.New("its encoding is over the limit")
	errTooDeep  = errors.New("it contains itself, or is nested too deeply")
)

func tooLarge(limit int) error { return fmt.Errorf("%w of %d bytes", errTooLarge, limit) }

// WriteByte spares msgpack the wrapper that it would allocate.
func (b *bounded) WriteByte(c byte) error {
	_, err := b.Write([]byte{c})
	return err
}

func (b *bounded) Write(p []byte) (int, error) {
	size := len(b.data) + len(p)
	if size > b.limit {
		return 0, tooLarge(b.limit)
	}
	if size/checkEvery != len(b.data)/checkEvery && runtime.Callers(maxFrames, make([]uintptr, 1)) > 0 {
		return 0, errTooDeep
	}
	b.data = append(b.data, p...)
	return len(p), nil
}
