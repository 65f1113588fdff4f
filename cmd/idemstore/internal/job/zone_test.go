package job

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore/idemkey"
)

func TestARuleGivesThePeriodsOfItsZone(t *testing.T) {
	for rule, name := range map[string]string{
		"JST-9":                                "Asia/Tokyo",
		"<+0545>-5:45":                         "Asia/Kathmandu",
		"<-03>3":                               "America/Sao_Paulo",
		"GMT0BST,M3.5.0/1,M10.5.0":             "Europe/London",
		"CET-1CEST,M3.5.0,M10.5.0/3":           "Europe/Berlin",
		"<+1030>-10:30<+11>-11,M10.1.0,M4.1.0": "Australia/Lord_Howe",
	} {
		want, err := time.LoadLocation(name)
		require.NoError(t, err)
		got, ok := zoneOfRule(rule)
		require.True(t, ok, rule)
		for now := time.Date(2024, time.January, 1, 0, 0, 0, 0, time.UTC); now.Year() == 2024; now = now.Add(time.Hour) {
			require.Equal(t, idemkey.Hour.Key(now, want), idemkey.Hour.Key(now, got), rule)
			require.Equal(t, idemkey.Day.End(now, want).Unix(), idemkey.Day.End(now, got).Unix(), rule)
		}
	}
}

func TestWhatIsNoWholeRuleIsRefused(t *testing.T) {
	for _, rule := range []string{
		"JST", "Asia/Tokio", "Etc/GMT+15", "JST-99", "JST-9:75", "CET-1CEST", "CET-1CEST,M3.5.0", "CET-1CEST,M13.5.0,M10.5.0", "CET-1CEST,M3.5.0,M10.5.0,",
	} {
		_, ok := zoneOfRule(rule)
		assert.False(t, ok, rule)
	}
}
