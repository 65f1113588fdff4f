package list

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

var shells = []string{"ash", "bash", "dash", "fish", "ksh", "mksh", "sh", "zsh"}

// A ScriptError refuses an item or a cell that a shell would not read as the text that it is.
type ScriptError struct {
	Text        string
	Placeholder string // as it stands in the script
}

func (e *ScriptError) Error() string {
	if e.Text == "" {
		return fmt.Sprintf("%s is empty, and would vanish from a shell's script", e.Placeholder)
	}
	return fmt.Sprintf("%s has spaces or shell syntax, and %s would put it into a shell's script", Item{Text: e.Text}, e.Placeholder)
}

// shellScripts returns the positions of the arguments that are the script of a shell's -c.
func shellScripts(args []string) []int {
	var positions []int
	for i, arg := range args {
		if !slices.Contains(shells, filepath.Base(arg)) {
			continue
		}
		if offset, ok := inlineScript(args[i+1:]); ok {
			positions = append(positions, i+1+offset)
		}
	}
	return positions
}

// inlineScript returns the position of the script among a shell's arguments, if they have a -c.
func inlineScript(args []string) (position int, ok bool) {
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
			return i, inline
		}
	}
	return 0, false
}
