package embedded

import (
	"bytes"
	"io"
	"sync"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/idemstore/idemstore/internal/backend"
)

// A record's body and a step are msgpack arrays. Fields are only ever added at the
// end: a decoder ignores those it does not know, and takes missing ones as zero.
//
//	body   0     TTL in nanoseconds
//	       1, 2  start of the latest attempt: Unix seconds, nanoseconds
//	       3     attempts
//	       4     result
//	       5     fingerprint
//	       6     whether the result was dropped
//	       7     names of the steps, once completed
//	       8, 9  the token, unless completed: owner, serial
//	       10    note
//	step   0     name
//	       1     value
//	       2     whether the value was dropped

// A fieldWriter collects fields. Writing to a buffer cannot fail.
type fieldWriter struct {
	*msgpack.Encoder
	buf bytes.Buffer
}

var fieldWriters = sync.Pool{New: func() any {
	w := new(fieldWriter)
	w.Encoder = msgpack.NewEncoder(&w.buf)
	return w
}}

func newFieldWriter(fields, size int) *fieldWriter {
	w := fieldWriters.Get().(*fieldWriter)
	w.buf = *bytes.NewBuffer(make([]byte, 0, size))
	_ = w.EncodeArrayLen(fields)
	return w
}

func (w *fieldWriter) finish() []byte {
	b := w.buf.Bytes()
	w.buf = bytes.Buffer{}
	fieldWriters.Put(w)
	return b
}

// encodeBody leaves out the trailing fields that are zero.
func encodeBody(c *backend.Content, token backend.Token) []byte {
	var stepNames []string
	if c.State == backend.Completed {
		stepNames, token = c.StepNames, backend.Token{}
	}
	fields := 5
	switch {
	case c.Note != nil:
		fields = 11
	case token != backend.Token{}:
		fields = 10
	case c.ResultDropped || len(stepNames) > 0:
		fields = 8
	case c.Fingerprint != nil:
		fields = 6
	}
	w := newFieldWriter(fields, 56+len(c.Result)+len(c.Fingerprint)+len(c.Note))
	_ = w.EncodeInt(int64(c.TTL))
	_ = w.EncodeInt(c.StartedAt.Unix())
	_ = w.EncodeInt(int64(c.StartedAt.Nanosecond()))
	_ = w.EncodeInt(int64(c.Attempts))
	_ = w.EncodeBytes(c.Result)
	if fields >= 6 {
		_ = w.EncodeBytes(c.Fingerprint)
	}
	if fields >= 8 {
		_ = w.EncodeBool(c.ResultDropped)
		_ = w.EncodeArrayLen(len(stepNames))
		for _, name := range stepNames {
			_ = w.EncodeString(name)
		}
	}
	if fields >= 10 {
		_ = w.EncodeUint(token.Owner)
		_ = w.EncodeUint(token.Serial)
	}
	if fields >= 11 {
		_ = w.EncodeBytes(c.Note)
	}
	return w.finish()
}

func encodeStep(s backend.Step) []byte {
	w := newFieldWriter(3, 16+len(s.Name)+len(s.Value))
	_ = w.EncodeString(s.Name)
	_ = w.EncodeBytes(s.Value)
	_ = w.EncodeBool(s.ValueDropped)
	return w.finish()
}

// A fieldReader yields the fields of an array, and zero values once they have run
// out or one has failed.
type fieldReader struct {
	dec    *msgpack.Decoder
	src    bytes.Reader
	data   []byte
	fields int
	err    error
}

var fieldReaders = sync.Pool{New: func() any {
	r := new(fieldReader)
	r.dec = msgpack.NewDecoder(&r.src)
	return r
}}

func newFieldReader(data []byte) *fieldReader {
	r := fieldReaders.Get().(*fieldReader)
	r.src.Reset(data)
	r.data = data
	r.fields, r.err = r.dec.DecodeArrayLen()
	return r
}

func (r *fieldReader) finish() error {
	err := r.err
	r.src.Reset(nil)
	r.data = nil
	fieldReaders.Put(r)
	return err
}

func field[T any](r *fieldReader, decode func(*msgpack.Decoder) (T, error)) (v T) {
	if r.err == nil && r.fields > 0 {
		r.fields--
		v, r.err = decode(r.dec)
	}
	return v
}

func (r *fieldReader) int() int64   { return field(r, (*msgpack.Decoder).DecodeInt64) }
func (r *fieldReader) uint() uint64 { return field(r, (*msgpack.Decoder).DecodeUint64) }
func (r *fieldReader) bool() bool   { return field(r, (*msgpack.Decoder).DecodeBool) }

// bytes returns a part of the input. Left to itself, msgpack would allocate
// whatever length the input claims.
func (r *fieldReader) bytes() []byte {
	if r.fields <= 0 {
		return nil
	}
	n := field(r, (*msgpack.Decoder).DecodeBytesLen)
	if r.err == nil && n > r.src.Len() {
		r.err = io.ErrUnexpectedEOF
	}
	if r.err != nil || n < 0 {
		return nil
	}
	start := len(r.data) - r.src.Len()
	_, r.err = r.src.Seek(int64(n), io.SeekCurrent)
	return r.data[start : start+n : start+n]
}

func (r *fieldReader) strings() (all []string) {
	for n := field(r, (*msgpack.Decoder).DecodeArrayLen); n > 0 && r.err == nil; n-- {
		r.fields++
		all = append(all, string(r.bytes()))
	}
	return all
}

// decodeBody returns content that has no state, and keeps slices of data.
func decodeBody(data []byte) (c backend.Content, token backend.Token, err error) {
	r := newFieldReader(data)
	c.TTL = time.Duration(r.int())
	c.StartedAt = time.Unix(r.int(), r.int())
	c.Attempts = int(r.int())
	c.Result = r.bytes()
	c.Fingerprint = r.bytes()
	c.ResultDropped = r.bool()
	c.StepNames = r.strings()
	token = backend.Token{Owner: r.uint(), Serial: r.uint()}
	c.Note = r.bytes()
	return c, token, r.finish()
}

// decodeStep keeps a slice of data.
func decodeStep(data []byte) (backend.Step, error) {
	r := newFieldReader(data)
	step := backend.Step{Name: string(r.bytes()), Value: r.bytes(), ValueDropped: r.bool()}
	return step, r.finish()
}
