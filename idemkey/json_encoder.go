package idemkey

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
)

// An encoder writes the encoding that docs/format-http.md specifies straight into hashes.
//
// The document has been outlined, so its syntax is known to be right. Methods that encode take the
// offset at which a value starts, and return the offset after it.
type encoder[O offset] struct {
	doc     []byte
	outline outline[O]

	members        []member[O] // a stack, of the members of every open object
	unescapedNames []byte
	idleHashes     []hash.Hash
	scratch        []byte // for one piece of the encoding
	unescaped      []byte // for one string value
}

// A member's name lies in the document. One that has escapes lies in unescapedNames, which is
// addressed as if it followed the document.
type member[O offset] struct {
	name  span[O]
	value O
}

func newEncoder[O offset](doc []byte, outline outline[O]) *encoder[O] {
	return &encoder[O]{
		doc:            doc,
		outline:        outline,
		members:        make([]member[O], 0, outline.maxOpenMembers),
		unescapedNames: make([]byte, 0, outline.escapedNameSize),
		scratch:        make([]byte, 0, 64),
	}
}

func (e *encoder[O]) hash(paths pathSet) (string, error) {
	out := sha256.New()
	out.Write(append(e.scratch[:0], jsonDomain...))
	if _, err := e.value(out, e.nextToken(0), paths); err != nil {
		return "", err
	}
	return hex.EncodeToString(out.Sum(e.scratch[:0])), nil
}

func (e *encoder[O]) value(out hash.Hash, start int, paths pathSet) (end int, err error) {
	switch e.doc[start] {
	case '{':
		return e.object(out, start, paths)
	case '[':
		return e.array(out, start, paths)
	}
	end = e.scalarEnd(start)
	raw := e.doc[start:end]
	switch raw[0] {
	case '"':
		text := raw[1 : len(raw)-1]
		if hasEscapes(raw) {
			e.unescaped, err = jsontext.AppendUnquote(e.unescaped[:0], raw)
			text = e.unescaped
		}
		e.writeString(out, text)
	case 'n', 't', 'f':
		out.Write(raw[:1])
	default:
		e.scratch = append(e.scratch[:0], 'd')
		e.scratch = appendNumber(e.scratch, raw)
		out.Write(append(e.scratch, ';'))
	}
	return end, err
}

// ignoredValue checks a value for repeated names, and writes nothing.
func (e *encoder[O]) ignoredValue(start int) (end int, err error) {
	discarded := e.takeHash()
	defer e.returnHash(discarded)
	return e.value(discarded, start, nil)
}

func (e *encoder[O]) array(out hash.Hash, start int, paths pathSet) (end int, err error) {
	out.Write(append(e.scratch[:0], '['))
	at := e.nextToken(start + 1)
	for index := int64(0); e.doc[at] != ']'; index++ {
		below, ignored := paths.descend(strconv.AppendInt(e.scratch[:0], index, 10))
		if ignored {
			at, err = e.ignoredValue(at)
		} else {
			at, err = e.value(out, at, below)
		}
		if err != nil {
			return 0, err
		}
		at = e.nextToken(at)
	}
	out.Write(append(e.scratch[:0], ']'))
	return at + 1, nil
}

func (e *encoder[O]) object(out hash.Hash, start int, paths pathSet) (end int, err error) {
	base := len(e.members)
	end, err = e.pushMembers(start)
	if err != nil {
		return 0, err
	}
	members := e.members[base:]
	// Names differ, so their order is that of the members' whole encodings.
	slices.SortFunc(members, func(a, b member[O]) int { return compareEncoded(e.nameOf(a), e.nameOf(b)) })

	inner := e.takeHash()
	for i, m := range members {
		name := e.nameOf(m)
		if i > 0 && bytes.Equal(name, e.nameOf(members[i-1])) {
			return 0, fmt.Errorf("%w %.100q in the object at offset %d", jsontext.ErrDuplicateName, name, start)
		}
		below, ignored := paths.descend(name)
		if ignored {
			_, err = e.ignoredValue(int(m.value))
		} else {
			e.writeString(inner, name)
			_, err = e.value(inner, int(m.value), below)
		}
		if err != nil {
			return 0, err
		}
	}
	out.Write(inner.Sum(append(e.scratch[:0], 'o')))
	e.returnHash(inner)
	e.members = e.members[:base]
	return end, nil
}

// pushMembers lists the members of the object at start.
func (e *encoder[O]) pushMembers(start int) (end int, err error) {
	at := e.nextToken(start + 1)
	for e.doc[at] != '}' {
		nameEnd := e.scalarEnd(at)
		name := span[O]{O(at + 1), O(nameEnd - 1)}
		if quoted := e.doc[at:nameEnd]; hasEscapes(quoted) {
			name.start = O(len(e.doc) + len(e.unescapedNames))
			e.unescapedNames, err = jsontext.AppendUnquote(e.unescapedNames, quoted)
			if err != nil {
				return 0, err
			}
			name.end = O(len(e.doc) + len(e.unescapedNames))
		}
		value := e.nextToken(nameEnd)
		e.members = append(e.members, member[O]{name: name, value: O(value)})
		if e.doc[value] == '{' || e.doc[value] == '[' {
			at = e.nextToken(e.outline.containerEnd(value))
		} else {
			at = e.nextToken(e.scalarEnd(value))
		}
	}
	return at + 1, nil
}

func (e *encoder[O]) nameOf(m member[O]) []byte {
	if size := O(len(e.doc)); m.name.start >= size {
		return e.unescapedNames[m.name.start-size : m.name.end-size]
	}
	return e.doc[m.name.start:m.name.end]
}

func (e *encoder[O]) writeString(out hash.Hash, text []byte) {
	out.Write(appendStringPrefix(e.scratch[:0], len(text)))
	out.Write(text)
}

func appendStringPrefix(dst []byte, length int) []byte {
	dst = append(dst, 's')
	dst = strconv.AppendInt(dst, int64(length), 10)
	return append(dst, ':')
}

// compareEncoded orders two strings as their encodings are ordered.
func compareEncoded(a, b []byte) int {
	if len(a) == len(b) {
		return bytes.Compare(a, b)
	}
	var prefixA, prefixB [24]byte
	return bytes.Compare(appendStringPrefix(prefixA[:0], len(a)), appendStringPrefix(prefixB[:0], len(b)))
}

// nextToken steps over white space, commas and colons.
func (e *encoder[O]) nextToken(at int) int {
	for isSeparator(e.doc[at]) {
		at++
	}
	return at
}

func isSeparator(c byte) bool {
	return c <= ' ' || c == ',' || c == ':'
}

// scalarEnd returns the offset after the string, number or literal at start.
func (e *encoder[O]) scalarEnd(start int) int {
	at := start + 1
	if e.doc[start] != '"' {
		for at < len(e.doc) && !isSeparator(e.doc[at]) && e.doc[at] != ']' && e.doc[at] != '}' {
			at++
		}
		return at
	}
	for ; e.doc[at] != '"'; at++ {
		if e.doc[at] == '\\' {
			at++
		}
	}
	return at + 1
}

func (e *encoder[O]) takeHash() hash.Hash {
	if len(e.idleHashes) == 0 {
		return sha256.New()
	}
	last := len(e.idleHashes) - 1
	h := e.idleHashes[last]
	e.idleHashes = e.idleHashes[:last]
	return h
}

func (e *encoder[O]) returnHash(h hash.Hash) {
	h.Reset()
	e.idleHashes = append(e.idleHashes, h)
}
