package job

import (
	"os"
	"slices"
	"strings"

	"github.com/idemstore/idemstore/cmd/idemstore/internal/quote"
)

const (
	keyVariable    = "IDEMSTORE_KEY="
	periodVariable = "IDEMSTORE_PERIOD="
)

// environment returns ours, with the key of a command and its period if it has one. Those of a job
// that we are part of are left out.
func environment(key, period string) []string {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, keyVariable) || strings.HasPrefix(entry, periodVariable)
	})
	env = append(env, keyVariable+quote.KeyArgument(key))
	if period != "" {
		env = append(env, periodVariable+period)
	}
	return env
}
