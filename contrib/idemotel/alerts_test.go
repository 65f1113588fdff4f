package idemotel_test

import (
	"os"
	"os/exec"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPromtoolAcceptsTheRulesAndPassesTheirTests(t *testing.T) {
	if _, err := exec.LookPath("promtool"); err != nil {
		if os.Getenv("IDEMSTORE_TRIALS") == "required" {
			t.Fatalf("IDEMSTORE_TRIALS is required, and %v", err)
		}
		t.Skip("promtool is not installed; Debian has it in the package prometheus")
	}
	for _, args := range [][]string{{"check", "rules", "alerts.yml"}, {"test", "rules", "alerts_test.yml"}} {
		out, err := exec.CommandContext(t.Context(), "promtool", args...).CombinedOutput()
		assert.NoError(t, err, "%s", out)
	}
}

// Reading the files also tells the test cache that they matter.
func TestEveryAlertHasATest(t *testing.T) {
	rules, err := os.ReadFile("alerts.yml")
	require.NoError(t, err)
	tests, err := os.ReadFile("alerts_test.yml")
	require.NoError(t, err)
	alerts := regexp.MustCompile(`- alert: (\w+)`).FindAllStringSubmatch(string(rules), -1)
	require.NotEmpty(t, alerts)
	for _, alert := range alerts {
		assert.Contains(t, string(tests), "- alertname: "+alert[1]+"\n")
	}
}
