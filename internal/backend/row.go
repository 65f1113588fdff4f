package backend

import (
	"math"
	"time"
)

// Forever is a duration that never ends.
const Forever time.Duration = math.MaxInt64

// A State says where a key's work stands. The values are stored, and equal
// those of idemstore.State.
type State uint8

// The states of a row.
const (
	Absent State = iota
	InProgress
	Completed
	Interrupted
	Aborted
)

// A Version names one form of one row, and means something only to the back end
// that made it. It never repeats, even after the row is deleted. The version of
// an Absent row may be zero, or say when the back end looked.
type Version [2]uint64

// A Token names one claim, from its first write to its ending. It never repeats.
type Token struct {
	Owner  uint64 // the open store that made the claim
	Serial uint64 // counts that owner's claims
}

// Content is the part of a row that the rules choose.
type Content struct {
	State    State
	TTL      time.Duration
	Attempts int
	// StartedAt is when the latest attempt began. In a write, zero means now.
	StartedAt time.Time

	Fingerprint   []byte // nil if there is none
	Note          []byte // nil if there is none
	Result        []byte
	ResultDropped bool

	// StepNames lists the finished steps, in the order they were added. A write
	// sets it only for a Completed row, which keeps no other trace of them.
	StepNames []string
}

// A Row is what a back end holds for one key.
type Row struct {
	Key string
	Content
	Version Version
	// Token is that of the claim in progress. A claim whose owner counts as dead
	// keeps it, so that the owner can still end the claim if it was alive.
	Token Token

	ExpiresAt time.Time     // zero if the row never expires
	ExpiresIn time.Duration // from when the row was read, or Forever

	// Orphaned is set if the row is Interrupted and has no expiry, though writing
	// it with its TTL would give it one. So it is with a dead owner's claim,
	// which must not expire before anybody has been told of it.
	Orphaned bool
}

// A Step is a finished step of a key's work.
type Step struct {
	Name         string
	Value        []byte
	ValueDropped bool
}
