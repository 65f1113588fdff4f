package rows

import (
	"regexp"

	"golang.org/x/text/currency"
)

var (
	// totalLabel matches what spreadsheets and people write in a row of sums: "Total", "Total:",
	// "Total (3 rows)", and "Acme Total" below a group.
	totalLabel = regexp.MustCompile(`^(?i:(.* |sub-?)?totals?|total (?:amount|due|paid|payable|to pay)|total .*:|total général|total general|totale|totaal|sum|summe|gesamt(summe|ergebnis)?|合計|合计|итого)` + labelEnd)
	// totalWithCode matches "Total EUR", but also a company such as "Total SAS".
	totalWithCode = regexp.MustCompile(`^(?i:total) ([A-Z]{3})` + labelEnd)
)

const labelEnd = `\s*(:|\(.*\):?)?$`

func isTotalLabel(cell string) bool {
	label := trim(cell)
	// Most ids end in a digit, and are spared the search.
	if label == "" || isDigit(rune(label[len(label)-1])) {
		return false
	}
	return totalLabel.MatchString(label) || isTotalInCurrency(label)
}

func isTotalInCurrency(label string) bool {
	match := totalWithCode.FindStringSubmatch(label)
	if match == nil {
		return false
	}
	_, err := currency.ParseISO(match[1])
	return err == nil
}
