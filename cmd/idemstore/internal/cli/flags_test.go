package cli

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/idemstore/idemstore"
)

func TestTTLFlag(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"90m": 90 * time.Minute, "24h": day, "7d": 7 * day, "7D": 7 * day, "1d12h": 36 * time.Hour, "1.5d": 36 * time.Hour,
		"61.5s": 61500 * time.Millisecond, "forever": idemstore.Forever,
	} {
		var ttl, again ttlFlag
		assert.NoError(t, ttl.Set(text))
		assert.Equal(t, want, time.Duration(ttl), text)
		assert.NoError(t, again.Set(ttl.String()))
		assert.Equal(t, ttl, again)
	}
	for _, text := range []string{"", "7", "0", "0d", "-1h", "1d-1h", "d", "1h1d", "1dd", "1w", "7days", "1,5h", "300000d", "106751d24h"} {
		assert.Error(t, new(ttlFlag).Set(text), text)
	}
}

func TestStatusesFlag(t *testing.T) {
	var statuses statusesFlag
	assert.NoError(t, statuses.Set("6, 7"))
	assert.NoError(t, statuses.Set("255"))
	assert.Equal(t, statusesFlag{6, 7, 255}, statuses)
	for _, text := range []string{"", "0", "6,", "-1", "6-7", "six"} {
		assert.Error(t, new(statusesFlag).Set(text), text)
	}
}
