package rows

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// A jsonReader reads one object from each line.
//
// A value's path is the names and array positions that lead to it, joined by dots. So ref.id is
// both {"ref":{"id":1}} and {"ref.id":1}, and a row that has the two is refused.
type jsonReader struct {
	list  List
	lines *lineReader

	paths     map[string]int // a position for each field, and for each path on the way to one
	positions []int          // of the list's allFields

	onPath func(path []byte) // if not nil, is told of each value that is reached

	// The current row:
	input   bytes.Buffer
	decoder jsontext.Decoder
	path    []byte          // of the value being read
	kinds   []jsontext.Kind // by position; 0 where the row has no such path
	cells   []string        // by position
}

func openJSONLines(list List) (*jsonReader, error) {
	lines, err := newLineReader(list)
	if err != nil {
		return nil, err
	}
	r := &jsonReader{list: list, lines: lines, paths: map[string]int{}}
	for _, field := range list.allFields() {
		for i, c := range field {
			if c == '.' {
				r.addPath(field[:i])
			}
		}
		r.addPath(field)
		r.positions = append(r.positions, r.paths[field])
	}
	r.kinds = make([]jsontext.Kind, len(r.paths))
	r.cells = make([]string, len(r.paths))
	return r, nil
}

func (r *jsonReader) addPath(path string) {
	if _, ok := r.paths[path]; !ok {
		r.paths[path] = len(r.paths)
	}
}

func (r *jsonReader) next() (Row, error) {
	for {
		line, err := r.lines.next()
		if err != nil {
			return Row{}, err
		}
		text := bytes.TrimFunc(line.text, isPadding)
		if len(text) == 0 {
			continue
		}
		if err := r.readRow(text); err != nil {
			return Row{}, &Error{line.number, explainJSON(err)}
		}
		if err := r.checkCells(text); err != nil {
			return Row{}, &Error{line.number, err}
		}
		return r.list.newRow(line.number, r.cells, r.positions)
	}
}

// HasTwinOfID reports whether a row has a field whose name differs from an id field's only in case
// or spaces, as "ID" does from "id". Only JSON tells such names apart.
func (l List) HasTwinOfID() (bool, error) {
	if l.Format != JSONLines {
		return false, nil
	}
	l.Fields = nil
	r, err := openJSONLines(l)
	if err != nil {
		return false, err
	}
	folded := foldNames(slices.Collect(maps.Keys(r.paths)))
	found := false
	r.onPath = func(path []byte) {
		if _, isID := r.paths[string(path)]; !isID && slices.Contains(folded, FoldName(string(path))) {
			found = true
		}
	}
	for err == nil && !found {
		_, err = r.next()
	}
	if errors.Is(err, io.EOF) {
		return false, nil
	}
	return found, err
}

// startDecoding points the decoder at text. A name that is there twice matters only if it is used,
// and readValue sees to that.
func (r *jsonReader) startDecoding(text []byte) {
	r.input.Reset()
	r.input.Write(text)
	r.decoder.Reset(&r.input, jsontext.AllowDuplicateNames(true))
}

// readRow fills kinds and cells from one line.
func (r *jsonReader) readRow(text []byte) error {
	switch text[0] {
	case '{':
	case '[':
		return errors.New("this is a JSON array, but JSON Lines has one object on each line; jq -c '.[]' converts it")
	default:
		return errors.New("this is not a JSON object; JSON Lines has one on each line, and CSV needs --format csv")
	}
	r.startDecoding(text)
	r.path = r.path[:0]
	clear(r.kinds)
	if err := r.readMembers(); err != nil {
		return err
	}
	if rest := text[r.decoder.InputOffset():]; len(rest) > 0 {
		return fmt.Errorf("the JSON is broken: %s follows the object; put one object on each line", quote(string(rest)))
	}
	return nil
}

// readMembers reads an object or an array, whose members' paths start with r.path.
func (r *jsonReader) readMembers() error {
	opening, err := r.decoder.ReadToken()
	if err != nil {
		return err
	}
	isObject := opening.Kind() == '{'
	prefixSize := len(r.path)
	for i := 0; r.decoder.PeekKind() != '}' && r.decoder.PeekKind() != ']'; i++ {
		r.path = r.path[:prefixSize]
		if isObject {
			name, err := r.decoder.ReadValue()
			if err != nil {
				return err
			}
			r.path, err = jsontext.AppendUnquote(r.path, name)
			if err != nil {
				return err
			}
		} else {
			r.path = strconv.AppendInt(r.path, int64(i), 10)
		}
		if err := r.readValue(); err != nil {
			return err
		}
	}
	_, err = r.decoder.ReadToken()
	return err
}

// readValue reads the value at r.path.
func (r *jsonReader) readValue() error {
	if r.onPath != nil {
		r.onPath(r.path)
	}
	position, wanted := r.paths[string(r.path)]
	if !wanted {
		_, err := r.decoder.ReadValue()
		return err
	}
	if r.kinds[position] != 0 {
		return fmt.Errorf("the field %s is there twice", quote(string(r.path)))
	}
	kind := r.decoder.PeekKind()
	r.kinds[position] = kind
	if kind == '{' || kind == '[' {
		r.path = append(r.path, '.')
		return r.readMembers()
	}
	token, err := r.decoder.ReadToken()
	if err != nil {
		return err
	}
	// A number's token gives its digits as they were written.
	r.cells[position] = strings.ReplaceAll(token.String(), "\r\n", "\n")
	return nil
}

func explainJSON(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the JSON is broken: the line ends inside the object; put each object on one line, as jq -c does")
	}
	// The error's own text has the value's path, which may be as long as the row.
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return fmt.Errorf("the JSON is broken at byte %d: %w", syntax.ByteOffset+1, syntax.Err)
	}
	return err
}

// checkCells refuses a row in which a field has no text to give to a command.
func (r *jsonReader) checkCells(text []byte) error {
	for i, position := range r.positions {
		var fault string
		switch kind := r.kinds[position]; {
		case kind == 0:
			fault = "is missing; " + r.describeFields(text)
		case kind == 'n':
			fault = "is null"
		case kind == '{', kind == '[':
			fault = "is an object or an array, so name a value inside it; " + r.describeFields(text)
		case strings.Contains(r.cells[position], "\x00"):
			fault = "has a NUL character, which no command can take"
		default:
			continue
		}
		return fmt.Errorf("the field %s %s", quote(r.list.allFields()[i]), fault)
	}
	return nil
}

// describeFields lists the paths in a row that is valid JSON.
func (r *jsonReader) describeFields(text []byte) string {
	const deepest = 8
	r.startDecoding(text)
	var paths []string
	for len(paths) <= maxListedNames {
		token, err := r.decoder.ReadToken()
		if err != nil {
			break
		}
		depth := r.decoder.StackDepth()
		container, tokens := r.decoder.StackIndex(depth)
		isName := container == '{' && tokens%2 == 1
		if isName || depth > deepest || strings.ContainsRune("{}[]", rune(token.Kind())) {
			continue
		}
		steps := slices.Collect(r.decoder.StackPointer().Tokens())
		paths = append(paths, strings.Join(steps, "."))
	}
	if len(paths) == 0 {
		return "the row has no fields"
	}
	return "the row's fields are " + quoteNames(paths)
}
