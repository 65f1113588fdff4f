package rows

import (
	"slices"
	"strings"
)

// A csvReader reads the rows below a header.
type csvReader struct {
	list    List
	header  header
	records *recordReader
	columns []int // of the list's allFields

	columnNames []string // the header's, folded
	fieldNames  []string // the list's allFields, folded, each once
	hasRows     bool
}

func openCSV(list List) (*csvReader, error) {
	head, err := findHeader(list)
	if err != nil {
		return nil, err
	}
	columns, err := head.columns(list.allFields())
	if err != nil {
		return nil, err
	}
	records, err := newRecordReader(list, head)
	if err != nil {
		return nil, err
	}
	if _, _, err := records.next(); err != nil { // the header
		return nil, err
	}
	fieldNames := foldNames(list.allFields())
	slices.Sort(fieldNames)
	return &csvReader{
		list:        list,
		header:      head,
		records:     records,
		columns:     columns,
		columnNames: foldNames(head.names),
		fieldNames:  slices.Compact(fieldNames),
	}, nil
}

func (r *csvReader) next() (Row, error) {
	for {
		record, line, err := r.records.next()
		if err != nil {
			return Row{}, err
		}
		if !slices.ContainsFunc(record, isFilled) {
			continue
		}
		if err := r.check(record, line); err != nil {
			return Row{}, err
		}
		if !r.hasRows {
			r.hasRows = true
			if err := r.checkTitles(record); err != nil {
				return Row{}, err
			}
		}
		return r.list.newRow(line, record, r.columns)
	}
}

func (r *csvReader) idColumns() []int { return r.columns[:len(r.list.IDFields)] }

// check refuses a record that is not a row of this table.
func (r *csvReader) check(record []string, line int) error {
	width := len(r.header.names)
	if r.isHeader(record) {
		return errorAt(line, "the header of line %d is repeated; if two lists were joined, check that their columns match and remove it", r.header.line)
	}
	if len(record) < width {
		return errorAt(line, "the row is short: it has %d of the %d cells that the header on line %d has; complete it, or delete it if it is a total or a note",
			len(record), width, r.header.line)
	}
	if extra := slices.IndexFunc(record[width:], isFilled); extra >= 0 {
		return errorAt(line, "cell %d, %s, is beyond the header, which ends at column %d; put quotes around a cell that has %q in it, or give the column a name",
			width+extra+1, quote(record[width+extra]), width, r.header.delimiter)
	}
	for _, column := range r.idColumns() {
		if isTotalLabel(record[column]) {
			return errorAt(line, "the row looks like a total, because its id is %s; delete it, or the sum would be taken for an item", quote(trim(record[column])))
		}
	}
	return nil
}

// isHeader reports whether a record is a header again, perhaps with other columns or in another
// order. One cell that says "invoice" is not enough: a column of kinds may well hold that.
func (r *csvReader) isHeader(record []string) bool {
	idColumn := r.columns[0]
	asWritten, asAsked := trim(r.header.names[idColumn]), r.list.IDFields[0]
	namesID := func(cell string) bool {
		cell = trim(cell)
		return strings.EqualFold(cell, asWritten) || strings.EqualFold(cell, asAsked)
	}
	if !slices.ContainsFunc(record, namesID) {
		return false
	}
	if idColumn < len(record) && isFilled(record[idColumn]) && slices.Contains(r.columnNames, FoldName(record[idColumn])) {
		return true
	}
	return len(r.fieldNames) > 1 && countNamed(record, r.fieldNames) == len(r.fieldNames)
}

// checkTitles refuses a line above the header that looks like the first row below it. Sorting a
// sheet can move its header down, and the rows above would be left out without a word.
func (r *csvReader) checkTitles(firstRow []string) error {
	idNames := foldNames(r.list.IDFields)
	belowID := false // a title that names the id field may be the header of a list of one column
	for _, title := range r.header.titles {
		if r.looksAlike(title.cells, firstRow) || belowID && r.looksLikeID(title.cells, firstRow) {
			return errorAt(title.line, "this looks like a row, but it is above the header on line %d; move the header to the top", r.header.line)
		}
		belowID = belowID || countNamed(title.cells, idNames) == len(idNames)
	}
	return nil
}

// looksLikeID reports whether cells is one text that is more like the row's id than like a subtitle.
func (r *csvReader) looksLikeID(cells, row []string) bool {
	if countFilled(cells) != 1 {
		return false
	}
	text, id := trim(strings.Join(cells, "")), trim(row[r.columns[0]])
	return hasDigit(text) == hasDigit(id) && strings.Contains(text, " ") == strings.Contains(id, " ")
}

// looksAlike reports whether cells has an id with the pattern of the row's, such as INV-1 for
// INV-20, and numbers in the same used columns. Ids without digits have no pattern to go by.
func (r *csvReader) looksAlike(cells, row []string) bool {
	if len(cells) < len(r.header.names) || countFilled(cells) < 2 {
		return false
	}
	for _, column := range r.columns {
		if hasDigit(cells[column]) != hasDigit(row[column]) {
			return false
		}
	}
	return slices.ContainsFunc(r.idColumns(), func(column int) bool {
		return hasDigit(row[column]) && withoutDigits(cells[column]) == withoutDigits(row[column])
	})
}

func hasDigit(cell string) bool { return strings.ContainsFunc(cell, isDigit) }

func withoutDigits(cell string) string {
	return strings.Join(strings.FieldsFunc(trim(cell), isDigit), "")
}
