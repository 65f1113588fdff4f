package values

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
)

// Storable returns an error if c would keep nothing of any T, so that the work
// need not run to find that out. Every other type is judged by its values.
func Storable[T any](c Codec) error {
	f := formatOf(c)
	if f == unknownFormat {
		return nil
	}
	return f.refusals.get(reflect.TypeFor[T](), f.refusal)
}

func (f *format) refusal(t reflect.Type) error {
	loss := f.loss(t, nil)
	// A type that is accepted by default is not refused for a change of codec.
	if loss == nil || msgpackFormat.loss(t, nil) == nil {
		return nil
	}
	return fmt.Errorf("idemstore: a %v cannot be stored by the Codec %q: %w", t, f.tag, loss)
}

// loss says why a t keeps nothing, or returns nil. outer holds the types that
// contain it.
func (f *format) loss(t reflect.Type, outer []reflect.Type) error {
	if slices.Contains(outer, t) || f.encodesItself(t) {
		return nil
	}
	outer = append(outer, t)
	switch t.Kind() {
	case reflect.Chan, reflect.Func, reflect.UnsafePointer, reflect.Uintptr, reflect.Complex64, reflect.Complex128:
		return fmt.Errorf("it has no encoding for %v", t)
	case reflect.Interface:
		if t.NumMethod() > 0 && t != errorType {
			return fmt.Errorf("the type behind the interface %v would be lost", t)
		}
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return f.loss(t.Elem(), outer)
	case reflect.Struct:
		if t.Size() == 0 {
			return nil
		}
		for field := range t.Fields() {
			if field.Tag.Get(f.tag) != "-" && (field.IsExported() || field.Anonymous) && f.loss(field.Type, outer) == nil {
				return nil
			}
		}
		return errors.New(t.String() + " has no exported field that can be kept")
	}
	return nil
}
