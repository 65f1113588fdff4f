package rows

import (
	"bytes"
	"encoding/csv"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// maxHeadLines is how many lines are searched for the header, not counting those of empty cells.
const maxHeadLines = 100

var (
	usualDelimiters = []rune{',', ';', '\t', '|'}

	// A spreadsheet that has saved the line again may have quoted it, or added empty cells.
	sepLine = regexp.MustCompile(`^"?(?i:sep)=([^"\x{FFFD}])"?[,;\t ]*$`)
)

// A header is the row of a CSV file that names the id fields.
type header struct {
	line      int
	delimiter rune
	names     []string // as written, without the spare columns at the end
	endsInCR  bool
	titles    []title // the lines above it
}

// A title is a line above the header, split as the header is.
type title struct {
	line  int
	cells []string
}

// A fileHead is the start of a CSV file. Titles need not be valid CSV, and the delimiter is not
// known yet, so each line is tried by itself as the start of the header, with each delimiter.
type fileHead struct {
	text       []byte // with LF for every line ending
	lines      []headLine
	delimiters []rune
}

type headLine struct {
	number   int
	offset   int // in the head's text
	text     string
	endsInCR bool
}

// findHeader returns the list's header, or io.EOF if the file has nothing in it.
func findHeader(list List) (header, error) {
	head, err := readHead(list)
	if err != nil {
		return header{}, err
	}
	if len(head.lines) == 0 {
		return header{}, io.EOF
	}
	idNames := foldNames(list.IDFields)
	for i := range head.lines {
		found, err := head.headerAt(i, idNames)
		if err != nil {
			return header{}, err
		}
		if found.names == nil || head.isTitle(i, found, idNames) {
			continue
		}
		for j, above := range head.lines[:i] {
			found.titles = append(found.titles, title{above.number, head.cellsAt(j, found.delimiter)})
		}
		return found, nil
	}
	return header{}, head.explainNoHeader(list)
}

func readHead(list List) (fileHead, error) {
	lines, err := newLineReader(list)
	if err != nil {
		return fileHead{}, err
	}
	head := fileHead{delimiters: usualDelimiters}
	for len(head.lines) < maxHeadLines && len(head.text) <= 2*MaxRowSize {
		line, err := lines.next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return fileHead{}, err
		}
		text := strings.TrimLeft(string(line.text), "\uFEFF")
		if match := sepLine.FindStringSubmatch(text); match != nil && len(head.lines) == 0 {
			delimiter, _ := utf8.DecodeRuneInString(match[1])
			head.delimiters = []rune{delimiter}
			continue
		}
		if strings.ContainsFunc(text, isContent) {
			head.lines = append(head.lines, headLine{line.number, len(head.text), text, line.endsInCR()})
		}
		if len(head.lines) > 0 {
			head.text = append(append(head.text, text...), '\n')
		}
	}
	return head, nil
}

// isContent is false for the characters that a row of empty cells is made of.
func isContent(r rune) bool { return !isPadding(r) && !slices.Contains(usualDelimiters, r) }

// cellsAt returns the record that starts on the head's line i, or nil if its quotes are broken.
func (h fileHead) cellsAt(i int, delimiter rune) []string {
	parser := csv.NewReader(bytes.NewReader(h.text[h.lines[i].offset:]))
	parser.Comma = delimiter
	cells, err := parser.Read()
	if err != nil {
		return nil
	}
	return cells
}

// headerAt returns the head's line i as a header. That has no names if it lacks an id field.
func (h fileHead) headerAt(i int, idNames []string) (header, error) {
	start := h.lines[i]
	var best header
	bestSize := 0
	for _, delimiter := range h.delimiters {
		cells := h.cellsAt(i, delimiter)
		if countNamed(cells, idNames) < len(idNames) {
			continue
		}
		// A single column reads the same with every delimiter, and keeps the first.
		if len(cells) > 1 && bestSize > 1 {
			return header{}, errorAt(start.number, "the header can be split at %q or at %q; say which in a first line such as sep=%c",
				best.delimiter, delimiter, best.delimiter)
		}
		if len(cells) > bestSize {
			best = header{line: start.number, delimiter: delimiter, names: withoutSpareCells(cells), endsInCR: start.endsInCR}
			bestSize = len(cells)
		}
	}
	return best, nil
}

