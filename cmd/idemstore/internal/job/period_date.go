package job

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/idemstore/idemstore/idemkey"
)

var (
	// A date, and perhaps an hour with its minutes and its offset from UTC.
	dateAndHour = regexp.MustCompile(`^(\d{4}-\d\d-\d\d)(?:[T ](\d\d)(?::[0-5]\d){0,2}(Z|[+-]\d\d:\d\d)?)?$`)
	monthName   = regexp.MustCompile(`^\d{4}-\d\d$`)
	weekName    = regexp.MustCompile(`^(\d{4})-W(\d\d)$`)
)

// firstInstant returns when the date that text names begins in zone, or the hour if it has one. The
// name of a period of the given unit stands for its first day.
func firstInstant(unit idemkey.Period, text string, zone *time.Location) (time.Time, error) {
	match := dateAndHour.FindStringSubmatch(firstDay(unit, text))
	if match == nil {
		return time.Time{}, fmt.Errorf("--for %q is not a date such as 2026-11-01, or with an hour, 2026-11-01T09", text)
	}
	date, hour, offset := match[1], match[2], match[3]
	if unit == idemkey.Hour && hour == "" {
		return time.Time{}, fmt.Errorf("--per hour needs the hour too, as in --for %sT09", date)
	}

	wall, layout := date, time.DateOnly
	if hour != "" {
		wall, layout = date+"T"+hour, "2006-01-02T15"
	}
	instants := instantsReading(wall, layout, zone)
	if offset != "" {
		instants = slices.DeleteFunc(instants, func(t time.Time) bool { return t.Format("Z07:00") != offset && t.Format("-07:00") != offset })
	}
	if len(instants) == 0 {
		return time.Time{}, fmt.Errorf("--for %s: the local calendar and clocks never show that", text)
	}
	first, last := unit.Key(instants[0], zone), unit.Key(instants[len(instants)-1], zone)
	if first != last {
		return time.Time{}, fmt.Errorf("--for %s: the clocks went back, so that hour came twice; write %s or %s", text, first, last)
	}
	return instants[0], nil
}

// firstDay returns the date on which a month or a week starts, if text names one, and else text.
func firstDay(unit idemkey.Period, text string) string {
	if unit == idemkey.Month && monthName.MatchString(text) {
		return text + "-01"
	}
	match := weekName.FindStringSubmatch(strings.ToUpper(text))
	if unit != idemkey.Week || match == nil {
		return text
	}
	year, _ := strconv.Atoi(match[1])
	week, _ := strconv.Atoi(match[2])
	inWeek := time.Date(year, time.January, 4+7*(week-1), 0, 0, 0, 0, time.UTC) // January 4 is in week 1.
	if unit.Key(inWeek, time.UTC) != match[0] {
		return text
	}
	sinceMonday := (int(inWeek.Weekday()) + 6) % 7
	return inWeek.AddDate(0, 0, -sinceMonday).Format(time.DateOnly)
}

// instantsReading returns the quarters of an hour at which the clocks of zone show wall, in order.
// time.Date would move a time that the clocks skipped, and pick either of two that they repeated.
func instantsReading(wall, layout string, zone *time.Location) []time.Time {
	inUTC, err := time.Parse(layout, wall)
	if err != nil {
		return nil
	}
	var instants []time.Time
	for shift := -day; shift <= 2*day; shift += 15 * time.Minute {
		if t := inUTC.Add(shift).In(zone); t.Format(layout) == wall {
			instants = append(instants, t)
		}
	}
	return instants
}
