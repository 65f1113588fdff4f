package idemkey

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// ErrInvalidPath is wrapped by every error about an ignore path.
var ErrInvalidPath = errors.New("idemkey: invalid ignore path")

// ValidatePaths checks ignore paths for [JSON], so that a program can refuse a bad one when it
// starts. The error wraps [ErrInvalidPath] and names the first bad path.
//
// A path is segments joined by dots, starting at the top of the document. A segment is a member
// name, an array index counted from 0, or * for every member or element at that level.
// A backslash makes the next character part of a name: `a\.b` is the member "a.b", and `\*` is
// the member "*". It may precede any of . * \ [ ] $ / and space.
//
// Spellings that suggest another syntax would match nothing and so give each retry a new key.
// They are refused unless escaped: "items[0]", "$.id", "/id", "sent_*", and a space at either
// end of a segment. So are an empty segment and a control character at either end of one.
func ValidatePaths(ignore ...string) error {
	_, err := compilePaths(ignore)
	return err
}

// A pathNode is a node in a trie of ignore paths.
type pathNode struct {
	named    map[string]*pathNode
	wildcard *pathNode
	last     bool // a path ends here
}

// A pathSet holds the nodes that match a place in the document. Its spare capacity is a stack for
// the sets below it, so a set lasts only until descend is next called on its parent.
type pathSet []*pathNode

// descend returns the set for a member or element, and whether a path ends at it.
func (s pathSet) descend(name []byte) (below pathSet, ignored bool) {
	below = s[len(s):]
	for _, node := range s {
		for _, child := range [...]*pathNode{node.named[string(name)], node.wildcard} {
			if child == nil {
				continue
			}
			if child.last {
				return nil, true
			}
			below = append(below, child)
		}
	}
	return below, false
}

func compilePaths(paths []string) (pathSet, error) {
	root := new(pathNode)
	maxNodes := 1
	for _, path := range paths {
		maxNodes += strings.Count(path, ".") + 1
		if err := root.add(path); err != nil {
			return nil, fmt.Errorf("%w %q: %w", ErrInvalidPath, path, err)
		}
	}
	return append(make(pathSet, 0, maxNodes), root), nil
}

func (n *pathNode) add(path string) error {
	switch {
	case !utf8.ValidString(path):
		return errors.New("not valid UTF-8")
	case path == "$", strings.HasPrefix(path, "$."), strings.HasPrefix(path, "/"):
		return fmt.Errorf(`start at a member, as in meta.sent_at, or write \%c if it is part of the name`, path[0])
	}
	for _, segment := range splitPath(path) {
		if segment == "*" {
			if n.wildcard == nil {
				n.wildcard = new(pathNode)
			}
			n = n.wildcard
			continue
		}
		name, err := unescapeSegment(segment)
		if err != nil {
			return err
		}
		if n.named == nil {
			n.named = make(map[string]*pathNode)
		}
		if n.named[name] == nil {
			n.named[name] = new(pathNode)
		}
		n = n.named[name]
	}
	n.last = true
	return nil
}

// splitPath splits a path at its unescaped dots.
func splitPath(path string) (segments []string) {
	start := 0
	for i := 0; i < len(path); i++ {
		switch path[i] {
		case '\\':
			i++
		case '.':
			segments = append(segments, path[start:i])
			start = i + 1
		}
	}
	return append(segments, path[start:])
}

func unescapeSegment(segment string) (string, error) {
	if segment == "" {
		return "", errors.New("empty segment")
	}
	var name strings.Builder
	for i := 0; i < len(segment); i++ {
		switch c := segment[i]; {
		case c == '\\':
			i++
			if i == len(segment) || strings.IndexByte(`.*\[]$/ `, segment[i]) < 0 {
				return "", errors.New(`a backslash must precede one of . * \ [ ] $ / or a space`)
			}
		case c == '*':
			return "", errors.New(`* must be a whole segment; write \* if it is part of the name`)
		case c == '[', c == ']':
			return "", errors.New(`write elements as items.0 or items.*, or \[ and \] if they are part of the name`)
		case c <= ' ' && (i == 0 || i == len(segment)-1):
			return "", errors.New("white space or a control character at the start or end of a segment")
		}
		name.WriteByte(segment[i])
	}
	return name.String(), nil
}