// isTitle reports whether line i only happens to name the id fields, as the title "Invoice" does:
// a later line names them too, and more besides.
func (h fileHead) isTitle(i int, found header, idNames []string) bool {
	if countFilled(found.names) > 1 {
		return false
	}
	for j := i + 1; j < len(h.lines); j++ {
		if later, err := h.headerAt(j, idNames); err == nil && countFilled(later.names) > 1 {
			return true
		}
	}
	return false
}

// explainNoHeader lists the columns of the line that is most like a header: the first of those
// with the most fields that were asked for, and then the most cells.
func (h fileHead) explainNoHeader(list List) error {
	idNames, allNames := foldNames(list.IDFields), foldNames(list.allFields())
	var best header
	var bestScore []int
	for i, line := range h.lines {
		for _, delimiter := range h.delimiters {
			cells := h.cellsAt(i, delimiter)
			if cells == nil {
				unquoted := strings.Split(strings.ReplaceAll(line.text, `"`, ""), string(delimiter))
				if countNamed(unquoted, idNames) == len(idNames) {
					return errorAt(line.number, "the header has broken quotes, or a space outside its quotes")
				}
			}
			score := []int{countNamed(cells, allNames), countWords(cells)}
			if cells != nil && slices.Compare(score, bestScore) > 0 {
				best, bestScore = header{line: line.number, names: cells}, score
			}
		}
	}
	first := h.lines[0]
	if strings.HasPrefix(trim(first.text), `{"`) {
		return errorAt(first.number, "this looks like JSON, not CSV; give --format jsonl")
	}
	if best.names == nil {
		return errorAt(first.number, "there is no header, and the quotes are broken; %s", quotingAdvice)
	}
	_, err := best.columns(list.IDFields)
	return err
}

// columns returns the column of each field.
func (h header) columns(fields []string) ([]int, error) {
	names := foldNames(h.names)
	columns := make([]int, len(fields))
	for i, field := range fields {
		name := FoldName(field)
		column := slices.Index(names, name)
		if column < 0 {
			return nil, errorAt(h.line, "no column is named %s; the columns are %s", quote(field), quoteNames(h.names))
		}
		if distance := slices.Index(names[column+1:], name); distance >= 0 {
			return nil, errorAt(h.line, "the column %s is there twice, as columns %d and %d; rename or remove one",
				quote(field), column+1, column+distance+2)
		}
		columns[i] = column
	}
	return columns, nil
}

// countNamed returns how many of the folded names are among the cells.
func countNamed(cells, names []string) int {
	found := make([]bool, len(names))
	count := 0
	for _, cell := range cells {
		if !isFilled(cell) {
			continue
		}
		folded := FoldName(cell)
		for i, name := range names {
			if name == folded && !found[i] {
				found[i] = true
				count++
			}
		}
	}
	return count
}

func countFilled(cells []string) int {
	count := 0
	for _, cell := range cells {
		if isFilled(cell) {
			count++
		}
	}
	return count
}

// countWords returns how many cells could be a column's name: they have text, and it is no number.
func countWords(cells []string) int {
	count := 0
	for _, cell := range cells {
		if text := trim(cell); text != "" && !isDigit(rune(text[0])) {
			count++
		}
	}
	return count
}

// withoutSpareCells cuts the empty cells off the end of a record.
func withoutSpareCells(cells []string) []string {
	for len(cells) > 0 && !isFilled(cells[len(cells)-1]) {
		cells = cells[:len(cells)-1]
	}
	return cells
}
