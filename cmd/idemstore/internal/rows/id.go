package rows

import (
	"encoding/csv"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"
)

// An ID is what a row is known by: the trimmed text of each id field. No part is empty.
type ID []string

// String spells the id as a person types it. An id of one field is its text. A composite id is a
// line of CSV: acme,007, or "Acme, Inc.",007 where a part has a comma, a quote or a line break.
// Different ids with the same number of parts have different spellings.
//
// Keys are made from ids, so neither this spelling nor idPart may ever change.
func (id ID) String() string {
	if len(id) == 1 {
		return id[0]
	}
	parts := make([]string, len(id))
	for i, part := range id {
		if strings.ContainsAny(part, ",\"\r\n") {
			part = `"` + strings.ReplaceAll(part, `"`, `""`) + `"`
		}
		parts[i] = part
	}
	return strings.Join(parts, ",")
}

// ParseID is the inverse of [ID.String], for a job with the given number of id fields.
func ParseID(text string, fields int) (ID, error) {
	id := ID{text}
	if fields != 1 {
		reader := csv.NewReader(strings.NewReader(trim(text)))
		reader.TrimLeadingSpace = true
		records, err := reader.ReadAll()
		if err != nil || len(records) != 1 || len(records[0]) != fields {
			return nil, fmt.Errorf(`%s is not an id of %d parts; put commas between them, and double quotes around one that has a comma, as in "Acme, Inc.",007`,
				quote(text), fields)
		}
		id = records[0]
	}
	for i, part := range id {
		id[i] = idPart(part)
	}
	if slices.Contains(id, "") {
		return nil, fmt.Errorf("the id %s is empty, or has an empty part", quote(text))
	}
	return id, nil
}

var returnsBeforeLineFeed = regexp.MustCompile(`\r+\n`)

// idPart removes from a cell the differences that nobody can see, and that would make a finished
// row new: padding, the kind of line break, and whether an accent is a character of its own.
func idPart(cell string) string {
	if strings.Contains(cell, "\r\n") {
		cell = returnsBeforeLineFeed.ReplaceAllString(cell, "\n")
	}
	return norm.NFC.String(trim(cell))
}

var (
	// A spreadsheet always writes the exponent's sign, and other programs a decimal point. 4E21 has
	// neither, and is a likely piece of a hexadecimal id.
	roundedNumber = regexp.MustCompile(`^-?\d+(([.,]\d+)?[eE]\+\d+|[.,]\d+[eE]-?\d\d+)$`)

	formulaError = regexp.MustCompile(`^#(#+|N/A|NAME\?|(DIV/0|ERROR|NULL|NUM|REF|SPILL|VALUE)!)$`)
)

// checkIDPart refuses what can't be the id that the row had, or will have once it is repaired.
func checkIDPart(field, part string) error {
	switch {
	case part == "":
		return fmt.Errorf("the id field %s is empty; fill it in, or delete the row if it is a total or a note", quote(field))
	case isDigit(rune(part[len(part)-1])) && strings.ContainsAny(part, "eE") && roundedNumber.MatchString(part):
		return fmt.Errorf("the id %s looks like a long number that a spreadsheet has rounded; take the ids from their source again, with the column %s formatted as text",
			quote(part), quote(field))
	case part[0] == '#' && formulaError.MatchString(part):
		return fmt.Errorf("the id field %s holds %s, a spreadsheet's sign of an error", quote(field), quote(part))
	}
	return nil
}

func isDigit(r rune) bool { return '0' <= r && r <= '9' }
