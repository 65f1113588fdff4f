package values

import (
	"bytes"
	"math"
	"reflect"

	"github.com/vmihailenco/msgpack/v5"
)

// checkMsgpackFit returns nil unless decoding data as a t would silently change it.
//
// Every replay pays for this, so it reads the bytes in place. Doing it through a
// msgpack.Decoder would cost as much as the decoding itself.
func checkMsgpackFit(data []byte, t reflect.Type) *fault {
	r := msgpackReader{data: data}
	f := r.check(msgpackFormat.shapeOf(t))
	switch {
	case r.lost:
		return nil
	case f == nil && r.pos < len(data):
		return faultf("is followed by %d more bytes, so it is not one msgpack value", len(data)-r.pos)
	}
	return f
}

type msgpackReader struct {
	data []byte
	pos  int // of the next token
	// lost is set at a value of another kind than its type's. That is the decoder's
	// to judge: it will refuse, unless the type has a function from msgpack.Register.
	lost bool
}

// giveUp ends the walk with no verdict.
func (r *msgpackReader) giveUp() *fault {
	r.lost = true
	return &fault{}
}

// check reads one value that is to be decoded into s.
func (r *msgpackReader) check(s *shape) *fault {
	if s.readsStream {
		return r.skipStream(s)
	}
	start := r.pos
	t, f := r.next()
	if f != nil {
		return f
	}
	switch {
	case s.kind == reflect.Invalid, s.kind == reflect.Interface, t.kind == nilToken, t.kind == extensionToken:
		return r.skip(t.children())
	case t.kind == mapToken && s.kind == reflect.Struct:
		return r.checkStruct(s, t.length, start)
	case t.kind == mapToken && s.kind == reflect.Map:
		return r.checkMap(s, t.length)
	case t.kind == arrayToken && s.kind == reflect.Struct:
		return r.checkTuple(s, t.length)
	case t.kind == arrayToken && (s.kind == reflect.Slice || s.kind == reflect.Array):
		return r.checkList(s, t.length)
	case t.kind == mapToken, t.kind == arrayToken, s.kind == reflect.Struct, s.kind == reflect.Map:
		return r.giveUp()
	case t.kind == integerToken:
		return s.checkInteger(t.negative, t.magnitude)
	case t.kind == bytesToken:
		return s.checkLength(t.length)
	}
	return nil
}

func (r *msgpackReader) checkList(s *shape, n int) *fault {
	for i := range n {
		if f := r.check(s.elem); f != nil {
			return f.atIndex(i)
		}
	}
	return s.checkLength(n)
}

func (r *msgpackReader) checkMap(s *shape, n int) *fault {
	for range n {
		start := r.pos
		f := r.check(s.key)
		if f == nil {
			f = r.check(s.elem)
		}
		if f != nil {
			var key any
			_ = unmarshalMsgpack(r.data[start:], &key) // a key that stays nil is shown as an ellipsis
			return f.atKey(reflect.ValueOf(key))
		}
	}
	return nil
}

// checkStruct reads n fields of a struct whose encoding begins at start.
func (r *msgpackReader) checkStruct(s *shape, n, start int) *fault {
	common := false
	for i := range n {
		key, ok := r.shortString()
		if !ok {
			t, f := r.next()
			if f != nil {
				return f
			}
			if t.kind != bytesToken {
				return r.giveUp()
			}
			key = r.data[r.pos-t.length : r.pos]
		}
		field := s.field(i, key)
		if field == nil {
			if f := r.skip(1); f != nil {
				return f
			}
			continue
		}
		common = true
		if field.shape.kind == reflect.String {
			if _, ok := r.shortString(); ok {
				continue
			}
		}
		if f := r.check(field.shape); f != nil {
			return f.inField(field.name)
		}
	}
	if common {
		return nil
	}
	// A function from msgpack.Register may have keys of its own.
	probe := reflect.New(s.typ)
	if unmarshalMsgpack(r.data[start:], probe.Interface()) == nil && !probe.Elem().IsZero() {
		return nil
	}
	return s.checkNoCommonField(n)
}

// checkTuple reads a struct that is stored as an array of n values.
func (r *msgpackReader) checkTuple(s *shape, n int) *fault {
	fields := s.fields
	if s.hasEmbeds {
		fields = tupleFields(s.typ)
	}
	if n == 0 && len(fields) > 0 && isWrittenAsMap(s.typ) { // the decoder would leave it zero
		return faultf("is a list, and not a %v", s.typ)
	}
	if n != len(fields) {
		return r.giveUp()
	}
	for _, field := range fields {
		if f := r.check(field.shape); f != nil {
			return f.inField(field.name)
		}
	}
	return nil
}

// isWrittenAsMap is false for a struct that a tag, or a function from
// msgpack.Register, has written in some other way.
func isWrittenAsMap(t reflect.Type) bool {
	zero, err := marshal(Msgpack{}, reflect.New(t).Interface(), math.MaxInt)
	return err == nil && len(zero) > 0 && heads[zero[0]].kind == mapToken
}

// tupleFields returns a struct's fields with those of embedded ones in their place.
func tupleFields(t reflect.Type) []shapeField {
	var fields []shapeField
	for _, field := range msgpackFormat.visibleFields(t) {
		s := msgpackFormat.shapeOf(field.Type)
		if field.mayInline && s.kind == reflect.Struct {
			fields = append(fields, tupleFields(s.typ)...)
		} else {
			fields = append(fields, shapeField{name: field.Name, shape: s})
		}
	}
	return fields
}

// skipStream passes over what a type's DecodeMsgpack reads, which only it knows.
func (r *msgpackReader) skipStream(s *shape) *fault {
	stream := bytes.NewReader(r.data[r.pos:])
	if msgpack.NewDecoder(stream).Decode(reflect.New(s.typ).Interface()) != nil {
		return r.giveUp()
	}
	r.pos = len(r.data) - stream.Len()
	return nil
}

// skip passes over n values.
func (r *msgpackReader) skip(n int) *fault {
	for ; n > 0; n-- {
		t, f := r.next()
		if f != nil {
			return f
		}
		n += t.children()
	}
	return nil
}
