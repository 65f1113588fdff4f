package idemkey

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
)

// An outline is what an encoder needs to know about a document before it starts.
type outline[O offset] struct {
	// containers are the objects and arrays that are members' values, in order. Without them,
	// stepping over a value would read it again at each level above it.
	containers []span[O]

	maxOpenMembers  int // the most members in one object and all the objects around it
	escapedNameSize int // the total length of the names that have escapes
}

type span[O offset] struct{ start, end O }

// containerEnd returns the offset after the container at start.
func (o *outline[O]) containerEnd(start int) int {
	i, _ := slices.BinarySearchFunc(o.containers, O(start), func(s span[O], start O) int {
		return cmp.Compare(s.start, start)
	})
	return int(o.containers[i].end)
}

// outlineOf checks everything about a document except that its names differ. For that the decoder
// would keep a map of names, and the encoder sees it for nothing once it has sorted them.
func outlineOf[O offset](doc []byte) (outline[O], error) {
	// The table gets its room at once: growing it would allocate several times its size.
	const shortestMember = len(`"":{}`)
	maxContainers := min(
		bytes.Count(doc, []byte(":")),
		bytes.Count(doc, []byte("{"))+bytes.Count(doc, []byte("[")),
		len(doc)/shortestMember,
	)
	o := outliner[O]{decoder: jsontext.NewDecoder(bytes.NewBuffer(doc), jsontext.AllowDuplicateNames(true))}
	o.containers = make([]span[O], 0, maxContainers)

	openMembers, err := o.value(false)
	if errors.Is(err, io.EOF) {
		return outline[O]{}, errors.New("the document is empty")
	}
	if err != nil {
		return outline[O]{}, err
	}
	end := o.decoder.InputOffset()
	if _, err := o.decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return outline[O]{}, fmt.Errorf("more data after the document, which ends at offset %d", end)
	}
	o.maxOpenMembers = openMembers
	return o.outline, nil
}

type outliner[O offset] struct {
	outline[O]
	decoder *jsontext.Decoder
}

// value reads a value, and returns the most members that are open at once within it.
func (o *outliner[O]) value(ofMember bool) (openMembers int, err error) {
	token, err := o.decoder.ReadToken()
	if err != nil {
		return 0, err
	}
	kind := token.Kind()
	if kind != '{' && kind != '[' {
		return 0, nil
	}
	if o.decoder.StackDepth() > maxDepth {
		return 0, fmt.Errorf("nested more than %d deep at offset %d", maxDepth, o.decoder.InputOffset())
	}
	if !ofMember {
		return o.contents(kind)
	}
	index := len(o.containers)
	o.containers = append(o.containers, span[O]{start: O(o.decoder.InputOffset() - 1)})
	openMembers, err = o.contents(kind)
	o.containers[index].end = O(o.decoder.InputOffset())
	return openMembers, err
}

// contents reads the rest of an object or array.
func (o *outliner[O]) contents(kind jsontext.Kind) (openMembers int, err error) {
	isObject := kind == '{'
	closing := jsontext.Kind(']')
	if isObject {
		closing = '}'
	}
	var members, mostBelow int
	for o.decoder.PeekKind() != closing {
		if isObject {
			if err := o.name(); err != nil {
				return 0, err
			}
			members++
		}
		below, err := o.value(isObject)
		if err != nil {
			return 0, err
		}
		mostBelow = max(mostBelow, below)
	}
	_, err = o.decoder.ReadToken()
	return members + mostBelow, err
}

func (o *outliner[O]) name() error {
	quoted, err := o.decoder.ReadValue() // the decoder refuses a name that is not a string
	if hasEscapes(quoted) {
		o.escapedNameSize += len(quoted)
	}
	return err
}

func hasEscapes(quoted []byte) bool {
	return bytes.IndexByte(quoted, '\\') >= 0
}
