package values

import (
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"github.com/vmihailenco/msgpack/v5"
)

var verdicts sync.Map // reflect.Type to error

// Storable returns an error if nothing of a T would survive Marshal and Unmarshal.
func Storable[T any](c Codec) error {
	if _, ok := c.(Msgpack); !ok {
		return nil
	}
	t := reflect.TypeFor[T]()
	verdict, ok := verdicts.Load(t)
	if !ok {
		if err := loss(t, nil); err != nil {
			verdict = fmt.Errorf("idemstore: a %v cannot be stored: %w", t, err)
		}
		verdicts.Store(t, verdict)
	}
	err, _ := verdict.(error)
	return err
}

var marshalers = []reflect.Type{
	reflect.TypeFor[msgpack.CustomEncoder](),
	reflect.TypeFor[msgpack.Marshaler](),
	reflect.TypeFor[encoding.BinaryMarshaler](),
	reflect.TypeFor[encoding.TextMarshaler](),
}

// loss says why a t keeps nothing, or returns nil. within holds the types that
// contain it.
func loss(t reflect.Type, within []reflect.Type) error {
	if slices.Contains(within, t) || slices.ContainsFunc(marshalers, reflect.PointerTo(t).Implements) {
		return nil
	}
	within = append(within, t)
	switch t.Kind() {
	case reflect.Chan, reflect.Func, reflect.UnsafePointer, reflect.Uintptr, reflect.Complex64, reflect.Complex128:
		return fmt.Errorf("msgpack has no encoding for %v", t)
	case reflect.Interface:
		if t.NumMethod() > 0 && t != reflect.TypeFor[error]() {
			return fmt.Errorf("the type behind the interface %v would be lost", t)
		}
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return loss(t.Elem(), within)
	case reflect.Struct:
		if t.Size() == 0 {
			return nil
		}
		for field := range t.Fields() {
			if field.Tag.Get("msgpack") != "-" && (field.IsExported() || field.Anonymous) && loss(field.Type, within) == nil {
				return nil
			}
		}
		return errors.New(t.String() + " has no exported field that can be kept")
	}
	return nil
}
