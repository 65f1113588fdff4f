package values

import (
	"bytes"
	"encoding"
	"encoding/json"
	"math"
	"net/url"
	"reflect"
	"time"
	"unsafe"
)

// A comparison finds where a replay differs from the first value, beyond the
// differences that idemstore.Codec's documentation allows. It walks the two side
// by side, so it reads no more of the first value than the replay has.
type comparison struct {
	codec  Codec
	format *format

	// A replay has a cycle only if an unmarshaler has built one. So references
	// are remembered only once the walk has gone suspiciously deep.
	depth int
	seen  map[referencePair]bool
}

type referencePair struct {
	first, replay unsafe.Pointer
	typ           reflect.Type
	length        int
}

const suspiciousDepth = 64

var (
	timeType       = reflect.TypeFor[time.Time]()
	urlType        = reflect.TypeFor[url.URL]()
	errorType      = reflect.TypeFor[error]()
	rawMessageType = reflect.TypeFor[json.RawMessage]()
)

// compare takes two values of one type, and returns nil if they are equal.
func (c *comparison) compare(first, replay reflect.Value) *fault {
	c.depth++
	f := c.compareParts(first, replay)
	c.depth--
	if f != nil && c.equalInMeaning(first, replay) {
		return nil
	}
	return f
}

func (c *comparison) compareParts(first, replay reflect.Value) *fault {
	switch first.Kind() {
	case reflect.Struct:
		return c.compareStructs(addressable(first), addressable(replay))
	case reflect.Interface:
		return c.compareUntyped(first, replay, false)
	case reflect.Pointer:
		if first.IsNil() || replay.IsNil() {
			return compareNilness(first, replay)
		}
		if c.needsNoLook(first, replay) {
			return nil
		}
		return c.compare(first.Elem(), replay.Elem())
	case reflect.Slice:
		if isBytes(first) {
			return differsUnless(bytes.Equal(first.Bytes(), replay.Bytes()))
		}
		if first.Len() == replay.Len() && c.needsNoLook(first, replay) {
			return nil
		}
		return compareLists(first, replay, c.compare)
	case reflect.Array:
		if isBytes(first) {
			return differsUnless(bytes.Equal(addressable(first).Bytes(), addressable(replay).Bytes()))
		}
		return compareLists(first, replay, c.compare)
	case reflect.Map:
		if c.needsNoLook(first, replay) {
			return nil
		}
		return c.compareMaps(first, replay, c.compare)
	case reflect.Float32, reflect.Float64:
		return differsUnless(equalFloats(first.Float(), replay.Float()))
	case reflect.Func, reflect.Chan, reflect.UnsafePointer:
		return compareNilness(first, replay)
	}
	return differsUnless(first.Equal(replay))
}

func differsUnless(equal bool) *fault {
	if equal {
		return nil
	}
	return faultf("would replay with another value")
}

func compareNilness(first, replay reflect.Value) *fault {
	switch {
	case first.IsNil() == replay.IsNil():
		return nil
	case first.IsNil():
		return faultf("is nil, and would not be in a replay")
	}
	return faultf("would replay as nil")
}

func equalFloats(a, b float64) bool { return a == b || math.IsNaN(a) && math.IsNaN(b) }

// needsNoLook reports whether two pointers, slices or maps are one and the same,
// or have been met before in this walk.
func (c *comparison) needsNoLook(first, replay reflect.Value) bool {
	if first.UnsafePointer() == replay.UnsafePointer() {
		return true
	}
	if c.seen == nil {
		if c.depth < suspiciousDepth {
			return false
		}
		c.seen = map[referencePair]bool{}
	}
	pair := referencePair{first: first.UnsafePointer(), replay: replay.UnsafePointer(), typ: first.Type()}
	if first.Kind() == reflect.Slice {
		pair.length = first.Len()
	}
	met := c.seen[pair]
	c.seen[pair] = true
	return met
}

type compareFunc func(first, replay reflect.Value) *fault

func compareLists(first, replay reflect.Value, compare compareFunc) *fault {
	if first.Len() != replay.Len() {
		return faultf("has %d elements, and would replay with %d", first.Len(), replay.Len())
	}
	for i := range first.Len() {
		if f := compare(first.Index(i), replay.Index(i)); f != nil {
			return f.atIndex(i)
		}
	}
	return nil
}

func (c *comparison) compareStructs(first, replay reflect.Value) *fault {
	t := first.Type()
	if t == timeType || t.NumField() == timeType.NumField() && t.ConvertibleTo(timeType) {
		if asTime(first).Equal(asTime(replay)) {
			return nil
		}
		return faultf("is a %v, and would replay as another instant", t)
	}
	l := c.format.layoutOf(t)
	for i := range l.public {
		field := &l.public[i]
		if f := c.compare(field.in(first), field.in(replay)); f != nil {
			return f.inField(field.Name)
		}
	}
	return c.comparePrivate(l, first, replay)
}

