package list

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/idemstore/idemstore/cmd/idemstore/internal/quote"
)

// Placeholder is what stands for the item in a command, unless the user chooses other text.
const Placeholder = "{}"

// A Template is the command of `idemstore each` for a list of lines. It has at least one placeholder.
type Template struct {
	Args        []string
	Placeholder string
}

// NewTemplate gives a command without a placeholder the item as its last argument.
func NewTemplate(args []string, placeholder string) Template {
	t := Template{Args: args, Placeholder: placeholder}
	if !slices.ContainsFunc(args, t.hasPlaceholder) {
		t.Args = append(slices.Clone(args), placeholder)
	}
	return t
}

// Canonical returns the template with the usual placeholder, where that means the same. A job is
// known by this form, so that merely choosing another placeholder makes no new one.
func (t Template) Canonical() Template {
	usual := Template{Args: t.Expand(Placeholder), Placeholder: Placeholder}
	const unlikeAnyArgument = "\x00"
	if slices.Equal(usual.Expand(unlikeAnyArgument), t.Expand(unlikeAnyArgument)) {
		return usual
	}
	return t
}

func (t Template) hasPlaceholder(arg string) bool { return strings.Contains(arg, t.Placeholder) }

// Program returns the program that every item runs, unless that depends on the item.
func (t Template) Program() (name string, ok bool) { return t.Args[0], !t.hasPlaceholder(t.Args[0]) }

// Expand returns the command for one item.
func (t Template) Expand(item string) []string {
	args := make([]string, len(t.Args))
	for i, arg := range t.Args {
		args[i] = strings.ReplaceAll(arg, t.Placeholder, item)
	}
	return args
}

// check refuses an item that could be read as code. We start no shell, but the user may have written
// the placeholder into a script for one: then only items that mean nothing to a shell are let in. A
// placeholder that is the whole script doesn't count, since the items are then meant as commands.
func (t Template) check(it Item) error {
	for _, i := range shellScripts(t.Args) {
		script := t.Args[i]
		if script != t.Placeholder && t.hasPlaceholder(script) && quote.ShellWord(it.Text) != it.Text {
			return &ScriptError{Text: it.Text, Placeholder: t.Placeholder}
		}
	}
	return nil
}

// ExposesOptions reports whether an item that starts with a dash would look like an option.
func (t Template) ExposesOptions() bool {
	i := slices.IndexFunc(t.Args, func(arg string) bool { return arg == "--" || strings.HasPrefix(arg, t.Placeholder) })
	return i >= 0 && t.Args[i] != "--"
}

// After a dollar sign, the same braces are a shell's.
var parallelPlaceholder = regexp.MustCompile(`(?:^|[^$])(\{(?:\d+|\d*(?:\.|//?|/\.))\})`)

// Warning returns what to say about a placeholder of GNU parallel in the command, if it has one.
func (t Template) Warning() (warning string, ok bool) {
	for _, arg := range t.Args {
		if match := parallelPlaceholder.FindStringSubmatch(arg); match != nil && match[1] != t.Placeholder {
			return fmt.Sprintf("%s is passed on as it is; unlike GNU parallel, each replaces only %s, or {FIELD} with --id", match[1], t.Placeholder), true
		}
	}
	return "", false
}
