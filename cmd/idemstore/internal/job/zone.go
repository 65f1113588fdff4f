package job

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"time"
)

var (
	// meansUTC matches the values of TZ for which UTC is the right answer: none, the system's zone where
	// it has none, the name, and a POSIX rule with no offset and no summer time.
	meansUTC = regexp.MustCompile(`(?i)^(|/etc/localtime|UTC|GMT|([a-z]{3,}|<[a-z0-9+-]+>)[+-]?00?(:00){0,2})$`)

	// offsetFromUTC matches UTC+9, by which POSIX means nine hours behind UTC, and people nine ahead.
	offsetFromUTC = regexp.MustCompile(`(?i)^(UTC|GMT)[+-]?[\d:]+$`)

	// posixRule matches JST-9 and CET-1CEST,M3.5.0,M10.5.0/3. Summer time needs its dates, since
	// systems differ on those of a rule that has none.
	posixRule = regexp.MustCompile(`^` + ruleZoneName + ruleOffset + `(` + ruleZoneName + `(` + ruleOffset + `)?,.+,.+)?$`)
)

const (
	ruleZoneName = `([A-Za-z]{3,6}|<[A-Za-z0-9+-]{3,6}>)`
	ruleOffset   = `[+-]?(1\d|0?\d)(:\d\d){0,2}`
)

// localZone returns the zone that TZ means. Where Go can't load that, it uses UTC without a word.
func localZone() (*time.Location, error) {
	tz := os.Getenv("TZ")
	if time.Local.String() != "UTC" || meansUTC.MatchString(strings.TrimPrefix(tz, ":")) {
		return time.Local, nil
	}
	if offsetFromUTC.MatchString(tz) {
		return nil, fmt.Errorf("TZ=%q is ambiguous, since POSIX reverses its sign, so --per can't tell when a period starts; use a name such as Asia/Tokyo", tz)
	}
	zone, ok := zoneOfRule(tz)
	if !ok {
		return nil, fmt.Errorf("TZ=%q is not the name of a time zone or a whole POSIX rule, so --per can't tell when a period starts; use a name such as Asia/Tokyo or UTC", tz)
	}
	return zone, nil
}

// zoneOfRule returns the zone that a POSIX rule describes. Go reads such a rule only as the footer of
// a zone file (RFC 9636), so this makes a file with nothing else: no transitions, and one nameless
// type of local time, which Go falls back on if the rule is bad.
func zoneOfRule(rule string) (zone *time.Location, ok bool) {
	if !posixRule.MatchString(rule) {
		return nil, false
	}
	zeros := func(n int) string { return strings.Repeat("\x00", n) }
	const one = "\x00\x00\x00\x01"
	header := "TZif2" + zeros(15) + zeros(4*4) + one + one // the last two count types, and bytes of names
	block := header + zeros(6) + zeros(1)                  // the type, and its name
	zone, err := time.LoadLocationFromTZData(rule, []byte(block+block+"\n"+rule+"\n"))
	if err != nil {
		return nil, false
	}
	name, _ := time.Now().In(zone).Zone()
	return zone, name != ""
}
