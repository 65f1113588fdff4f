package list

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/idemstore/idemstore/cmd/idemstore/internal/quote"
)

const placeholder = "{}"

// ErrItemInScript refuses an item that a shell would read as code.
var ErrItemInScript = errors.New("has spaces or shell syntax, and {} would put it into a shell's script")

var shells = []string{"ash", "bash", "dash", "fish", "ksh", "mksh", "sh", "zsh"}

// A Template is the command of `idemstore each`. It has at least one placeholder.
type Template []string

// NewTemplate gives a command without a placeholder the item as its last argument.
func NewTemplate(args []string) Template {
	if !slices.ContainsFunc(args, hasPlaceholder) {
		return append(slices.Clone(args), placeholder)
	}
	return args
}

func hasPlaceholder(arg string) bool { return strings.Contains(arg, placeholder) }

// Program returns the program that every item runs, unless that depends on the item.
func (t Template) Program() (name string, ok bool) { return t[0], !hasPlaceholder(t[0]) }

// Expand returns the command for one item.
func (t Template) Expand(item string) []string {
	args := make([]string, len(t))
	for i, arg := range t {
		args[i] = strings.ReplaceAll(arg, placeholder, item)
	}
	return args
}

// check refuses an item that could be read as code. We start no shell, but the user may have written
// {} into a script for one: then only items that mean nothing to a shell are let in.
func (t Template) check(it Item) error {
	for i, arg := range t {
		if slices.Contains(shells, filepath.Base(arg)) && splicesIntoScript(t[i+1:]) && quote.ShellWord(it.Text) != it.Text {
			return fmt.Errorf("%s %w", it, ErrItemInScript)
		}
	}
	return nil
}

// splicesIntoScript reports whether a shell's arguments have a placeholder in the script of a -c. One
// that is the whole script doesn't count: then the items are meant as commands.
func splicesIntoScript(args []string) bool {
	inline := false
	for i := 0; i < len(args); i++ {
		switch arg := args[i]; {
		case strings.HasPrefix(arg, "--"):
		case strings.HasPrefix(arg, "-"), strings.HasPrefix(arg, "+"):
			inline = inline || strings.Contains(arg, "c")
			if strings.ContainsAny(arg, "oO") { // These take a value, as in -o pipefail.
				i++
			}
		default:
			return inline && arg != placeholder && hasPlaceholder(arg)
		}
	}
	return false
}

// ExposesOptions reports whether an item that starts with a dash would look like an option.
func (t Template) ExposesOptions() bool {
	i := slices.IndexFunc(t, func(arg string) bool { return arg == "--" || strings.HasPrefix(arg, placeholder) })
	return i >= 0 && t[i] != "--"
}
