package release

import (
	"time"

	"github.com/idemstore/idemstore"
)

// This file is compiled into the driver too, so it may use only released names.

// An Op names a call on the driver's store.
type Op string

// The calls, with the fields of [Request] that each one reads.
const (
	Open     Op = "open"     // Path, Shared, MaxResultSize
	Close    Op = "close"    // nothing
	Get      Op = "get"      // Key
	Begin    Op = "begin"    // Key and the options; the driver keeps the claim under Key
	Step     Op = "step"     // Key, Name, Value
	Complete Op = "complete" // Key, Value
	Abort    Op = "abort"    // Key
	Abandon  Op = "abandon"  // Key
	Forget   Op = "forget"   // Key
	Resolve  Op = "resolve"  // Key, Value
	Do       Op = "do"       // Key, Value and the options; the value's type is string
	DoOrder  Op = "do-order" // Key, Order and the options
	DoTx     Op = "do-tx"    // as Do, and puts Value in the caller's data under Name
	Put      Op = "put"      // Name, Value
)

// A Request is one line of the driver's standard input, as JSON.
type Request struct {
	Op Op

	Path          string
	Shared        bool
	MaxResultSize int

	Key, Name, Value string
	Order            Order

	// The options of Begin, Do, DoOrder and DoTx.
	TTL           time.Duration
	Fingerprint   string
	Resume, Force bool
}

// A Reply is one line of the driver's standard output, as JSON.
type Reply struct {
	Error  string           // empty if the call succeeded
	Record idemstore.Record // from Get and Begin
	Value  string           // from Step, Do and DoTx
	Order  Order            // from DoOrder
	Ran    bool             // the call ran its function
}

// An Order is a struct such as programs give to Do.
type Order struct {
	ID     string
	Cents  int64
	Placed time.Time
	Items  []string
	Labels map[string]string
	Refund *Order
}
