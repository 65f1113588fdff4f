package rows

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
)

// A recordReader splits lines into CSV records. It stands between the lines and encoding/csv, which
// takes no CR for a line ending and would read a whole file in search of a closing quote.
//
// The parser gets one line for each Read, and asks for another only when its record needs one. So
// the lines given out since next was called are exactly those of the current record.
type recordReader struct {
	lines  *lineReader
	parser *csv.Reader

	buffer bytes.Buffer // what the parser has yet to take of the current line
	start  int          // the record's first line, or 0 before it
	size   int          // the record's bytes so far
	quotes int          // the record's quotes so far; odd inside a quoted cell

	// crEndsLines is set where the header ends in a lone CR. Only then is a CR inside quotes a line
	// break; in other files it is a character of the cell.
	crEndsLines bool
}

// newRecordReader returns a reader whose first record is the header.
func newRecordReader(list List, head header) (*recordReader, error) {
	lines, err := newLineReader(list)
	if err != nil {
		return nil, err
	}
	for lines.number < head.line-1 {
		if _, err := lines.next(); err != nil {
			return nil, err
		}
	}
	r := &recordReader{lines: lines, crEndsLines: head.endsInCR}
	r.parser = csv.NewReader(r)
	r.parser.Comma = head.delimiter
	r.parser.FieldsPerRecord = -1
	r.parser.ReuseRecord = true
	return r, nil
}

// next returns a record and its first line, or io.EOF. The slice lasts until the next call.
func (r *recordReader) next() (record []string, line int, err error) {
	r.start, r.size, r.quotes = 0, 0, 0
	record, err = r.parser.Read()
	if broken, ok := errors.AsType[*csv.ParseError](err); ok {
		return nil, 0, r.explain(broken)
	}
	return record, r.start, err
}

const quotingAdvice = `a cell that has a quote in it needs quotes around it, and the inner one doubled, as in "5"" disk"`

func (r *recordReader) explain(broken *csv.ParseError) error {
	if errors.Is(broken, csv.ErrBareQuote) {
		return errorAt(r.lines.number, "there is a quote in a cell that does not start with one; %s", quotingAdvice)
	}
	where := ""
	if r.lines.number != r.start {
		where = fmt.Sprintf(" (read up to line %d)", r.lines.number)
	}
	return errorAt(r.start, "a quote is not closed, or text follows the closing quote%s; %s", where, quotingAdvice)
}

// Read is for the parser.
func (r *recordReader) Read(p []byte) (int, error) {
	for r.buffer.Len() == 0 {
		if err := r.bufferLine(); err != nil {
			return 0, err
		}
	}
	return r.buffer.Read(p)
}

func (r *recordReader) bufferLine() error {
	line, err := r.lines.next()
	if err != nil {
		return err
	}
	if r.start == 0 {
		// Files that were joined have a byte order mark at each seam.
		line.text = bytes.TrimLeft(line.text, "\uFEFF")
		if len(line.text) == 0 {
			return nil
		}
		r.start = line.number
	}
	if r.size+len(line.text) > MaxRowSize {
		return errorAt(r.start, "%w; is a closing quote missing?", errTooLong)
	}
	r.size += len(line.text) + 1
	r.quotes += bytes.Count(line.text, []byte(`"`))

	r.buffer.Write(line.text)
	if line.endsInCR() && r.quotes%2 == 1 && !r.crEndsLines {
		return r.buffer.WriteByte('\r')
	}
	return r.buffer.WriteByte('\n')
}
