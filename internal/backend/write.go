package backend

import "time"

// An Action is what a write does to its row.
type Action uint8

const (
	// Claim stores Content, which is InProgress and never expires, under a new
	// token. The back end holds the claim alive until a Put or Delete with that
	// token has had its result, whatever that is. If the ending failed, the row
	// reads as Interrupted from then on.
	Claim Action = iota + 1
	// Put stores Content, which is not InProgress.
	Put
	// Delete removes the row and its steps.
	Delete
	// AddSteps appends Steps to the row's, at a cost that does not depend on how
	// many it has. It gives the row a new version, and changes nothing else.
	AddSteps
)

// A Condition says what a row must be for a write to hold.
type Condition uint8

const (
	// IfAbsent holds if there is no row, or it has expired. Seen is zero, or the
	// version of an Absent row.
	IfAbsent Condition = iota + 1
	// IfUnchanged holds if the row has the version Seen and has not expired.
	IfUnchanged
	// IfClaimed holds if the row has Token, is not Completed and has not expired.
	// It does not ask whether the owner counts as alive.
	IfClaimed
	// IfClaimedOrAbsent holds if IfClaimed or IfAbsent would.
	IfClaimedOrAbsent
)

// A Write is a change to one row, with the condition under which it is made.
type Write struct {
	Key    string
	Action Action
	If     Condition
	Seen   Version
	// Token is what the condition looks for. A Put also stores it, unless the
	// row becomes Completed.
	Token Token

	Content Content
	// ExpiresIn is, for a Put, the time from the commit to the row's expiry. It
	// may be Forever.
	ExpiresIn time.Duration

	// KeepSteps makes a Claim or Put keep the row's steps, which are otherwise
	// deleted. It is never set if the row becomes Completed.
	KeepSteps bool
	// Steps are added by AddSteps, and by a Put under IfAbsent.
	Steps []Step
}

// IsForClaim reports whether w is a step or the ending of a claim.
func (w *Write) IsForClaim() bool { return w.If == IfClaimed || w.If == IfClaimedOrAbsent }

// A Result is the outcome of a Write.
type Result struct {
	// Err is set if the write failed. It may have been made all the same.
	Err error
	// Conflict is set if the condition did not hold, so that nothing was written.
	Conflict bool

	// Row is set only for a write that is not for a claim. After a conflict it is
	// the row that was found, judged as by Get. After a Claim or Put it has the
	// new row's Version, Token, StartedAt and ExpiresAt, and may have the rest.
	Row Row
	// Steps are those that a Claim has kept, with their values.
	Steps []Step
}
