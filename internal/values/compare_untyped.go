package values

import (
	"encoding/json"
	"errors"
	"math"
	"math/big"
	"reflect"
	"slices"
	"strconv"
)

var (
	jsonNumberType = reflect.TypeFor[json.Number]()
	objectType     = reflect.TypeFor[map[string]any]()
)

// compareUntyped compares the contents of an interface, which a codec replays in
// types of its own choice. A number must still be that number, a list that list,
// and a struct a map of its fields.
//
// A value that turns into text or bytes, as a time does in JSON, has not replayed.
// But a struct's fields have no types left to expect, so with inStruct set it is
// enough that the value can be recovered.
func (c *comparison) compareUntyped(first, replay reflect.Value, inStruct bool) *fault {
	if first.Type() == errorType && isReplayedAsText(first, replay) {
		return nil
	}
	if first.Kind() == reflect.Interface {
		first = first.Elem()
	}
	if replay.Kind() == reflect.Interface {
		replay = replay.Elem()
	}
	if first.IsValid() && replay.IsValid() && first.Type() == replay.Type() {
		return c.compare(first, replay)
	}
	first, replay = indirect(first), indirect(replay)
	switch {
	case isEmpty(first) && isEmpty(replay):
		return nil
	case !first.IsValid():
		return faultf("is nil, and would not be in a replay")
	case !replay.IsValid() && first.IsZero() && c.format.encodesItself(first.Type()):
		return nil // a nullable type's null
	case !replay.IsValid():
		return faultf("would replay as nil")
	case first.Type() == replay.Type():
		return c.compare(first, replay)
	case becomesText(first, replay) && !inStruct:
		return typeChange(first, replay)
	case c.format.encodesItself(first.Type()):
		return c.compareRecovered(first, replay)
	}

	elements := func(first, replay reflect.Value) *fault { return c.compareUntyped(first, replay, inStruct) }
	switch {
	case isNumber(replay) && (isNumber(first) || first.Type() == jsonNumberType):
		return differsUnless(equalNumbers(first, replay))
	case first.Kind() == reflect.String && replay.Kind() == reflect.String:
		return differsUnless(first.String() == replay.String())
	case first.Kind() == reflect.Bool && replay.Kind() == reflect.Bool:
		return differsUnless(first.Bool() == replay.Bool())
	case isList(first) && isList(replay):
		return compareLists(first, replay, elements)
	case first.Kind() == reflect.Map && replay.Kind() == reflect.Map:
		return c.compareMaps(first, replay, elements)
	case first.Kind() == reflect.Struct && replay.Type() == objectType && c.format != unknownFormat:
		return c.compareStructToMap(addressable(first), replay)
	case replay.Kind() == reflect.Struct:
		return typeChange(first, replay)
	}
	return c.compareRecovered(first, replay)
}

func typeChange(first, replay reflect.Value) *fault {
	return faultf("holds a %v, and would replay as a %v", first.Type(), replay.Type())
}

// compareRecovered compares first with what the codec makes of replay when it is
// told first's type.
func (c *comparison) compareRecovered(first, replay reflect.Value) *fault {
	untyped := replay.Interface()
	recovered := reflect.New(first.Type())
	data, err := marshal(c.codec, &untyped, math.MaxInt)
	if err != nil || unmarshal(c.codec, data, recovered.Interface()) != nil {
		return typeChange(first, replay)
	}
	return c.compare(first, recovered.Elem())
}

func (c *comparison) compareStructToMap(first, object reflect.Value) *fault {
	l := c.format.layoutOf(first.Type())
	for i := range l.public {
		field := &l.public[i]
		if f := c.compareFieldToMap(field, field.in(first), object); f != nil {
			return f.inField(field.Name)
		}
	}
	return c.comparePrivate(l, first, reflect.New(first.Type()).Elem())
}

