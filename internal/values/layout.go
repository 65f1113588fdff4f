package values

import (
	"reflect"
	"slices"
	"sync"
)

// A layout sorts a struct's fields by what a replay owes them. Locks and other
// bookkeeping are in none of its lists.
type layout struct {
	public  []field // must replay
	private []field // unexported; must replay if they are the struct's data
	skipped []field // left out by a tag
	hasLock bool
}

func (f *format) layoutOf(t reflect.Type) *layout { return f.layouts.get(t, f.newLayout) }

func (f *format) newLayout(t reflect.Type) *layout {
	l := &layout{}
	for sf := range t.Fields() {
		switch {
		case slices.Contains(lockTypes, pointee(sf.Type)):
			l.hasLock = true
		case sf.Name == "_", sf.Type.Size() == 0:
		case isProtobufBookkeeping(t, sf.Name):
		case f.skips(sf):
			l.skipped = append(l.skipped, f.describe(sf))
		case sf.IsExported(), promotesExportedField(sf):
			l.public = append(l.public, f.describe(sf))
		default:
			l.private = append(l.private, f.describe(sf))
		}
	}
	return l
}

var lockTypes = []reflect.Type{
	reflect.TypeFor[sync.Mutex](),
	reflect.TypeFor[sync.RWMutex](),
	reflect.TypeFor[sync.Once](),
	reflect.TypeFor[sync.WaitGroup](),
	reflect.TypeFor[sync.Cond](),
	reflect.TypeFor[sync.Pool](),
}

func promotesExportedField(sf reflect.StructField) bool {
	t := pointee(sf.Type)
	if !sf.Anonymous || t.Kind() != reflect.Struct {
		return false
	}
	return slices.ContainsFunc(reflect.VisibleFields(t), func(inner reflect.StructField) bool {
		return inner.IsExported() && !slices.Contains(lockTypes, pointee(inner.Type))
	})
}

// in returns the field's value in an addressable struct. Unlike reflect's own,
// the result can be used in full even if the field is unexported.
func (f *field) in(strct reflect.Value) reflect.Value {
	v := strct.Field(f.Index[0])
	if v.CanInterface() {
		return v
	}
	return reflect.NewAt(v.Type(), v.Addr().UnsafePointer()).Elem()
}

// addressable returns v, or a copy if v has no address.
func addressable(v reflect.Value) reflect.Value {
	if v.CanAddr() {
		return v
	}
	clone := reflect.New(v.Type()).Elem()
	clone.Set(v)
	return clone
}

// indirect follows pointers and interfaces. It returns the zero Value at a nil.
func indirect(v reflect.Value) reflect.Value {
	for v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	return v
}
