// Package history checks, with Porcupine, that concurrent calls on a key could
// have happened one at a time.
package history

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/idemstore/idemstore"
)

// An Op names a call.
type Op string

// The calls. CompleteTx counts as Complete.
const (
	Begin    Op = "Begin"
	Step     Op = "Step"
	Complete Op = "Complete"
	Abort    Op = "Abort"
	Abandon  Op = "Abandon"
	DoTx     Op = "DoTx"
	Get      Op = "Get"
	Forget   Op = "Forget"
	Resolve  Op = "Resolve"
	// EndSession is a store's Close or its death. It is in every key's history.
	EndSession Op = "end of the session"
)

// A Call is one call on a key, with its answer.
type Call struct {
	Op      Op
	Session int64  // names a store, from its Open to its end; not zero
	Claim   int64  // names the claim that the call asks for or uses; not zero
	Result  string // the bytes that the call would store

	// The options of Begin and DoTx. The store's own TTL must be the default.
	TTL                 time.Duration
	Payload             string
	Wait, Resume, Force bool
	// HasDeadline says that the call's context may end.
	HasDeadline bool

	// Called and Returned count the store's time from the start of the history.
	Called, Returned time.Duration

	Err      error
	Record   idemstore.Record
	Claimed  bool   // Begin returned a claim, or DoTx ran its function
	Resumed  bool   // the claim says so
	Replayed string // the value that DoTx returned, as bytes like Result
	// Unanswered says that the store's process died, perhaps after making the call.
	Unanswered bool
}

func (c *Call) String() string {
	return fmt.Sprintf("%v to %v, session %d: %s(claim %d, %q, ttl %v, payload %q, wait %v, resume %v, force %v) = %v %q attempt %d, %v",
		c.Called, c.Returned, c.Session, c.Op, c.Claim, c.Result, c.TTL, c.Payload, c.Wait, c.Resume, c.Force,
		c.Record.State, c.Record.Result, c.Record.Attempts, c.Err)
}

// ErrNotLinearizable means that no order of the calls explains their answers.
var ErrNotLinearizable = errors.New("the history is not linearizable")

const checkTimeout = time.Minute

var model = (&porcupine.NondeterministicModel{
	Init: func() []any { return []any{keyState{}} },
	Step: func(state, call, _ any) []any { return state.(keyState).successors(call.(*Call)) },
}).ToModel()

// Check checks all the calls that were made on one key.
func Check(calls []*Call) error {
	var operations []porcupine.Operation
	for _, c := range calls {
		operations = append(operations, porcupine.Operation{Input: c, Call: int64(c.Called), Return: int64(c.Returned)})
	}
	switch porcupine.CheckOperationsTimeout(model, operations, checkTimeout) {
	case porcupine.Unknown:
		return errors.New("the checker ran out of time")
	case porcupine.Illegal:
		return fmt.Errorf("%w:\n%s", ErrNotLinearizable, explain(operations))
	}
	return nil
}

// explain lists the calls around the point past which no order fits.
func explain(operations []porcupine.Operation) string {
	const fittingShown, leftShown = 12, 8
	_, info := porcupine.CheckOperationsVerbose(model, operations, checkTimeout)
	var longest []int
	for _, order := range info.PartialLinearizations()[0] {
		if len(order) > len(longest) {
			longest = order
		}
	}
	var text strings.Builder
	for _, i := range longest[max(0, len(longest)-fittingShown):] {
		fmt.Fprintln(&text, "fits:", operations[i].Input)
	}
	shown := 0
	for i, operation := range operations {
		if shown < leftShown && !slices.Contains(longest, i) {
			fmt.Fprintln(&text, "left:", operation.Input)
			shown++
		}
	}
	return text.String()
}
