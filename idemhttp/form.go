package idemhttp

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/hex"
	"io"
	"math"
	"slices"
)

const formMediaType = "application/x-www-form-urlencoded"

// sortFields returns a query or a URL-encoded form with its fields in order of their decoded names.
// The values of one name keep their order, and each field keeps its spelling. Text that
// url.ParseQuery would refuse for its syntax is returned as it is.
//
// It sorts offsets, since url.Values takes many times the size of a form with short fields.
func sortFields(text []byte) []byte {
	separators := bytes.Count(text, []byte("&"))
	if separators == 0 || len(text) > math.MaxInt32 || !isURLEncoded(text) {
		return text
	}
	starts := make([]int32, 0, min(separators, len(text)/2)+1)
	for i, c := range text {
		if c != '&' && (i == 0 || text[i-1] == '&') {
			starts = append(starts, int32(i))
		}
	}
	byName := func(a, b int32) int { return cmp.Or(compareNames(text[a:], text[b:]), cmp.Compare(a, b)) }
	if slices.IsSortedFunc(starts, byName) && len(starts) == separators+1 {
		return text
	}
	slices.SortFunc(starts, byName)

	// The separators of empty fields are left over, at the end.
	sorted := bytes.Repeat([]byte("&"), len(text))
	at := 0
	for _, start := range starts {
		field, _, _ := bytes.Cut(text[start:], []byte("&"))
		at += copy(sorted[at:], field) + 1
	}
	return sorted
}

// isURLEncoded reports whether text has only whole escapes, and no semicolon, which some servers
// take for a separator.
func isURLEncoded(text []byte) bool {
	for i, c := range text {
		if c == ';' {
			return false
		}
		if c != '%' {
			continue
		}
		if _, ok := unescape(text[i:]); !ok {
			return false
		}
	}
	return true
}

// hasFieldsToSort reports whether sortFields might change what source holds.
func hasFieldsToSort(source io.Reader) (bool, error) {
	text := bufio.NewReader(source)
	separated := false
	for {
		c, err := text.ReadByte()
		switch {
		case err == io.EOF:
			return separated, nil
		case err != nil:
			return false, err
		case c == ';':
			return false, nil
		case c == '&':
			separated = true
		case c == '%':
			digits, err := text.Peek(2)
			if err != nil && err != io.EOF {
				return false, err
			}
			if _, ok := unescape(append([]byte{c}, digits...)); !ok {
				return false, nil
			}
		}
	}
}

// unescape decodes the escape, such as %2F, with which text starts.
func unescape(text []byte) (c byte, ok bool) {
	if len(text) < len("%2F") {
		return 0, false
	}
	var decoded [1]byte
	_, err := hex.Decode(decoded[:], text[1:3])
	return decoded[0], err == nil
}

// compareNames compares the decoded names of the fields with which a and b start. It reads no
// further than they agree, so one long name does not slow every comparison.
func compareNames(a, b []byte) int {
	for {
		charA, restA := nextInName(a)
		charB, restB := nextInName(b)
		if charA != charB || charA == endOfName {
			return cmp.Compare(charA, charB)
		}
		a, b = restA, restB
	}
}

const endOfName = -1

func nextInName(text []byte) (char int, rest []byte) {
	if len(text) == 0 {
		return endOfName, nil
	}
	switch text[0] {
	case '=', '&':
		return endOfName, nil
	case '+':
		return ' ', text[1:]
	case '%':
		c, _ := unescape(text)
		return int(c), text[3:]
	}
	return int(text[0]), text[1:]
}
