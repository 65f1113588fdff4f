package job

import (
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idemkey"
)

func TestAPeriodIsRememberedForAsLongAsItCanBeCaughtUpOn(t *testing.T) {
	end := time.Date(2026, time.February, 1, 0, 0, 0, 0, time.UTC)
	january := Period{Name: "2026-01", End: end}
	for _, c := range []struct {
		retention Retention
		now       time.Time
		want      time.Duration
	}{
		{Retention{}, end, day},
		{Retention{TTL: time.Minute}, end, time.Minute},
		{Retention{Period: january}, end.Add(-31 * day), 433 * day},
		{Retention{TTL: time.Minute, Period: january}, end.Add(399 * day), 3 * day},
		{Retention{Period: january}, end.Add(900 * day), day},
		{Retention{TTL: idemstore.Forever, Period: january}, end, idemstore.Forever},
	} {
		assert.Equal(t, c.want, c.retention.finishedTTL(c.now))
	}
	assert.False(t, january.MayBeForgotten(end.Add(400*day)))
	assert.True(t, january.MayBeForgotten(end.Add(400*day+time.Second)))
	assert.False(t, Period{}.MayBeForgotten(end))
}

func TestDatesAndTheirPeriods(t *testing.T) {
	for _, c := range []struct {
		zone       string
		unit       idemkey.Period
		date, want string
		refusal    string
	}{
		{zone: "Asia/Tokyo", unit: idemkey.Day, date: "2026-11-01", want: "2026-11-01"},
		{zone: "Etc/GMT+12", unit: idemkey.Day, date: "2026-11-01T23:59", want: "2026-11-01"},
		{zone: "America/Santiago", unit: idemkey.Day, date: "2025-09-07", want: "2025-09-07"}, // It has no midnight.
		{zone: "UTC", unit: idemkey.Week, date: "2027-01-01", want: "2026-W53"},
		{zone: "UTC", unit: idemkey.Week, date: "2026-W01", want: "2026-W01"},
		{zone: "UTC", unit: idemkey.Month, date: "2026-11-30", want: "2026-11"},
		{zone: "UTC", unit: idemkey.Month, date: "2026-11", want: "2026-11"},
		{zone: "UTC", unit: idemkey.Hour, date: "2026-11-01T09Z", want: "2026-11-01T09Z"},
		{zone: "Asia/Kathmandu", unit: idemkey.Hour, date: "2026-11-01 09:30", want: "2026-11-01T09+05:45"},
		{zone: "America/New_York", unit: idemkey.Hour, date: "2026-11-01T01-05:00", want: "2026-11-01T01-05:00"},
		{zone: "America/New_York", unit: idemkey.Day, date: "2026-11-01T01", want: "2026-11-01"},

		{zone: "America/New_York", unit: idemkey.Hour, date: "2026-11-01T01", refusal: "write 2026-11-01T01-04:00 or 2026-11-01T01-05:00"},
		{zone: "America/New_York", unit: idemkey.Hour, date: "2026-03-08T02", refusal: "never show"},
		{zone: "America/New_York", unit: idemkey.Hour, date: "2026-03-09T02Z", refusal: "never show"},
		{zone: "Pacific/Apia", unit: idemkey.Day, date: "2011-12-30", refusal: "never show"},
		{zone: "UTC", unit: idemkey.Day, date: "2026-02-30", refusal: "never show"},
		{zone: "UTC", unit: idemkey.Hour, date: "2026-11-01", refusal: "needs the hour"},
		{zone: "UTC", unit: idemkey.Day, date: "01/02/2026", refusal: "not a date"},
		{zone: "UTC", unit: idemkey.Day, date: "2026-11", refusal: "not a date"},
		{zone: "UTC", unit: idemkey.Week, date: "2025-W53", refusal: "not a date"},
	} {
		zone, err := time.LoadLocation(c.zone)
		require.NoError(t, err)
		start, err := firstInstant(c.unit, c.date, zone)
		if c.refusal != "" {
			assert.ErrorContains(t, err, c.refusal, c.date)
			continue
		}
		require.NoError(t, err, c.date)
		assert.Equal(t, c.want, c.unit.Key(start, zone))
		assert.Equal(t, c.unit, UnitOf(c.want))
		assert.Regexp(t, periodName, c.want)
	}
}
