// Package backend is the seam between the rules of package idemstore and the
// place where records are kept.
//
// The rules read a [Row], decide, and commit a [Write] that holds only if the
// row is still what the decision saw. A back end makes writes durable, checks
// their conditions, tells the time and knows which claims are alive. It decides
// nothing about who may claim a key.
package backend

import (
	"context"
	"iter"
	"log/slog"
	"time"
)

// A Backend keeps rows. It is safe for concurrent use, and never shows a write
// before it is durable. After Close, every method fails with storeerr.ErrClosed.
//
// A back end keeps no slice that it is given, and what it returns belongs to the
// caller.
type Backend interface {
	// Get returns key's row, already judged: an expired row is Absent, and a
	// claim that nobody holds is Interrupted. It loads no step's value.
	Get(ctx context.Context, key string) (Row, error)

	// GetWithSteps is Get, with the values of the row's finished steps. A
	// Completed row has none.
	GetWithSteps(ctx context.Context, key string) (Row, []Step, error)

	// Commit makes writes durable together, and sets results[i] to the outcome
	// of writes[i]. Each holds or fails by itself. If none holds, nothing is
	// written. Writes that are under way at once, in any calls, have different
	// keys, except for the steps of one claim.
	//
	// If ctx ends first, the results are its error and no claim is left behind.
	// A call that has a write for a claim (see [Write.IsForClaim]) is given a
	// context that never ends, and waits as long as is reasonable.
	Commit(ctx context.Context, writes []Write, results []Result)

	// ConfirmClaim is called before more of a claim's work starts. It reports
	// whether the key still has that token, and waits while that is not certain.
	ConfirmClaim(ctx context.Context, key string, token Token) (held bool, err error)

	// Wait blocks while key is in progress at the version seen. It returns at
	// once if that has changed already, and may return early.
	Wait(ctx context.Context, key string, seen Version) error

	// List yields the rows, judged as by Get, whose key starts with prefix and
	// whose state is the given one. Absent stands for any state.
	//
	// No key appears twice, and nothing is locked while the loop's body runs. A
	// row that has expired by the time of its turn is left out. A damaged row
	// yields storeerr.ErrCorrupt, with its key if that is known, and the list
	// goes on. Any other error ends it.
	List(ctx context.Context, prefix string, state State) iter.Seq2[Row, error]

	// Sweep removes the rows that have expired, in short commits. It carries on
	// past a damaged row, and then returns storeerr.ErrCorrupt.
	Sweep(ctx context.Context) (removed int, err error)

	// Stats counts the rows.
	Stats(ctx context.Context) (Stats, error)

	// Close waits for the commits under way and releases waiters. The claims
	// that are still held become Interrupted. It is called once.
	Close() error
}

// Config is what every back end is told when it is opened. The defaults of
// idemstore.Options have been filled in.
type Config struct {
	ReadOnly bool
	Shared   bool

	LockTimeout  time.Duration
	ShareTimeout time.Duration

	// AutoSweep allows the back end to remove expired rows without being asked.
	AutoSweep bool

	Logger *slog.Logger

	// OnCommit, if not nil, is called after each commit that wrote or failed,
	// with the number of writes that shared it. No lock is held during the call.
	OnCommit func(writes int, took time.Duration, err error)
}

// Stats describes a back end.
type Stats struct {
	// Rows by state. One that has expired is counted until it is swept.
	InProgress, Completed, Interrupted, Aborted int64

	Commits int64 // since the back end was opened
	Swept   int64 // rows removed since then, whether or not by Sweep
	Size    int64 // bytes on disk
}
