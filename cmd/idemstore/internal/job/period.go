package job

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/idemstore/idemstore/idemkey"
)

const (
	defaultTTL = 24 * time.Hour

	// periodMargin keeps a period's record for a process that read the clock just before it ended.
	periodMargin = time.Hour
)

// A Period is one stretch of the local calendar, such as a certain day. The zero value is none.
type Period struct {
	Name string // as it stands in a key
	End  time.Time
}

// PeriodAt returns the period of the given unit that holds t, in the local time zone.
func PeriodAt(unit idemkey.Period, t time.Time) (Period, error) {
	if err := checkLocalZone(); err != nil {
		return Period{}, err
	}
	return Period{Name: unit.Key(t, time.Local), End: unit.End(t, time.Local)}, nil
}

// TTL returns the TTL for a run that starts now, given the one that was asked for. Zero leaves it
// to the store: a day, or what an interrupted attempt had.
func (p Period) TTL(asked time.Duration, now time.Time) time.Duration {
	if p.Name == "" {
		return asked
	}
	least := (p.End.Sub(now) + periodMargin).Round(time.Minute)
	return max(cmp.Or(asked, defaultTTL), least)
}

// meansUTC matches the values of TZ for which UTC is the right answer: none, the system's zone where
// it has none, the name, and a POSIX rule with no offset and no summer time.
var meansUTC = regexp.MustCompile(`(?i)^(|/etc/localtime|UTC|GMT|([a-z]{3,}|<[a-z0-9+-]+>)[+-]?00?(:00){0,2})$`)

// checkLocalZone refuses a TZ that Go could not load, and has replaced with UTC without a word.
func checkLocalZone() error {
	zone := os.Getenv("TZ")
	if time.Local.String() != "UTC" || meansUTC.MatchString(strings.TrimPrefix(zone, ":")) {
		return nil
	}
	return fmt.Errorf("TZ=%q is not the name of a time zone, so --per can't tell when a period starts; use a name such as Asia/Tokyo or UTC", zone)
}
