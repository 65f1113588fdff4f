package job

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idemkey"
)

func TestPeriodSetsALeastTTL(t *testing.T) {
	const day = 24 * time.Hour
	first := time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)
	for _, c := range []struct {
		per       idemkey.Period
		ttl, want time.Duration
	}{
		{0, 0, 0},
		{0, time.Minute, time.Minute},
		{idemkey.Month, 0, 31*day + periodMargin},
		{idemkey.Month, time.Minute, 31*day + periodMargin},
		{idemkey.Hour, 0, day},
		{idemkey.Day, idemstore.Forever, idemstore.Forever},
	} {
		var period Period
		if c.per != 0 {
			period = Period{Name: c.per.Key(first, time.UTC), End: c.per.End(first, time.UTC)}
		}
		assert.Equal(t, c.want, period.TTL(c.ttl, first))
	}
}
