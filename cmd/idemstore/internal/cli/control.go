package cli

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/job"
)

// controlFlags are the flags by which run and each try a command, and judge its failure.
type controlFlags struct {
	strict     bool
	notDone    statusesFlag
	timeout    durationFlag
	retries    int
	retryDelay durationFlag
}

func (f *controlFlags) addTo(flags *pflag.FlagSet) {
	f.retryDelay = durationFlag(time.Second)
	flags.BoolVar(&f.strict, "strict", false, "leave the key interrupted after every failure, except those of --not-done")
	flags.Var(&f.notDone, "not-done", "the exit `STATUSES`, such as 6,7, that mean nothing happened, and free the key")
	flags.Var(&f.timeout, "timeout", "end the command and its descendants after this `TIME`, and leave the key interrupted")
	flags.IntVar(&f.retries, "retries", 0, "after a status of --not-done, try again up to `N` times")
	flags.Var(&f.retryDelay, "retry-delay", "wait this `TIME` before the first retry, and twice as long before each next")
}

func (f *controlFlags) check(flags *pflag.FlagSet) error {
	switch {
	case flags.Changed("timeout") && f.timeout == 0:
		return errors.New("--timeout must be above zero")
	case f.retries < 0:
		return errors.New("--retries can't be negative")
	case f.retries > 0 && len(f.notDone) == 0:
		return errors.New("--retries needs --not-done, to name the statuses that prove that nothing happened: any other failure may have had its effect")
	case flags.Changed("retry-delay") && !flags.Changed("retries"):
		return errors.New("--retry-delay needs --retries")
	}
	return nil
}

func (f *controlFlags) failureRules() job.FailureRules {
	return job.FailureRules{Strict: f.strict, NotDone: f.notDone}
}

func (f *controlFlags) retryRules() job.Retries {
	return job.Retries{Count: f.retries, Delay: time.Duration(f.retryDelay)}
}

// A durationFlag is a Go duration that may start with days, and is not negative.
type durationFlag time.Duration

func (f *durationFlag) Set(s string) error {
	if zero, err := time.ParseDuration(s); err == nil && zero == 0 {
		*f = 0
		return nil
	}
	duration, ok := parseTTL(strings.ToLower(s))
	if !ok || duration == idemstore.Forever {
		return errors.New("want a time with its unit, such as 500ms, 30s, 10m or 2h")
	}
	*f = durationFlag(duration)
	return nil
}

func (f *durationFlag) String() string { return formatTTL(time.Duration(*f)) }
func (*durationFlag) Type() string     { return "duration" }

// A rateFlag is a number of starts in a second, a minute or an hour.
type rateFlag struct {
	text     string
	interval time.Duration // between two starts; zero if unset
}

func (f *rateFlag) Set(s string) error {
	units := map[string]time.Duration{"s": time.Second, "m": time.Minute, "h": time.Hour}
	number, unit, _ := strings.Cut(strings.ToLower(s), "/")
	starts, err := strconv.ParseFloat(number, 64)
	interval := math.Ceil(float64(units[unit]) / starts)
	isUsable := 0 < interval && interval < math.MaxInt64
	if err != nil || !isUsable {
		return errors.New("want a number above zero and a unit, such as 5/s, 100/m or 1000/h")
	}
	*f = rateFlag{text: s, interval: time.Duration(interval)}
	return nil
}

func (f *rateFlag) String() string { return f.text }
func (*rateFlag) Type() string     { return "rate" }
