package values

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strconv"
	"strings"
)

// checkJSONFit returns nil unless decoding data as a t has silently changed it.
// json.Unmarshal must have accepted data: the walk relies on its being well formed,
// and leaves overflows and values of the wrong kind to it.
//
// Every replay pays for this, so it reads the bytes in place. A json.Decoder's
// tokens would cost more than the decoding itself.
func checkJSONFit(data []byte, t reflect.Type) *fault {
	r := jsonReader{data: data}
	return r.check(jsonFormat.shapeOf(t))
}

type jsonReader struct {
	data []byte
	pos  int // of the next byte to read
}

// unread is the shape of what the decoder skips or hands to an UnmarshalJSON.
var unread = &shape{}

// check reads one value that was decoded into s.
func (r *jsonReader) check(s *shape) *fault {
	switch r.peek() {
	case '{':
		return r.checkObject(s)
	case '[':
		return r.checkArray(s)
	case '"':
		r.skipString()
		return nil
	}
	return s.checkLiteral(r.literal())
}

func (r *jsonReader) checkArray(s *shape) *fault {
	elem := unread
	if s.elem != nil {
		elem = s.elem
	}
	r.pos++
	n := 0
	for ; r.peek() != ']'; n++ {
		if f := r.check(elem); f != nil {
			return f.atIndex(n)
		}
	}
	r.pos++
	return s.checkLength(n)
}

func (r *jsonReader) checkObject(s *shape) *fault {
	r.pos++
	n, common := 0, false
	for ; r.peek() != '}'; n++ {
		key := r.key()
		if s.elem != nil {
			if f := r.check(s.elem); f != nil {
				return f.atKey(reflect.ValueOf(string(key)))
			}
			continue
		}
		field := s.jsonField(n, key)
		if field == nil {
			_ = r.check(unread) // anything fits it
			continue
		}
		common = true
		if f := r.check(field.shape); f != nil {
			return f.inField(field.name)
		}
	}
	r.pos++
	if s.kind == reflect.Struct && !common {
		return s.checkNoCommonField(n)
	}
	return nil
}

// jsonField is field, but falls back on a key in another case, as encoding/json does.
func (s *shape) jsonField(i int, key []byte) *shapeField {
	if field := s.field(i, key); field != nil {
		return field
	}
	for i := range s.fields {
		if strings.EqualFold(s.fields[i].key, string(key)) {
			return &s.fields[i]
		}
	}
	return nil
}

// checkLiteral refuses a number that a float, or an interface, has rounded. To a
// float64 only integers count, since it holds few decimal fractions exactly.
func (s *shape) checkLiteral(literal []byte) *fault {
	const exactDigits = 15 // a float64 holds every integer that is no longer
	size := 64
	switch s.kind {
	case reflect.Float32:
		size = 32
	case reflect.Float64, reflect.Interface:
		if len(literal) <= exactDigits || bytes.ContainsAny(literal, ".eE") {
			return nil
		}
	default:
		return nil
	}
	text := string(literal)
	got, err := strconv.ParseFloat(text, size)
	if err != nil { // null
		return nil
	}
	// The number is kept if the float is that number, or prints as it.
	for _, digits := range []int{-1, 0} {
		if strconv.FormatFloat(got, 'f', digits, size) == text {
			return nil
		}
	}
	if size == 32 && bytes.ContainsAny(literal, ".eE") {
		want, _ := strconv.ParseFloat(text, 64)
		printed, _ := strconv.ParseFloat(strconv.FormatFloat(got, 'g', -1, 32), 64)
		if want == got || want == printed {
			return nil
		}
	}
	return s.numberMisfit()
}

// peek returns the first byte of the next value, key or closing bracket.
func (r *jsonReader) peek() byte {
	for isSeparator(r.data[r.pos]) {
		r.pos++
	}
	return r.data[r.pos]
}

func isSeparator(b byte) bool { return b <= ' ' || b == ',' || b == ':' }

// quoted reads a string, and returns it with its quotes.
func (r *jsonReader) quoted() (text []byte, hasEscape bool) {
	rest := r.data[r.pos:]
	end := 1
	for ; rest[end] != '"'; end++ {
		if rest[end] == '\\' {
			hasEscape = true
			end++
		}
	}
	r.pos += end + 1
	return rest[:end+1], hasEscape
}

// skipString is quicker than quoted for a string that is longer than most keys.
func (r *jsonReader) skipString() {
	content := r.data[r.pos+1:]
	end := bytes.IndexByte(content, '"')
	if end > 0 && content[end-1] == '\\' {
		r.quoted()
		return
	}
	r.pos += end + 2
}

func (r *jsonReader) key() []byte {
	text, hasEscape := r.quoted()
	if !hasEscape {
		return text[1 : len(text)-1]
	}
	var key string
	_ = json.Unmarshal(text, &key) // it is well formed
	return []byte(key)
}

// literal reads a number, true, false or null.
func (r *jsonReader) literal() []byte {
	rest := r.data[r.pos:]
	end := 0
	for end < len(rest) && !isSeparator(rest[end]) && rest[end] != ']' && rest[end] != '}' {
		end++
	}
	r.pos += end
	return rest[:end]
}
