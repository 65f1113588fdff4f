package cli

import (
	"errors"
	"math"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/quote"
	"github.com/idemstore/idemstore/idemkey"
)

// A textFlag refuses the empty string, which is what a misspelled shell variable gives.
type textFlag string

func (f *textFlag) Set(s string) error {
	if s == "" {
		return errors.New("it is empty")
	}
	*f = textFlag(s)
	return nil
}

func (f *textFlag) String() string { return string(*f) }
func (*textFlag) Type() string     { return "string" }

// A keyFlag is a key, or the start of one, as quote.ParseKey reads it.
type keyFlag struct{ textFlag }

func (f *keyFlag) Set(s string) error {
	key, err := quote.ParseKey(s)
	if err != nil {
		return err
	}
	return f.textFlag.Set(key)
}

const day = 24 * time.Hour

// A ttlFlag is a positive Go duration that may start with days, or "forever". Zero means unset.
type ttlFlag time.Duration

func (f *ttlFlag) Set(s string) error {
	ttl, ok := parseTTL(strings.ToLower(s))
	if !ok {
		return errors.New("want a time such as 90m, 24h, 7d or 1d12h (above zero, below 292 years), or forever")
	}
	*f = ttlFlag(ttl)
	return nil
}

func parseTTL(s string) (ttl time.Duration, ok bool) {
	if s == "forever" {
		return idemstore.Forever, true
	}
	if strings.ContainsAny(s, "+-") {
		return 0, false
	}
	if days, rest, found := strings.Cut(s, "d"); found {
		hours, err := time.ParseDuration(days + "h")
		if err != nil || strings.Trim(days, "0123456789.") != "" || hours > math.MaxInt64/24 {
			return 0, false
		}
		ttl = 24 * hours
		s = rest
	}
	if s != "" {
		rest, err := time.ParseDuration(s)
		if err != nil {
			return 0, false
		}
		ttl += rest // An overflow makes it negative.
	}
	return ttl, ttl > 0
}

func (f *ttlFlag) String() string {
	if *f == 0 {
		return ""
	}
	return formatTTL(time.Duration(*f))
}

func (*ttlFlag) Type() string { return "duration" }

// formatTTL spells a TTL the way --ttl takes it.
func formatTTL(ttl time.Duration) string {
	if ttl == idemstore.Forever {
		return "forever"
	}
	var s string
	for _, unit := range []struct {
		size time.Duration
		name string
	}{{day, "d"}, {time.Hour, "h"}, {time.Minute, "m"}} {
		if ttl >= unit.size {
			s += strconv.FormatInt(int64(ttl/unit.size), 10) + unit.name
			ttl %= unit.size
		}
	}
	if ttl > 0 {
		s += ttl.String()
	}
	return s
}

// A periodFlag is a calendar period. Zero means unset.
type periodFlag struct{ idemkey.Period }

func (f *periodFlag) Set(s string) error {
	period, err := idemkey.ParsePeriod(s)
	if err != nil {
		return errors.New("want hour, day, week or month")
	}
	f.Period = period
	return nil
}

func (f *periodFlag) String() string {
	if f.Period == 0 {
		return ""
	}
	return f.Period.String()
}

func (*periodFlag) Type() string { return "period" }

// A stateFlag is a record's state. Zero means any.
type stateFlag struct{ idemstore.State }

func (f *stateFlag) Set(s string) error {
	if f.UnmarshalText([]byte(strings.ToLower(s))) != nil {
		return errors.New("want in-progress, completed, interrupted or aborted")
	}
	return nil
}

func (f *stateFlag) String() string {
	if f.State == 0 {
		return ""
	}
	return f.State.String()
}

func (*stateFlag) Type() string { return "state" }

// A sizeFlag is a number of bytes, such as 256 or 4KiB.
type sizeFlag int

func (f *sizeFlag) Set(s string) error {
	n, err := humanize.ParseBytes(s)
	if err != nil || n > math.MaxInt32 {
		return errors.New("want a size such as 256 or 4KiB, below 2GiB")
	}
	*f = sizeFlag(n)
	return nil
}

func (f *sizeFlag) String() string { return strconv.Itoa(int(*f)) }
func (*sizeFlag) Type() string     { return "size" }

// A statusesFlag is a list of the exit statuses of failures. Each use adds to it.
type statusesFlag []int

func (f *statusesFlag) Set(s string) error {
	for field := range strings.SplitSeq(s, ",") {
		status, err := strconv.Atoi(strings.TrimSpace(field))
		tooLarge := status > math.MaxUint8 && runtime.GOOS != "windows"
		if err != nil || status < 1 || tooLarge {
			return errors.New("want exit statuses from 1 to 255, such as 6,7")
		}
		*f = append(*f, status)
	}
	return nil
}

func (f *statusesFlag) String() string {
	fields := make([]string, len(*f))
	for i, status := range *f {
		fields[i] = strconv.Itoa(status)
	}
	return strings.Join(fields, ",")
}

func (*statusesFlag) Type() string { return "statuses" }
