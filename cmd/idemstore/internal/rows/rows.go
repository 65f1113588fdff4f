// Package rows reads the lists of `idemstore each --id`: CSV and JSON Lines, as people save them.
//
// A row that is misread can be paid twice, or never. So a file that could mean two things is
// refused, with the line and the cause. Reading holds one row at a time; an [Index] adds the checks
// that compare rows with each other and with earlier runs.
package rows

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"path/filepath"
	"slices"
	"strings"
)

const (
	// MaxRowSize is the most bytes that one row may have, in UTF-8 and without its line ending.
	MaxRowSize = 1 << 20

	// MaxIDFields is the most fields that an id may have.
	MaxIDFields = 8
)

// A Format is a kind of list. Its value is its name for --format.
type Format string

// The formats of a list.
const (
	CSV       Format = "csv"
	JSONLines Format = "jsonl"
)

// ParseFormat returns the format with the given name.
func ParseFormat(name string) (Format, error) {
	format := Format(strings.ToLower(name))
	if format != CSV && format != JSONLines {
		return "", fmt.Errorf("the format is csv or jsonl, not %s", quote(name))
	}
	return format, nil
}

// FormatOf returns the format that a file's extension stands for, if there is one.
func FormatOf(filename string) (Format, bool) {
	switch strings.ToLower(filepath.Ext(filename)) {
	case ".csv", ".tsv":
		return CSV, true
	case ".jsonl", ".ndjson":
		return JSONLines, true
	}
	return "", false
}

// A List is a file of rows, and the fields to take from each.
type List struct {
	Source   io.ReaderAt // read from offset 0 to its end
	Format   Format
	IDFields []string // the fields that identify a row
	Fields   []string // the fields that the command uses; they may repeat, and include id fields
}

// A Row is one entry of a list. The caller may keep it.
type Row struct {
	Line  int      // where it starts, counted from 1
	ID    ID       // a part for each of the list's IDFields
	Cells []string // a cell for each of the list's Fields: as written, but trimmed if it is an id field
}

// An Error is a fault on one line of a list.
type Error struct {
	Line int
	Err  error
}

func (e *Error) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }

func (e *Error) Unwrap() error { return e.Err }

func errorAt(line int, format string, args ...any) error {
	return &Error{line, fmt.Errorf(format, args...)}
}

// A rowReader returns the next row of one format, or io.EOF.
type rowReader interface {
	next() (Row, error)
}

// Rows yields the rows from the start of the list, and stops after the first error. A fault in the
// file is an [*Error]. A file that has nothing in it, or only a header, has no rows and no error.
func (l List) Rows() iter.Seq2[Row, error] {
	return func(yield func(Row, error) bool) {
		reader, err := l.open()
		for err == nil {
			var row Row
			row, err = reader.next()
			if err == nil && !yield(row, nil) {
				return
			}
		}
		if !errors.Is(err, io.EOF) {
			yield(Row{}, err)
		}
	}
}

func (l List) open() (rowReader, error) {
	if err := l.checkFields(); err != nil {
		return nil, err
	}
	switch l.Format {
	case CSV:
		return openCSV(l)
	case JSONLines:
		return openJSONLines(l)
	}
	return nil, fmt.Errorf("unknown format %q", l.Format)
}

func (l List) checkFields() error {
	if len(l.IDFields) == 0 || len(l.IDFields) > MaxIDFields {
		return fmt.Errorf("an id has 1 to %d fields, not %d", MaxIDFields, len(l.IDFields))
	}
	if slices.Contains(foldNames(l.allFields()), "") {
		return errors.New("a field's name is empty")
	}
	folded := foldNames(l.IDFields)
	for i, name := range folded {
		if slices.Contains(folded[:i], name) {
			return fmt.Errorf("the id field %s is given twice", quote(l.IDFields[i]))
		}
	}
	return nil
}

// allFields returns the id fields, and then the command's.
func (l List) allFields() []string { return slices.Concat(l.IDFields, l.Fields) }

// newRow makes a row of a record's cells. positions says where in the record each of allFields is.
func (l List) newRow(line int, record []string, positions []int) (Row, error) {
	idSize := len(l.IDFields)
	idPositions := positions[:idSize]
	values := make([]string, len(positions))
	for i, position := range positions {
		cell := record[position]
		switch {
		case i < idSize:
			values[i] = idPart(cell)
			if err := checkIDPart(l.IDFields[i], values[i]); err != nil {
				return Row{}, &Error{line, err}
			}
		case slices.Contains(idPositions, position):
			values[i] = trim(cell)
		default:
			values[i] = cell
		}
	}
	return Row{Line: line, ID: values[:idSize:idSize], Cells: values[idSize:]}, nil
}
