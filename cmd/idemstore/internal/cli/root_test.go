package cli

import (
	"bytes"
	"os"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEveryCommandHasExamplesAndIsDocumented(t *testing.T) {
	manual, err := os.ReadFile("../../../../docs/cli.md")
	require.NoError(t, err)
	for _, cmd := range newRootCommand(&database{}).Commands() {
		if cmd.Name() == "completion" {
			continue // cobra's own
		}
		assert.Contains(t, cmd.Example, cmd.CommandPath())
		assert.True(t, bytes.Contains(manual, []byte("`"+cmd.Name())), "docs/cli.md lacks %s", cmd.Name())
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			assert.True(t, bytes.Contains(manual, []byte("--"+f.Name)), "docs/cli.md lacks %s --%s", cmd.Name(), f.Name)
		})
	}
}
