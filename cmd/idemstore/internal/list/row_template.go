package list

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/idemstore/idemstore/cmd/idemstore/internal/quote"
)

// A RowTemplate is the command of `idemstore each --id`, in which {FIELD} stands for a cell.
type RowTemplate struct {
	// Fields has a name for each placeholder, in order. A row's cells are given in the same order.
	Fields []string

	// literals has, for each argument, the text before each of its placeholders and after the last.
	literals [][]string
	scripts  []int // the positions of the arguments that a shell reads as code
}

var braces = regexp.MustCompile(`\{\{|\}\}|\{[^{}]*\}|[{}]`)

// NewRowTemplate reads the placeholders in args.
func NewRowTemplate(args []string) (RowTemplate, error) {
	t := RowTemplate{scripts: shellScripts(args)}
	for i, arg := range args {
		literals, fields, err := splitAtFields(arg)
		if err != nil {
			return RowTemplate{}, err
		}
		onlyFields := len(fields) > 0 && strings.TrimSpace(strings.Join(literals, "")) == ""
		if onlyFields && slices.Contains(t.scripts, i) {
			return RowTemplate{}, fmt.Errorf(`%s is the whole of a shell's script, so cells would be run as code; pass it as an argument, as in: sh -c '... "$1"' sh {%s}`, arg, fields[0])
		}
		t.literals = append(t.literals, literals)
		t.Fields = append(t.Fields, fields...)
	}
	return t, nil
}

// splitAtFields returns the fields that arg names, and the text around them.
func splitAtFields(arg string) (literals, fields []string, err error) {
	literal := ""
	end := 0
	for _, match := range braces.FindAllStringIndex(arg, -1) {
		literal += arg[end:match[0]]
		end = match[1]
		switch token := arg[match[0]:end]; token {
		case "{{", "}}":
			literal += token[:1]
		case "{", "}":
			return nil, nil, fmt.Errorf("the argument %q has a %s that belongs to no {FIELD}; with --id, write {{ and }} for braces", arg, token)
		case Placeholder:
			return nil, nil, fmt.Errorf("the argument %q has {}, but with --id a placeholder names its field, as in {invoice}; write {{}} for braces", arg)
		default:
			literals = append(literals, literal)
			literal = ""
			fields = append(fields, token[1:len(token)-1])
		}
	}
	return append(literals, literal+arg[end:]), fields, nil
}

// Program returns the program that every row runs, unless that depends on the row.
func (t RowTemplate) Program() (name string, ok bool) {
	return t.literals[0][0], len(t.literals[0]) == 1
}

// Expand returns the command for a row's cells. It refuses a cell that could be read as code, and an
// argument that no program could be given.
func (t RowTemplate) Expand(cells []string) ([]string, error) {
	args := make([]string, len(t.literals))
	next := 0 // of the cells
	for i, literals := range t.literals {
		args[i] = literals[0]
		for j, after := range literals[1:] {
			cell := cells[next]
			leftToNext := cell == "" && after == "" && j+2 < len(literals) // the next field is in the same word
			if slices.Contains(t.scripts, i) && !leftToNext && !staysText(args[i], cell, after) {
				return nil, &ScriptError{Text: cell, Placeholder: "{" + t.Fields[next] + "}"}
			}
			args[i] += cell + after
			next++
		}
		if len(args[i]) > maxItemSize {
			return nil, fmt.Errorf("an argument would be longer than %d bytes, the limit", maxItemSize)
		}
	}
	return args, nil
}

var (
	endsShellWord   = regexp.MustCompile(`(^|[\s;&|<>()])$`)
	startsShellWord = regexp.MustCompile(`^($|[\s;&|<>()])`)
)

// staysText reports whether a shell takes cell as it is, between two parts of its script. An empty
// cell that is a word of its own would be no word at all, and the next argument would take its place.
func staysText(before, cell, after string) bool {
	if cell == "" {
		return !endsShellWord.MatchString(before) || !startsShellWord.MatchString(after)
	}
	return quote.ShellWord(cell) == cell
}
