package job

import (
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/idemstore/idemstore/idemkey"
)

// periodName matches the name of any period.
var periodName = regexp.MustCompile(`^\d{4}-(W\d\d|\d\d(-\d\d(T\d\d(Z|[+-][\d:]+))?)?)$`)

// A Period is one stretch of the local calendar, such as a certain day. The zero value is none.
type Period struct {
	Name string // as it stands in a key
	End  time.Time
}

// PeriodAt returns the period of the given unit that holds t, in the local time zone.
func PeriodAt(unit idemkey.Period, t time.Time) (Period, error) {
	zone, err := localZone()
	if err != nil {
		return Period{}, err
	}
	return Period{Name: unit.Key(t, zone), End: unit.End(t, zone)}, nil
}

// PeriodFor returns the period that holds a local date, which must have begun by now.
func PeriodFor(unit idemkey.Period, date string, now time.Time) (Period, error) {
	zone, err := localZone()
	if err != nil {
		return Period{}, err
	}
	start, err := firstInstant(unit, date, zone)
	if err != nil {
		return Period{}, err
	}
	if start.After(now) {
		return Period{}, fmt.Errorf("--for %s is in the future", date)
	}
	return PeriodAt(unit, start)
}

// UnitOf returns the unit of the period with the given name.
func UnitOf(name string) idemkey.Period {
	switch {
	case weekName.MatchString(name):
		return idemkey.Week
	case monthName.MatchString(name):
		return idemkey.Month
	case strings.Contains(name, "T"):
		return idemkey.Hour
	}
	return idemkey.Day
}

func (p Period) lastCatchUp() time.Time { return p.End.Add(CatchUpDays * day) }

// MayBeForgotten reports whether the period is so old that it could have run and left no record.
func (p Period) MayBeForgotten(now time.Time) bool { return p.Name != "" && now.After(p.lastCatchUp()) }