func asTime(v reflect.Value) time.Time { return *(*time.Time)(v.Addr().UnsafePointer()) }

// comparePrivate compares the unexported fields of two structs, if they are data.
// They are if the struct has no other, or if they show in its own marshaler.
func (c *comparison) comparePrivate(l *layout, first, replay reflect.Value) *fault {
	if len(l.private) == 0 {
		return nil
	}
	if len(l.public) > 0 && !privateDifferenceShows(l, first, replay) {
		return nil
	}
	// What a lock guards is best read by the type's own methods.
	if l.hasLock && c.format.encodesItself(first.Type()) && c.encodeAlike(first, replay) {
		return nil
	}
	for i := range l.private {
		field := &l.private[i]
		if c.compare(field.in(first), field.in(replay)) != nil {
			return faultf("is a %v, whose unexported field %s would not replay", first.Type(), field.Name)
		}
	}
	return nil
}

// privateDifferenceShows reports whether first marshals differently once it has
// replay's unexported fields. It is false for a type without a marshaler.
func privateDifferenceShows(l *layout, first, replay reflect.Value) bool {
	want, ok := selfPortrait(first)
	if !ok {
		return false
	}
	hybrid := reflect.New(first.Type()).Elem()
	hybrid.Set(replay)
	for _, fields := range [][]field{l.public, l.skipped} {
		for _, field := range fields {
			field.in(hybrid).Set(field.in(first))
		}
	}
	got, ok := selfPortrait(hybrid)
	return !ok || !bytes.Equal(want, got)
}

// selfPortrait returns what v's own marshaler makes of it, if it has one that
// works, whether or not the codec uses that one.
func selfPortrait(v reflect.Value) (portrait []byte, ok bool) {
	var marshal func() ([]byte, error)
	switch v := v.Addr().Interface().(type) {
	case json.Marshaler:
		marshal = v.MarshalJSON
	case encoding.TextMarshaler:
		marshal = v.MarshalText
	case encoding.BinaryMarshaler:
		marshal = v.MarshalBinary
	default:
		return nil, false
	}
	defer func() { _ = recover() }() // leaves ok false
	portrait, err := marshal()
	return portrait, err == nil
}

func (c *comparison) encodeAlike(first, replay reflect.Value) bool {
	want, firstErr := marshal(c.codec, first.Addr().Interface(), math.MaxInt)
	got, replayErr := marshal(c.codec, replay.Addr().Interface(), math.MaxInt)
	return firstErr == nil && replayErr == nil && bytes.Equal(want, got)
}

// equalInMeaning reports whether two values that differ in memory are two forms
// of one value, as 1.50 and 1.5 are to a decimal type.
func (c *comparison) equalInMeaning(first, replay reflect.Value) bool {
	t := first.Type()
	switch {
	case t == urlType:
		a, b := first.Interface().(url.URL), replay.Interface().(url.URL)
		return a.String() == b.String()
	case t == rawMessageType:
		return c.format != msgpackFormat && equalJSON(first.Bytes(), replay.Bytes())
	case printsAsMessage(t):
		return equalMessages(first, replay)
	case t.Kind() == reflect.Struct && len(c.format.layoutOf(t).public) > 0:
		return false // an Equal method there may look at no more than an ID
	case c.format.encodesItself(t), t.Kind() == reflect.Struct && !replay.IsZero():
		// A struct of which nothing was kept is no other form of itself, even if
		// its Cmp takes 0 EUR for 0.
		return equalByMethod(addressable(first).Addr(), addressable(replay).Addr())
	}
	return false
}

// equalByMethod asks the Equal or Cmp method of the values that a and b point to.
func equalByMethod(a, b reflect.Value) bool {
	if equal := callWith(a.MethodByName("Equal"), b); equal.Kind() == reflect.Bool {
		return equal.Bool()
	}
	order := callWith(a.MethodByName("Cmp"), b)
	return order.Kind() == reflect.Int && order.Int() == 0
}

// callWith calls a method that takes pointer, or what it points to, and has one
// result. For any other method, or none, it returns the zero Value.
func callWith(method, pointer reflect.Value) reflect.Value {
	if !method.IsValid() || method.Type().NumIn() != 1 || method.Type().NumOut() != 1 {
		return reflect.Value{}
	}
	for _, arg := range []reflect.Value{pointer, pointer.Elem()} {
		if method.Type().In(0) == arg.Type() {
			return method.Call([]reflect.Value{arg})[0]
		}
	}
	return reflect.Value{}
}

// equalJSON reports whether two texts hold the same JSON. An empty one is null.
func equalJSON(a, b []byte) bool {
	var trees [2]any
	for i, text := range [][]byte{a, b} {
		dec := json.NewDecoder(bytes.NewReader(text))
		dec.UseNumber()
		if len(text) > 0 && dec.Decode(&trees[i]) != nil {
			return false
		}
	}
	return reflect.DeepEqual(trees[0], trees[1])
}
