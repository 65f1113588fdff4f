package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/idemstore/idemstore/cmd/idemstore/internal/job"
)

const catchUpHelp = "run the period of --per that holds this local `DATE`, such as 2026-11-01 or 2026-11-01T09;\n" +
	"periods that the first release of idemstore ran may have expired, and would run again"

// periodFlags name one period of the calendar, or none.
type periodFlags struct {
	per  periodFlag
	date textFlag
}

func (f *periodFlags) addTo(cmd *cobra.Command, perHelp, forHelp string) {
	cmd.Flags().Var(&f.per, "per", perHelp+": hour, day, week or month")
	cmd.Flags().Var(&f.date, "for", forHelp)
	suggest(cmd, "per", "hour", "day", "week", "month")
}

// period returns the period that the flags name at the time now.
func (f *periodFlags) period(now time.Time) (job.Period, error) {
	switch {
	case f.per.Period == 0 && f.date != "":
		return job.Period{}, errors.New("--for needs --per, to say which period holds the date")
	case f.per.Period == 0:
		return job.Period{}, nil
	case f.date == "":
		return job.PeriodAt(f.per.Period, now)
	}
	return job.PeriodFor(f.per.Period, string(f.date), now)
}

func errTooOld(period job.Period) error {
	return fmt.Errorf("the period %s ended over %d days ago, so it may have run and been forgotten", period.Name, job.CatchUpDays)
}

// periodArguments returns the flags that name a period, after a space, for use in advice.
func periodArguments(period string) string {
	if period == "" {
		return ""
	}
	return fmt.Sprintf(" --per %s --for %s", job.UnitOf(period), period)
}
