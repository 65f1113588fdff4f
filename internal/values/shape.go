package values

import (
	"math/bits"
	"reflect"
	"slices"
	"strings"

	"github.com/vmihailenco/msgpack/v5"
)

// A shape is what a type can hold, with pointers followed. Stored bytes are held
// against it, because the decoders wrap, round, pad and skip without a word.
type shape struct {
	typ  reflect.Type
	kind reflect.Kind // Invalid if the type decodes itself, and so is its own judge
	bits int          // of a number

	readsStream bool // it is a msgpack.CustomDecoder, which may read several values

	key, elem *shape

	fields    []shapeField // an embedded struct's after the outer one's
	byKey     map[string]*shapeField
	hasEmbeds bool
}

type shapeField struct {
	key, name string
	shape     *shape
}

func (f *format) shapeOf(t reflect.Type) *shape {
	return f.shapes.get(t, func(t reflect.Type) *shape { return f.newShape(t, map[reflect.Type]*shape{}) })
}

// newShape adds each shape to begun before its parts, which ends the recursion of
// a type that contains itself.
func (f *format) newShape(t reflect.Type, begun map[reflect.Type]*shape) *shape {
	t = pointee(t)
	if s := begun[t]; s != nil {
		return s
	}
	s := &shape{typ: t}
	begun[t] = s
	if f.decodesItself(t) {
		s.readsStream = reflect.PointerTo(t).Implements(reflect.TypeFor[msgpack.CustomDecoder]())
		return s
	}
	s.kind = t.Kind()
	switch s.kind {
	case reflect.Interface:
		s.key, s.elem = s, s
	case reflect.Slice, reflect.Array:
		s.elem = f.newShape(t.Elem(), begun)
	case reflect.Map:
		s.key, s.elem = f.newShape(t.Key(), begun), f.newShape(t.Elem(), begun)
	case reflect.Struct:
		f.addFields(s, begun)
	default:
		s.bits = 8 * int(t.Size())
	}
	return s
}

// addFields goes through embedded structs breadth first, since of two fields with
// one key the codecs fill the outer one.
func (f *format) addFields(s *shape, begun map[reflect.Type]*shape) {
	s.byKey = map[string]*shapeField{}
	var embeds []field
	structs := []reflect.Type{s.typ}
	for i := 0; i < len(structs); i++ {
		for _, field := range f.visibleFields(structs[i]) {
			if !field.mayInline {
				s.add(field, f.newShape(field.Type, begun))
			} else if embedded := pointee(field.Type); !slices.Contains(structs, embedded) {
				embeds = append(embeds, field)
				structs = append(structs, embedded)
			}
		}
	}
	s.hasEmbeds = len(embeds) > 0
	if f == msgpackFormat { // which also reads an embedded struct under its own name
		for _, field := range embeds {
			s.add(field, f.newShape(field.Type, begun))
		}
	}
}

func (s *shape) add(field field, of *shape) {
	if s.byKey[field.key] != nil {
		return
	}
	added := shapeField{key: field.key, name: field.Name, shape: of}
	s.fields = append(s.fields, added)
	s.byKey[field.key] = &added
	for _, option := range field.options {
		if alias, ok := strings.CutPrefix(option, "alias:"); ok {
			s.byKey[alias] = &added
		}
	}
}

// field returns the field for the ith key of a stored struct, or nil.
func (s *shape) field(i int, key []byte) *shapeField {
	if i < len(s.fields) && s.fields[i].key == string(key) { // usual, and quicker than the map
		return &s.fields[i]
	}
	return s.byKey[string(key)]
}

// checkLength refuses a list that an array would cut short or pad.
func (s *shape) checkLength(n int) *fault {
	if s.kind == reflect.Array && n != s.typ.Len() {
		return faultf("has %d elements, which do not fit a %v", n, s.typ)
	}
	return nil
}

// checkInteger refuses an integer that s would wrap or round.
func (s *shape) checkInteger(negative bool, magnitude uint64) *fault {
	fits := true
	switch s.kind {
	case reflect.Int, reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64:
		limit := uint64(1) << (s.bits - 1)
		fits = magnitude < limit || negative && magnitude == limit
	case reflect.Uint, reflect.Uint8, reflect.Uint16, reflect.Uint32, reflect.Uint64:
		fits = !negative && bits.Len64(magnitude) <= s.bits
	case reflect.Float32:
		fits = bits.Len64(magnitude)-bits.TrailingZeros64(magnitude) <= 24
	case reflect.Float64:
		fits = bits.Len64(magnitude)-bits.TrailingZeros64(magnitude) <= 53
	}
	if fits {
		return nil
	}
	return s.numberMisfit()
}

func (s *shape) numberMisfit() *fault { return faultf("is a number that %v cannot hold", s.typ) }

// checkNoCommonField judges a stored struct of n fields, none of which s has.
// With no fields, or no room for any, nothing can be misread.
func (s *shape) checkNoCommonField(n int) *fault {
	if n == 0 || s.typ.Size() == 0 {
		return nil
	}
	return faultf("has no field in common with %v", s.typ)
}
