package values

import (
	"bytes"
	"math"
	"reflect"
	"regexp"
	"slices"
)

// Most values need not be decoded to know that they replay: their type is built of
// numbers, strings and plain structs, with perhaps a few fields to try alone.
//
// This file is only a shortcut. Where it is unsure it says no, and the whole value
// is then tried, which costs only time.

// A plainness is what a type's definition says about its replays.
type plainness struct {
	always   bool    // every value replays
	byParts  bool    // a value replays if its elements, or its suspects, do
	suspects []field // a struct's fields that are not always plain
}

// isSureToReplay reports whether payload, which c has made of v, is known to replay.
func isSureToReplay(c Codec, v reflect.Value, payload []byte) bool {
	f := formatOf(c)
	if f == unknownFormat || f == jsonFormat && hasReplacementCharacter(payload) {
		return false
	}
	return f.partsReplay(c, v, 0)
}

// hasReplacementCharacter looks for what JSON writes in place of invalid UTF-8. It
// is escaped unless encoding/json is built on its version 2.
func hasReplacementCharacter(payload []byte) bool {
	return bytes.Contains(payload, []byte(`\ufffd`)) || bytes.Contains(payload, []byte("\ufffd"))
}

// maxPlainDepth keeps the shortcut away from the decoders' limits on nesting.
const maxPlainDepth = 16

// partsReplay takes an addressable value.
func (f *format) partsReplay(c Codec, v reflect.Value, depth int) bool {
	p := f.plainness.get(v.Type(), func(t reflect.Type) *plainness { return f.plainnessOf(t, judgedTypes{}) })
	switch {
	case p.always:
		return true
	case v.Type() == timeType:
		_, offset := asTime(v).Zone()
		return offset%60 == 0 // JSON has no seconds in an offset
	case depth == maxPlainDepth, depth == 0 && !p.byParts:
		return false
	case !p.byParts:
		payload, err := marshal(c, v.Addr().Interface(), math.MaxInt)
		return err == nil && tryReplay(c, v, payload) == nil
	case v.Kind() == reflect.Pointer:
		return v.IsNil() || f.partsReplay(c, v.Elem(), depth+1)
	case v.Kind() == reflect.Struct:
		return !slices.ContainsFunc(p.suspects, func(suspect field) bool { return !f.partsReplay(c, suspect.in(v), depth+1) })
	}
	for i := range v.Len() {
		if !f.partsReplay(c, v.Index(i), depth+1) {
			return false
		}
	}
	return true
}

// judgedTypes holds the types that one walk has met.
type judgedTypes map[reflect.Type]*plainness

// plainnessOf judges each type once. Types that refer to each other, as an ORM's
// models do, have more paths between them than could ever be walked.
func (f *format) plainnessOf(t reflect.Type, judged judgedTypes) *plainness {
	if judged[t] == nil {
		judged[t] = &plainness{} // the answer where t contains itself
		judged[t] = f.newPlainness(t, judged)
	}
	return judged[t]
}

func (f *format) newPlainness(t reflect.Type, judged judgedTypes) *plainness {
	if t == timeType {
		return &plainness{always: f == msgpackFormat}
	}
	if hasOwnEncoding(t) {
		return &plainness{}
	}
	switch t.Kind() {
	case reflect.Slice, reflect.Array:
		elem := f.plainnessOf(t.Elem(), judged)
		return &plainness{always: elem.always, byParts: elem.byParts}
	case reflect.Map:
		always := isScalar(t.Key()) && f.plainnessOf(t.Key(), judged).always && f.plainnessOf(t.Elem(), judged).always
		return &plainness{always: always}
	case reflect.Pointer:
		// A pointer to anything that may be encoded as nil replays as a nil pointer.
		if !isScalar(t.Elem()) && t.Elem().Kind() != reflect.Struct {
			return &plainness{}
		}
		elem := f.plainnessOf(t.Elem(), judged)
		return &plainness{always: elem.always, byParts: elem.byParts || t.Elem() == timeType}
	case reflect.Struct:
		if !f.storesEachField(t, map[string]bool{}) {
			return &plainness{}
		}
		suspects := slices.DeleteFunc(f.visibleFields(t), func(field field) bool { return f.plainnessOf(field.Type, judged).always })
		return &plainness{always: len(suspects) == 0, byParts: true, suspects: suspects}
	}
	return &plainness{always: isScalar(t)}
}

func hasOwnEncoding(t reflect.Type) bool {
	return t == jsonNumberType || unknownFormat.encodesItself(t) || msgpackFormat.decodesItself(t) || jsonFormat.decodesItself(t)
}

// storesEachField reports whether each of a struct's data fields is stored under
// a key of its own. It adds those keys to taken, where none may be already.
func (f *format) storesEachField(t reflect.Type, taken map[string]bool) bool {
	if l := f.layoutOf(t); len(l.public) == 0 && len(l.private) > 0 {
		return false
	}
	if _, hasOptions := t.FieldByName("_msgpack"); hasOptions || hasOwnEncoding(t) {
		return false
	}
	for _, field := range f.visibleFields(t) {
		if taken[field.key] || !hasPlainTag(field) {
			return false
		}
		taken[field.key] = true
		if field.Anonymous && (field.Type.Kind() != reflect.Struct || !f.storesEachField(field.Type, taken)) {
			return false
		}
	}
	return true
}

// plainKey matches the keys that both codecs take from a tag as they are.
var plainKey = regexp.MustCompile(`^[\w.-]+$`)

func hasPlainTag(field field) bool {
	if !plainKey.MatchString(field.key) {
		return false
	}
	if len(field.options) == 0 {
		return true
	}
	if !slices.Equal(field.options, []string{"omitempty"}) && !slices.Equal(field.options, []string{"omitzero"}) {
		return false
	}
	// What these leave out is zero, unless the codec looks inside or asks IsZero.
	_, hasIsZero := reflect.PointerTo(pointee(field.Type)).MethodByName("IsZero")
	kind := field.Type.Kind()
	return field.Type == timeType || !hasIsZero && kind != reflect.Struct && kind != reflect.Interface
}

func isScalar(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Bool, reflect.String, reflect.Float32, reflect.Float64,
		reflect.Int, reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64,
		reflect.Uint, reflect.Uint8, reflect.Uint16, reflect.Uint32, reflect.Uint64:
		return true
	}
	return false
}
