package values

import (
	"errors"
	"fmt"
	"math"
	"runtime"

	"github.com/vmihailenco/msgpack/v5"
)

// Msgpack is the default codec.
type Msgpack struct{}

// Name returns "msgpack".
func (Msgpack) Name() string { return "msgpack" }

// Marshal is msgpack.Marshal, but returns an error for a value that contains itself.
func (Msgpack) Marshal(v any) ([]byte, error) { return marshalMsgpack(v, math.MaxInt) }

// Unmarshal is msgpack.Unmarshal.
func (Msgpack) Unmarshal(data []byte, v any) error { return msgpack.Unmarshal(data, v) }

// marshalMsgpack encodes v in at most limit bytes.
func marshalMsgpack(v any, limit int) ([]byte, error) {
	out := &bounded{limit: limit}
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

func (b *bounded) Write(p []byte) (int, error) {
	size := len(b.data) + len(p)
	if size > b.limit {
		return 0, fmt.Errorf("its encoding is over the limit of %d bytes", b.limit)
	} else if size/checkEvery != len(b.data)/checkEvery && runtime.Callers(maxFrames, make([]uintptr, 1)) > 0 {
		return 0, errors.New("it contains itself, or is nested too deeply")
	}
	b.data = append(b.data, p...)
	return len(p), nil
}
