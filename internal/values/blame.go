package values

import (
	"errors"
	"fmt"
	"math"
	"reflect"
)

// maxBlameDepth bounds the search for a culprit, each level of which encodes the
// rest of the value again.
const maxBlameDepth = 16

// blame returns the fault for a value that c fails to encode or to decode. The
// codecs' own errors do not say where they arose, so it tries each part alone and
// follows the first that fails.
func blame(c Codec, v reflect.Value, failure *fault, depth int) *fault {
	f := formatOf(c)
	// A caller's codec may take whole values only, as one for protobuf does.
	if f == unknownFormat || depth == maxBlameDepth {
		return failure
	}
	if v.Kind() == reflect.Interface && !v.IsNil() && v.NumMethod() > 0 {
		return faultf("holds a %v behind the interface %v, and %s", v.Elem().Type(), v.Type(), failure.reason)
	}
	v = indirect(v)
	if !v.IsValid() || f.encodesItself(v.Type()) {
		return failure
	}
	try := func(part reflect.Value) *fault {
		part = addressable(part)
		data, err := marshal(c, part.Addr().Interface(), math.MaxInt)
		if errors.Is(err, errTooDeep) {
			return cannotEncode(err)
		}
		if err != nil {
			return blame(c, part, cannotEncode(err), depth+1)
		}
		if err := unmarshal(c, data, reflect.New(part.Type()).Interface()); err != nil {
			return blame(c, part, cannotDecode(err), depth+1)
		}
		return nil
	}

	switch v.Kind() {
	case reflect.Struct:
		return blameField(f, addressable(v), failure, try)
	case reflect.Slice, reflect.Array:
		for i := range v.Len() {
			if found := try(v.Index(i)); found != nil {
				return found.atIndex(i)
			}
		}
	case reflect.Map:
		for key, value := range v.Seq2() {
			if found := try(value); found != nil {
				return found.atKey(key)
			}
		}
	}
	return failure
}

func blameField(f *format, strct reflect.Value, failure *fault, try func(reflect.Value) *fault) *fault {
	fields := f.visibleFields(strct.Type())
	for _, field := range fields {
		if found := try(field.in(strct)); found != nil {
			return found.inField(field.Name)
		}
	}
	// A codec can read an embedded field of an unexported type, but not set it.
	for _, field := range fields {
		if !field.IsExported() && field.Type.Kind() != reflect.Struct {
			return failure.inField(field.Name)
		}
	}
	return failure
}

func cannotEncode(err error) *fault {
	return &fault{reason: fmt.Sprintf("cannot be encoded (%v)", err), cause: err}
}

func cannotDecode(err error) *fault {
	return &fault{reason: fmt.Sprintf("could not be decoded again (%v)", err), cause: err}
}