func (c *comparison) compareFieldToMap(field *field, first, object reflect.Value) *fault {
	replay := object.MapIndex(reflect.ValueOf(field.key))
	if field.mayInline {
		embedded := indirect(first)
		if !embedded.IsValid() {
			return nil
		}
		if f := c.compareStructToMap(embedded, object); f == nil || !replay.IsValid() {
			return f
		}
	}
	if !replay.IsValid() { // omitted, which is right for an empty value
		return c.compare(first, reflect.New(first.Type()).Elem())
	}
	if quoted, ok := replay.Interface().(string); ok && slices.Contains(field.options, "string") {
		unquoted := reflect.New(first.Type())
		if json.Unmarshal([]byte(quoted), unquoted.Interface()) == nil {
			return c.compare(first, unquoted.Elem())
		}
	}
	return c.compareUntyped(first, replay, true)
}

// isReplayedAsText reports whether first is an error that holds nothing but text,
// and replay has that text.
func isReplayedAsText(first, replay reflect.Value) bool {
	err, _ := first.Interface().(error)
	if err == nil || !isOnlyText(err) {
		return false
	}
	switch replay := replay.Interface().(type) {
	case error:
		return replay.Error() == err.Error()
	case string:
		return replay == err.Error()
	}
	return false
}

// isOnlyText reports whether packages errors and fmt made all of err.
func isOnlyText(err error) bool {
	if pkg := pointee(reflect.TypeOf(err)).PkgPath(); pkg != "errors" && pkg != "fmt" {
		return false
	}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		return !slices.ContainsFunc(joined.Unwrap(), func(err error) bool { return !isOnlyText(err) })
	}
	cause := errors.Unwrap(err)
	return cause == nil || isOnlyText(cause)
}

// becomesText reports whether first replays as bare text or bytes, and was more. A
// UUID or an IP address is made of bytes, but only its marshaler shows it as it was.
func becomesText(first, replay reflect.Value) bool {
	if replay.Kind() == reflect.String {
		return first.Kind() != reflect.String
	}
	return isBytes(replay) && (!isBytes(first) || unknownFormat.encodesItself(first.Type()))
}

func isEmpty(v reflect.Value) bool {
	return !v.IsValid() || (v.Kind() == reflect.Slice || v.Kind() == reflect.Map) && v.Len() == 0
}

func isList(v reflect.Value) bool   { return v.Kind() == reflect.Slice || v.Kind() == reflect.Array }
func isBytes(v reflect.Value) bool  { return isList(v) && v.Type().Elem().Kind() == reflect.Uint8 }
func isNumber(v reflect.Value) bool { return v.CanInt() || v.CanUint() || v.CanFloat() }

// equalNumbers reports whether two numbers of different types have one value.
func equalNumbers(first, replay reflect.Value) bool {
	switch {
	case first.CanInt() && replay.CanInt():
		return first.Int() == replay.Int()
	case first.Kind() == reflect.Float32 && replay.CanFloat():
		// JSON writes the fewest digits that give back the float32.
		return equalFloats(first.Float(), float64(float32(replay.Float())))
	case first.CanFloat() && replay.CanFloat():
		return equalFloats(first.Float(), replay.Float())
	case first.Type() == jsonNumberType && replay.CanFloat():
		// A decimal such as 0.10 has replayed if the float prints as 0.1.
		a, ok := new(big.Rat).SetString(first.String())
		b, _ := new(big.Rat).SetString(strconv.FormatFloat(replay.Float(), 'g', -1, 64))
		return ok && b != nil && a.Cmp(b) == 0
	}
	a, b := exactly(first), exactly(replay)
	return a != nil && b != nil && a.Cmp(b) == 0
}

// exactly returns a number without rounding, or nil for NaN and what is no number.
func exactly(v reflect.Value) *big.Float {
	switch {
	case v.CanInt():
		return new(big.Float).SetInt64(v.Int())
	case v.CanUint():
		return new(big.Float).SetUint64(v.Uint())
	case v.CanFloat() && !math.IsNaN(v.Float()):
		return big.NewFloat(v.Float())
	}
	return nil
}
