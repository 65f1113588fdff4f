// Package codec holds the msgpack encodings of records, steps and callers' values.
//
// A record or a step is an array. Fields are only ever added at the end: a
// decoder ignores those it does not know, and leaves missing ones zero.
package codec

import (
	"bytes"
	"io"
	"sync"
	"time"

	"github.com/vmihailenco/msgpack/v5"
)

// A Body is a record apart from its key, state and expiry.
type Body struct {
	TTL         time.Duration
	Started     time.Time
	Attempts    int
	Result      []byte
	Fingerprint []byte
	Dropped     bool
	Steps       []string // of a completed record, which no longer needs their values
	Owner       Owner    // of a record that is not completed
	Note        []byte
}

// An Owner identifies a claim.
type Owner struct {
	Store uint64 // random; names the owner's lock file
	Claim uint64 // counts that store's claims
}

// A Step is a finished step.
type Step struct {
	Name    string
	Value   []byte
	Dropped bool
}

// A writer collects fields. Writing to a buffer cannot fail.
type writer struct {
	*msgpack.Encoder
	buf bytes.Buffer
}

var writers = sync.Pool{New: func() any {
	w := new(writer)
	w.Encoder = msgpack.NewEncoder(&w.buf)
	return w
}}

func newWriter(fields, size int) *writer {
	w := writers.Get().(*writer)
	w.buf = *bytes.NewBuffer(make([]byte, 0, size))
	_ = w.EncodeArrayLen(fields)
	return w
}

func (w *writer) finish() []byte {
	b := w.buf.Bytes()
	w.buf = bytes.Buffer{}
	writers.Put(w)
	return b
}

// Encode returns b's encoding, without the trailing fields that are zero.
func (b *Body) Encode() []byte {
	fields := 5
	if b.Note != nil {
		fields = 11
	} else if b.Owner != (Owner{}) {
		fields = 10
	} else if b.Dropped || len(b.Steps) > 0 {
		fields = 8
	} else if b.Fingerprint != nil {
		fields = 6
	}
	w := newWriter(fields, 56+len(b.Result)+len(b.Fingerprint)+len(b.Note))
	_ = w.EncodeInt(int64(b.TTL))
	_ = w.EncodeInt(b.Started.Unix())
	_ = w.EncodeInt(int64(b.Started.Nanosecond()))
	_ = w.EncodeInt(int64(b.Attempts))
	_ = w.EncodeBytes(b.Result)
	if fields >= 6 {
		_ = w.EncodeBytes(b.Fingerprint)
	}
	if fields >= 8 {
		_ = w.EncodeBool(b.Dropped)
		_ = w.EncodeArrayLen(len(b.Steps))
		for _, name := range b.Steps {
			_ = w.EncodeString(name)
		}
	}
	if fields >= 10 {
		_ = w.EncodeUint(b.Owner.Store)
		_ = w.EncodeUint(b.Owner.Claim)
	}
	if fields >= 11 {
		_ = w.EncodeBytes(b.Note)
	}
	return w.finish()
}

// Encode returns s's encoding.
func (s *Step) Encode() []byte {
	w := newWriter(3, 16+len(s.Name)+len(s.Value))
	_ = w.EncodeString(s.Name)
	_ = w.EncodeBytes(s.Value)
	_ = w.EncodeBool(s.Dropped)
	return w.finish()
}

// A reader yields the fields of an array, and zero values once they have run
// out or one has failed.
type reader struct {
	dec    *msgpack.Decoder
	src    bytes.Reader
	data   []byte
	fields int
	err    error
}

var readers = sync.Pool{New: func() any {
	r := new(reader)
	r.dec = msgpack.NewDecoder(&r.src)
	return r
}}

func newReader(data []byte) *reader {
	r := readers.Get().(*reader)
	r.src.Reset(data)
	r.data = data
	r.fields, r.err = r.dec.DecodeArrayLen()
	return r
}

func (r *reader) finish() error {
	err := r.err
	r.src.Reset(nil)
	r.data = nil
	readers.Put(r)
	return err
}

func field[T any](r *reader, decode func(*msgpack.Decoder) (T, error)) (v T) {
	if r.err == nil && r.fields > 0 {
		r.fields--
		v, r.err = decode(r.dec)
	}
	return v
}

// bytes returns a part of the input. Left to itself, msgpack would allocate
// whatever length the input claims.
func (r *reader) bytes() []byte {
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

// Decode sets b from data, and keeps slices of it.
func (b *Body) Decode(data []byte) error {
	r := newReader(data)
	*b = Body{
		TTL:         time.Duration(field(r, (*msgpack.Decoder).DecodeInt64)),
		Started:     time.Unix(field(r, (*msgpack.Decoder).DecodeInt64), field(r, (*msgpack.Decoder).DecodeInt64)),
		Attempts:    field(r, (*msgpack.Decoder).DecodeInt),
		Result:      r.bytes(),
		Fingerprint: r.bytes(),
		Dropped:     field(r, (*msgpack.Decoder).DecodeBool),
	}
	for n := field(r, (*msgpack.Decoder).DecodeArrayLen); n > 0 && r.err == nil; n-- {
		r.fields++
		b.Steps = append(b.Steps, string(r.bytes()))
	}
	b.Owner = Owner{field(r, (*msgpack.Decoder).DecodeUint64), field(r, (*msgpack.Decoder).DecodeUint64)}
	b.Note = r.bytes()
	return r.finish()
}

// Decode sets s from data, and keeps slices of it.
func (s *Step) Decode(data []byte) error {
	r := newReader(data)
	*s = Step{Name: string(r.bytes()), Value: r.bytes(), Dropped: field(r, (*msgpack.Decoder).DecodeBool)}
	return r.finish()
}
