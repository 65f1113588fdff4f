// Package quote spells keys and other text of users so that it is safe to print and to paste.
package quote

import (
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// escapedPrefix starts a key that is written in percent-encoding. Backslash escapes would not do:
// each shell reads them its own way, and none can pass a NUL.
const escapedPrefix = "esc:"

// KeyArgument returns the argument that names key: the key itself wherever that is safe to print.
func KeyArgument(key string) string {
	plain := !strings.HasPrefix(key, escapedPrefix) && !strings.HasPrefix(key, "-") &&
		!strings.ContainsFunc(key, func(r rune) bool { return r == '\'' || !Printable(r) })
	if plain {
		return key
	}
	var b strings.Builder
	b.WriteString(escapedPrefix)
	for _, c := range []byte(key) {
		if c < utf8.RuneSelf && c != '%' && shellSafe(rune(c)) {
			b.WriteByte(c)
		} else {
			fmt.Fprintf(&b, "%%%02X", c)
		}
	}
	return b.String()
}

// ParseKey is the inverse of KeyArgument.
func ParseKey(arg string) (string, error) {
	encoded, escaped := strings.CutPrefix(arg, escapedPrefix)
	if !escaped {
		return arg, nil
	}
	key, err := url.PathUnescape(encoded)
	if err != nil {
		return "", fmt.Errorf("a key that starts with %s is percent-encoded, and this one has an %w", escapedPrefix, err)
	}
	return key, nil
}

// Key returns key as people see it, ready to be pasted into a shell.
func Key(key string) string { return ShellWord(KeyArgument(key)) }

// ItemArgument returns the argument that names an item of a job: the item as it was written, unless
// that is unsafe to print or would be taken for an option. ParseKey is its inverse.
func ItemArgument(item string) string {
	withoutQuotes := strings.ReplaceAll(item, "'", "_")
	if KeyArgument(withoutQuotes) == withoutQuotes {
		return item
	}
	return KeyArgument(item)
}

// Item returns an item of a job as people see it, ready to be pasted into a shell.
func Item(item string) string { return readableWord(ItemArgument(item)) }

// Command returns a command as one line for a shell, and harmless to a terminal.
func Command(args []string) string {
	words := make([]string, len(args))
	for i, arg := range args {
		if strings.ContainsFunc(arg, func(r rune) bool { return !Printable(r) }) {
			words[i] = dollarQuoted(arg)
		} else {
			words[i] = readableWord(arg)
		}
	}
	return strings.Join(words, " ")
}

// readableWord is ShellWord, except that it leaves an apostrophe as it is where double quotes allow.
func readableWord(s string) string {
	if strings.Contains(s, "'") && !strings.ContainsAny(s, "\"$`\\!") {
		return `"` + s + `"`
	}
	return ShellWord(s)
}

// dollarQuoted returns s in the $'...' of POSIX 2024, which bash, zsh and ksh read too.
func dollarQuoted(s string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		switch {
		case r == '\n':
			b.WriteString(`\n`)
		case r == '\'', r == '\\':
			b.WriteString(`\` + s[:size])
		case Printable(r):
			b.WriteRune(r)
		default:
			for i := range size {
				fmt.Fprintf(&b, `\%03o`, s[i])
			}
		}
		s = s[size:]
	}
	return "$'" + b.String() + "'"
}

// ShellWord quotes s for a POSIX shell, if it needs that.
func ShellWord(s string) string {
	if s != "" && !strings.ContainsFunc(s, func(r rune) bool { return !shellSafe(r) }) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}

// shellSafe reports whether r means nothing to a shell, in quotes or out of them.
func shellSafe(r rune) bool {
	return unicode.In(r, unicode.Letter, unicode.Digit, unicode.Mark) || strings.ContainsRune("%+,-./:@_", r)
}

// Printable is false for controls, for invisible characters, and for bytes that are not UTF-8.
func Printable(r rune) bool { return unicode.IsPrint(r) && r != utf8.RuneError }

// Text makes s harmless to a terminal. Line feeds and tabs stay.
func Text(s string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if Printable(r) || r == '\n' || r == '\t' {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteToASCII(s[:size]), `"`))
		}
		s = s[size:]
	}
	return b.String()
}
