package main

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// matches returns what pattern finds in a file, which must be something.
func matches(t *testing.T, path, pattern string) [][]string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	found := regexp.MustCompile(pattern).FindAllStringSubmatch(string(text), -1)
	require.NotEmpty(t, found, path)
	return found
}

func TestTheScrape(t *testing.T) {
	metrics, err := run(t.Context(), filepath.Join(t.TempDir(), "keys.db"))
	require.NoError(t, err)

	t.Run("has each metric and label that the alert rules select", func(t *testing.T) {
		for _, selector := range matches(t, "../alerts.yml", `(idemstore_\w+)(?:\{(.*?)\})?`) {
			name, label := selector[1], selector[2]
			assert.Regexp(t, `(?m)^`+name+`\{.*`+regexp.QuoteMeta(label), metrics)
		}
	})
	t.Run("has the lines that the guide shows", func(t *testing.T) {
		for _, line := range matches(t, "../../../docs/observability.md", `(?m)^idemstore_\w+\{.*\} \d+$`) {
			assert.Contains(t, metrics, "\n"+line[0]+"\n")
		}
	})
	t.Run("names no key or tenant", func(t *testing.T) {
		assert.NotContains(t, metrics, "acme")
		assert.NotContains(t, metrics, "order-")
	})
}
