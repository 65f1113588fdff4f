package job

import (
	"slices"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/process"
)

// Statuses that tell of a command that something else cut short.
const (
	firstSignalStatus = 129 // from a shell whose child was killed by signal 1
	lastSignalStatus  = 159 // and by signal 31
)

// FailureRules say which failures of a command may have done some of its work.
type FailureRules struct {
	Strict  bool  // every failure may have
	NotDone []int // but not these exit statuses
}

// InDoubt reports whether a command failed in a way that leaves its work in doubt.
func (r FailureRules) InDoubt(result process.Result) bool {
	switch {
	case result.Status == 0:
		return false
	case result.CutShort():
		return true
	case r.didNothing(result):
		return false
	case r.Strict, result.Status == process.StatusTimedOut:
		return true
	}
	return firstSignalStatus <= result.Status && result.Status <= lastSignalStatus
}

// didNothing reports whether a command itself said so, with a status that the user has named.
func (r FailureRules) didNothing(result process.Result) bool {
	return !result.CutShort() && slices.Contains(r.NotDone, result.Status)
}

// endFailed ends the claim of a command that failed or never started, and reports whether its key
// is left interrupted. Failing says nothing about what an earlier, interrupted attempt did.
func endFailed(claim *idemstore.Claim, inDoubt bool) (interrupted bool, err error) {
	if inDoubt || claim.Resumed() {
		return true, claim.Abandon()
	}
	err = claim.Abort()
	return err != nil, err
}
