package values

import (
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/vmihailenco/msgpack/v5"
)

// A format is what this package knows of how a codec treats Go types.
type format struct {
	tag          string         // the key of its struct tags; empty if unknown
	marshalers   []reflect.Type // the interfaces by which a type encodes itself
	unmarshalers []reflect.Type // and decodes itself

	layouts   perType[*layout]
	plainness perType[*plainness]
	shapes    perType[*shape]
	refusals  perType[error]
}

var (
	msgpackFormat = &format{
		tag: "msgpack",
		marshalers: []reflect.Type{
			reflect.TypeFor[msgpack.CustomEncoder](),
			reflect.TypeFor[msgpack.Marshaler](),
			reflect.TypeFor[encoding.BinaryMarshaler](),
			reflect.TypeFor[encoding.TextMarshaler](),
		},
		unmarshalers: []reflect.Type{
			reflect.TypeFor[msgpack.CustomDecoder](),
			reflect.TypeFor[msgpack.Unmarshaler](),
			reflect.TypeFor[encoding.BinaryUnmarshaler](),
			reflect.TypeFor[encoding.TextUnmarshaler](),
		},
	}
	jsonFormat = &format{
		tag:          "json",
		marshalers:   []reflect.Type{reflect.TypeFor[json.Marshaler](), reflect.TypeFor[encoding.TextMarshaler]()},
		unmarshalers: []reflect.Type{reflect.TypeFor[json.Unmarshaler](), reflect.TypeFor[encoding.TextUnmarshaler]()},
	}
	// unknownFormat stands for every codec of the caller's.
	unknownFormat = &format{marshalers: slices.Concat(msgpackFormat.marshalers, jsonFormat.marshalers)}
)

func formatOf(c Codec) *format {
	switch c.(type) {
	case Msgpack:
		return msgpackFormat
	case JSON:
		return jsonFormat
	}
	return unknownFormat
}

func (f *format) encodesItself(t reflect.Type) bool {
	return slices.ContainsFunc(f.marshalers, reflect.PointerTo(t).Implements)
}

func (f *format) decodesItself(t reflect.Type) bool {
	return slices.ContainsFunc(f.unmarshalers, reflect.PointerTo(t).Implements)
}

// skips reports whether a tag tells the codec to leave the field out.
func (f *format) skips(sf reflect.StructField) bool {
	switch f {
	case jsonFormat:
		return sf.Tag.Get(f.tag) == "-" // "-," is a name
	case msgpackFormat:
		name, _, _ := strings.Cut(sf.Tag.Get(f.tag), ",")
		return name == "-"
	}
	return strings.Contains(string(sf.Tag), `:"-"`)
}

// A field is a struct's field as a codec sees it.
type field struct {
	reflect.StructField
	key       string   // what it is stored under
	options   []string // the rest of its tag
	mayInline bool     // it is an embedded struct, whose fields may be stored as the outer one's
}

func (f *format) describe(sf reflect.StructField) field {
	parts := strings.Split(sf.Tag.Get(f.tag), ",")
	described := field{StructField: sf, key: parts[0], options: parts[1:]}
	if sf.Anonymous && pointee(sf.Type).Kind() == reflect.Struct {
		described.mayInline = f == msgpackFormat || described.key == ""
	}
	if described.key == "" {
		described.key = sf.Name
	}
	return described
}

// visibleFields returns the fields of a struct that the codec looks at.
func (f *format) visibleFields(t reflect.Type) []field {
	var visible []field
	for sf := range t.Fields() {
		if (sf.IsExported() || sf.Anonymous) && !f.skips(sf) {
			visible = append(visible, f.describe(sf))
		}
	}
	return visible
}

// pointee returns the type that t leads to through any number of pointers.
func pointee(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}

// A perType remembers what has been worked out about each type.
type perType[V any] struct{ known sync.Map }

func (p *perType[V]) get(t reflect.Type, compute func(reflect.Type) V) V {
	stored, ok := p.known.Load(t)
	if !ok {
		stored = compute(t)
		p.known.Store(t, stored)
	}
	v, _ := stored.(V) // a nil error is stored as nil
	return v
}
