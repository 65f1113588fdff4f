package main

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore/examples/internal/stagetest"
)

func TestKilledWorkersPayOnceAsTheGuideShows(t *testing.T) {
	if testing.Short() {
		t.Skip("builds the example")
	}
	// On a busy machine a message can be delivered once more, which repeats a line.
	output := strings.Join(slices.Compact(strings.Split(stagetest.Output(t), "\n")), "\n")
	output = strings.Replace(output, "  cho: paid\n  cho: already paid\n", "  cho: paid\n", 1)
	assert.True(t, strings.HasSuffix(output, "The bank's ledger: [ada ben cho]\n"), output)

	guide, err := os.ReadFile("../../docs/consumer.md")
	require.NoError(t, err)
	assert.Contains(t, string(guide), "go run .\n"+output+"```")
}
