package rows

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
)

// FoldName returns a field's name without its case and its spaces. Names that fold to the same text
// name the same column of a CSV file.
func FoldName(name string) string {
	joined := strings.Join(strings.FieldsFunc(name, isPadding), "")
	return norm.NFC.String(cases.Fold().String(joined))
}

func foldNames(names []string) []string {
	folded := make([]string, len(names))
	for i, name := range names {
		folded[i] = FoldName(name)
	}
	return folded
}

// isPadding reports whether r is white space, or one of the invisible marks that come along when
// text is pasted or files are joined.
func isPadding(r rune) bool {
	switch r {
	case '\u200B', '\u200E', '\u200F', '\u2060', '\uFEFF':
		return true
	}
	return unicode.IsSpace(r)
}

func trim(text string) string { return strings.TrimFunc(text, isPadding) }

func isFilled(cell string) bool { return trim(cell) != "" }

// quote makes a file's text fit for a message: harmless to a terminal, and short.
func quote(text string) string {
	const most = 80
	if utf8.RuneCountInString(text) > most {
		return fmt.Sprintf("%.*q...", most, text)
	}
	return fmt.Sprintf("%q", text)
}

const maxListedNames = 100

// quoteNames lists the names of columns or fields for a message.
func quoteNames(names []string) string {
	var quoted []string
	for _, name := range names {
		if len(quoted) == maxListedNames {
			quoted = append(quoted, "...")
			break
		}
		if isFilled(name) {
			quoted = append(quoted, quote(name))
		}
	}
	return strings.Join(quoted, ", ")
}
