package rows

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
)

// An Alteration is an id of the list that looks like a spreadsheet's version of an earlier one.
type Alteration struct {
	Line     int
	ID       ID // as the list has it, such as 7
	Original ID // as the job knows it, such as 007
}

// Err returns the [*Error] that refuses the list.
func (a Alteration) Err() error {
	return &Error{a.Line, fmt.Errorf("the id %s looks like %s, which this job already has, after a spreadsheet took it for a number or a date, as when it strips leading zeros; "+
		"restore the ids, with their column formatted as text, or keep both rows in the list if they are different items",
		quote(a.ID.String()), quote(a.Original.String()))}
}

// Altered takes an id that the job has finished. If the list no longer has it, Altered returns the
// ids in the list that a spreadsheet would have made of it.
func (x *Index) Altered(finished ID) []Alteration {
	// Some columns of a composite id may have been formatted as text, so try every combination.
	versions := []ID{finished}
	for i, part := range finished {
		for _, altered := range spreadsheetVersions(part) {
			if isPunctuated(altered) && !x.punctuated[i] {
				continue
			}
			for _, version := range versions {
				if version[i] == part {
					version = slices.Clone(version)
					version[i] = altered
					versions = append(versions, version)
				}
			}
		}
	}
	if len(versions) == 1 {
		return nil
	}
	if _, ok := x.Line(finished); ok {
		return nil
	}
	var found []Alteration
	for _, version := range versions[1:] {
		if line, ok := x.Line(version); ok {
			found = append(found, Alteration{line, version, finished})
		}
	}
	return found
}

func isPunctuated(part string) bool { return strings.ContainsAny(part, "./") }

var (
	signedNumber  = regexp.MustCompile(`^\+\d+$`)
	decimalNumber = regexp.MustCompile(`^\d+[.,]\d+$`)
	slashedDate   = regexp.MustCompile(`^0?(\d\d?)/0?(\d\d?)/(\d{4})$`)

	// savedDates are the layouts in which spreadsheets commonly save a date that was written 2006-01-02.
	savedDates = []string{"1/2/2006", "01/02/2006", "1/2/06", "01/02/06", "2/1/2006", "02/01/2006", "02.01.2006", "02-01-2006", "2006/1/2", "2006/01/02"}
)

// spreadsheetVersions returns what else text can become when it is read as a number or a date, and saved.
func spreadsheetVersions(text string) []string {
	var versions []string
	switch {
	case signedNumber.MatchString(text): // such as a telephone number
		versions = wholeNumberVersions(text[1:])
	case !isDigit(rune(text[0])):
	case !strings.ContainsFunc(text, func(r rune) bool { return !isDigit(r) }):
		versions = wholeNumberVersions(text)
	case decimalNumber.MatchString(text):
		versions = []string{withoutLeadingZeros(withoutTrailingZeros(text))}
	default:
		versions = dateVersions(text)
	}
	slices.Sort(versions)
	return slices.DeleteFunc(slices.Compact(versions), func(version string) bool { return version == text })
}

func wholeNumberVersions(text string) []string {
	const keptDigits = 15 // Excel writes zeros in place of the rest

	number := withoutLeadingZeros(text)
	versions := []string{number, number + ".0"} // pandas adds that to a column with an empty cell.
	if len(number) > keptDigits {
		versions = append(versions, number[:keptDigits]+strings.Repeat("0", len(number)-keptDigits))
	}
	return versions
}

func dateVersions(text string) []string {
	if parts := slashedDate.FindStringSubmatch(text); parts != nil {
		return []string{strings.Join(parts[1:], "/"), fmt.Sprintf("%02s/%02s/%s", parts[1], parts[2], parts[3])}
	}
	if month, err := time.Parse("2006-01", text); err == nil {
		return []string{month.Format("Jan-06")}
	}
	date, err := time.Parse(time.DateOnly, text)
	if err != nil {
		return nil
	}
	var versions []string
	for _, layout := range savedDates {
		versions = append(versions, date.Format(layout))
	}
	return versions
}

func withoutLeadingZeros(number string) string {
	rest := strings.TrimLeft(number, "0")
	if rest == "" || !isDigit(rune(rest[0])) {
		return "0" + rest
	}
	return rest
}

// withoutTrailingZeros takes a number that has decimals.
func withoutTrailingZeros(number string) string {
	return strings.TrimRight(strings.TrimRight(number, "0"), ".,")
}
