package values

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"math"
	"math/big"
	"net"
	"os"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

type (
	namedByte   uint8
	namedString string
	Embedded    struct{ A, Inner int }
)

// leaves are the values that generated types are built of, by type.
var leaves = [][]any{
	{false, true},
	{0, -1, math.MaxInt},
	{uint64(0), uint64(math.MaxUint64)},
	{uint8(0), uint8(200)},
	{namedByte(0), namedByte(200)},
	{float32(0), float32(0.1), float32(1e21), float32(1 << 40), float32(math.SmallestNonzeroFloat32)},
	{0.0, 0.1, 1e20, math.MaxFloat64, math.NaN()},
	{"", "a", "\xff"},
	{namedString(""), namedString("a")},
	{time.Time{}, time.Unix(0, 0), time.Date(1890, 1, 1, 0, 0, 0, 1, time.FixedZone("LMT", 561))},
	{(*big.Int)(nil), new(big.Int), big.NewInt(-7)},
	{net.IP(nil), net.IP{}, net.IPv4(10, 0, 0, 1)},
	{json.RawMessage(nil), json.RawMessage("null"), json.RawMessage("1")},
	{struct{}{}},
	{Embedded{}, Embedded{1, 2}},
}

func drawType(t *rapid.T, depth int) reflect.Type {
	kind := reflect.Invalid
	if depth > 0 {
		kinds := []reflect.Kind{reflect.Struct, reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map, reflect.Interface, reflect.Invalid}
		kind = rapid.SampledFrom(kinds).Draw(t, "kind")
	}
	switch kind {
	case reflect.Struct:
		return drawStruct(t, depth)
	case reflect.Pointer:
		return reflect.PointerTo(drawType(t, depth-1))
	case reflect.Slice:
		return reflect.SliceOf(drawType(t, depth-1))
	case reflect.Array:
		return reflect.ArrayOf(rapid.IntRange(0, 2).Draw(t, "length"), drawType(t, depth-1))
	case reflect.Map:
		key := rapid.SampledFrom([]any{"", namedString(""), 0, 0.0, time.Time{}}).Draw(t, "key")
		return reflect.MapOf(reflect.TypeOf(key), drawType(t, depth-1))
	case reflect.Interface:
		return reflect.TypeFor[any]()
	}
	return reflect.TypeOf(rapid.SampledFrom(leaves).Draw(t, "leaf")[0])
}

func drawStruct(t *rapid.T, depth int) reflect.Type {
	var fields []reflect.StructField
	for _, name := range []string{"A", "B", "C"}[:rapid.IntRange(1, 3).Draw(t, "fields")] {
		tag := rapid.SampledFrom([]string{"", ",omitempty", ",omitzero", "a", "A", "Embedded", "-", ",string"}).Draw(t, "tag")
		both := fmt.Sprintf(`json:%q msgpack:%q`, tag, tag)
		fields = append(fields, reflect.StructField{Name: name, Type: drawType(t, depth-1), Tag: reflect.StructTag(both)})
	}
	if rapid.Bool().Draw(t, "embeds") {
		embedded := rapid.SampledFrom([]any{Embedded{}, &Embedded{}}).Draw(t, "embedded")
		fields = append(fields, reflect.StructField{Name: "Embedded", Type: reflect.TypeOf(embedded), Anonymous: true})
	}
	return reflect.StructOf(fields)
}

func drawValue(t *rapid.T, typ reflect.Type) reflect.Value {
	v := reflect.New(typ).Elem()
	for _, choices := range leaves {
		if reflect.TypeOf(choices[0]) == typ {
			v.Set(reflect.ValueOf(rapid.SampledFrom(choices).Draw(t, "value")))
			return v
		}
	}
	if rapid.IntRange(0, 4).Draw(t, "filled") == 4 {
		return v
	}
	switch typ.Kind() {
	case reflect.Struct:
		for i := range typ.NumField() {
			v.Field(i).Set(drawValue(t, typ.Field(i).Type))
		}
	case reflect.Pointer:
		v.Set(drawValue(t, typ.Elem()).Addr())
	case reflect.Slice:
		v.Set(reflect.Append(v, drawValue(t, typ.Elem())))
	case reflect.Array:
		for i := range v.Len() {
			v.Index(i).Set(drawValue(t, typ.Elem()))
		}
	case reflect.Map:
		v.Set(reflect.MakeMap(typ))
		v.SetMapIndex(drawValue(t, typ.Key()), drawValue(t, typ.Elem()))
	case reflect.Interface:
		v.Set(drawValue(t, drawType(t, 1)))
	}
	return v
}

func TestTheShortcutPassesOnlyWhatATrialWould(t *testing.T) {
	log.SetOutput(io.Discard) // msgpack logs each type that has two fields under one key
	defer log.SetOutput(os.Stderr)
	rapid.Check(t, func(t *rapid.T) {
		v := drawValue(t, drawType(t, 3))
		for _, c := range []Codec{Msgpack{}, JSON{}} {
			payload, err := marshal(c, v.Addr().Interface(), math.MaxInt)
			if err == nil && isSureToReplay(c, v, payload) {
				require.Nil(t, tryReplay(c, v, payload), "%s: %#v", c.Name(), v)
			}
		}
	})
}
