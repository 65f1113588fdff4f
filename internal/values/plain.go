package values

import (
	"reflect"
	"slices"
	"strings"
)

var plainTypes perType[bool]

// isPlain reports whether msgpack replays every value of type t as it is, so that
// no value has to be tried. In doubt it says no, which costs only time.
func isPlain(t reflect.Type) bool {
	return plainTypes.get(t, func(t reflect.Type) bool { return isPlainWithin(t, nil) })
}

// isPlainWithin is isPlain for a type that is part of those in outer.
func isPlainWithin(t reflect.Type, outer []reflect.Type) bool {
	if t == timeType {
		return true
	}
	if slices.Contains(outer, t) || unknownFormat.encodesItself(t) || msgpackFormat.decodesItself(t) {
		return false
	}
	outer = append(outer, t)
	switch t.Kind() {
	case reflect.Slice, reflect.Array:
		return isPlainWithin(t.Elem(), outer)
	case reflect.Map:
		return isScalar(t.Key()) && isPlainWithin(t.Key(), outer) && isPlainWithin(t.Elem(), outer)
	case reflect.Pointer:
		// A pointer to a nil pointer, slice or map replays as a nil pointer.
		return (isScalar(t.Elem()) || t.Elem().Kind() == reflect.Struct) && isPlainWithin(t.Elem(), outer)
	case reflect.Struct:
		return hasPlainFields(t, outer, map[string]bool{})
	}
	return isScalar(t)
}

// hasPlainFields adds the keys of t's fields to taken, where none may be already.
func hasPlainFields(t reflect.Type, outer []reflect.Type, taken map[string]bool) bool {
	if l := msgpackFormat.layoutOf(t); len(l.public) == 0 && len(l.private) > 0 {
		return false
	}
	if _, hasOptions := t.FieldByName("_msgpack"); hasOptions {
		return false
	}
	for _, field := range msgpackFormat.visibleFields(t) {
		if taken[field.key] || !hasPlainTag(field) || !isPlainWithin(field.Type, outer) {
			return false
		}
		taken[field.key] = true
		if field.Anonymous && (field.Type.Kind() != reflect.Struct || !hasPlainFields(field.Type, outer, taken)) {
			return false
		}
	}
	return true
}

func hasPlainTag(field field) bool {
	if strings.ContainsAny(field.key, `:'( `) { // these mean something to msgpack's tag parser
		return false
	}
	if len(field.options) == 0 {
		return true
	}
	// What omitempty leaves out is zero, unless an IsZero method decides.
	_, decides := reflect.PointerTo(pointee(field.Type)).MethodByName("IsZero")
	isStruct := field.Type.Kind() == reflect.Struct
	return slices.Equal(field.options, []string{"omitempty"}) && (field.Type == timeType || !decides && !isStruct)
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
