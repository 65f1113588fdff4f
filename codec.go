package idemstore

import (
	"github.com/idemstore/idemstore/internal/values"
)

// A Codec turns the values of [Do], [Step], [DoTx] and [CompleteTx] into bytes
// and back. It must be safe for concurrent use.
//
// A value is kept only if it would replay as it is. Otherwise the work is recorded
// without it, and its caller gets the value with an [ErrResultDropped] that names
// the field at fault. A replay may differ only in these ways:
//
//   - It lacks fields that the codec is told to skip, and unexported fields that
//     stand beside exported ones.
//   - A time is the same instant in another zone, and an error from package errors
//     or fmt has only its text.
//   - A value with no exported fields has another form that its Equal or Cmp accepts.
//   - An empty slice or map may be nil, and the other way round.
//   - Inside an interface a value keeps its content but not its type: a number or
//     string may have another, a list be a []any, a struct or map be a map[string]any,
//     and a value with a marshaler be what that wrote.
type Codec interface {
	// Name is kept with each value, and picks the codec that reads it: the
	// call's, the store's or a built-in one. If none has that name, reading is
	// an error. It has 1 to 255 bytes, and must change if the encoding does.
	Name() string
	// Marshal encodes the value that v points to.
	Marshal(v any) ([]byte, error)
	// Unmarshal decodes data into the zero value that v points to.
	Unmarshal(data []byte, v any) error
}

var (
	// Msgpack is the default codec. It follows github.com/vmihailenco/msgpack/v5,
	// which reads msgpack tags, ignores JSON's tags and methods, and replays times
	// in the local zone.
	Msgpack Codec = values.Msgpack{}
	// JSON follows encoding/json, with its tags and methods. A time keeps its offset.
	JSON Codec = values.JSON{}
)

// WithCodec stores this call's value with c in place of [Options.Codec], and so
// too the values of its claim's steps and of [CompleteTx].
func WithCodec(c Codec) Option {
	return func(options beginOptions) beginOptions {
		options.codec = c
		return options
	}
}

// valueCompletion returns the ending that stores *v.
func valueCompletion[T any](s *Store, codec Codec, v *T) ending {
	done := s.completion(values.Encode(codec, v, s.opts.MaxResultSize))
	done.isValue = true
	return done
}

// decodeValue reads a stored value with the codec that wrote it, which may be the
// call's or the store's.
func decodeValue[T any](s *Store, codec Codec, data []byte) (T, error) {
	return values.Decode[T](data, codec, s.opts.Codec)
}
