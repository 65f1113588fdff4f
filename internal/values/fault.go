package values

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// A fault says what is wrong with which part of a value. It holds no data but map
// keys, since errors end up in logs. Each level of a walk adds its step to the
// path on the way out, so a walk that finds nothing builds no path.
type fault struct {
	reason string   // reads on from the part's name
	cause  error    // the codec's own error, if there is one
	path   []string // innermost step first
}

func faultf(format string, args ...any) *fault {
	return &fault{reason: fmt.Sprintf(format, args...)}
}

func (f *fault) inField(name string) *fault { return f.within("." + name) }
func (f *fault) atIndex(i int) *fault       { return f.within(fmt.Sprintf("[%d]", i)) }

func (f *fault) atKey(key reflect.Value) *fault {
	key = indirect(key)
	switch {
	case key.Kind() == reflect.String:
		return f.within(fmt.Sprintf("[%.64q]", key.String()))
	case isNumber(key):
		return f.within(fmt.Sprintf("[%v]", key))
	}
	return f.within("[…]")
}

// maxPathSteps is how much of a path is shown.
const maxPathSteps = 32

func (f *fault) within(step string) *fault {
	f.path = append(f.path, step)
	return f
}

func (f *fault) Unwrap() error { return f.cause }

func (f *fault) Error() string {
	if len(f.path) == 0 {
		return "the value " + f.reason
	}
	steps := slices.Clone(f.path)
	slices.Reverse(steps)
	if len(steps) > maxPathSteps {
		steps = slices.Replace(steps, maxPathSteps/2, len(steps)-maxPathSteps/2, "…")
	}
	path := strings.Join(steps, "")
	if name, isField := strings.CutPrefix(path, "."); isField {
		return "field " + name + " " + f.reason
	}
	return "element " + path + " " + f.reason
}
