package backend

import "context"

// A Remote back end pays a round trip for each call.
type Remote interface {
	// PrefersClaimFirst marks a back end on which it is cheaper to try a claim
	// under IfAbsent than to read the row first.
	PrefersClaimFirst()

	// WatchOwner returns a context that also ends when others may soon take the
	// claim's owner for dead.
	WatchOwner(ctx context.Context, token Token) (context.Context, context.CancelFunc)
}

// A Maintainer is a back end that looks after its own file.
type Maintainer interface {
	Check(ctx context.Context) error
	Backup(ctx context.Context, path string) error
	Compact(ctx context.Context) error
	// CountUnnamed counts the rows that a repair has left without their key. They
	// keep work from running again, but List cannot show them.
	CountUnnamed(ctx context.Context) (int, error)
}

// A DataKeeper is a back end that also keeps the caller's own data, in a key
// space apart from the rows.
type DataKeeper interface {
	// HoldData keeps other processes from the store until release is called. The
	// caller's code runs meanwhile, and may use any method of the back end, Close
	// included. If patient is set, no timeout ends the wait for other processes.
	//
	// The other methods are called only during a hold.
	HoldData(ctx context.Context, patient bool) (release func(), err error)

	// ReadData returns the value at key, or nil if there is none. It may show a
	// queued commit that is not durable yet, but never one that has failed.
	ReadData(key string) ([]byte, error)

	// RangeData returns up to limit pairs whose keys start with prefix, in byte
	// order from the key from. It returns none only if there are none. It shows
	// what ReadData would.
	RangeData(prefix, from string, limit int) ([]Pair, error)

	// QueueData fixes the place of c in the order of commits. The caller calls
	// Wait on the result at once, and leaves c alone until that has returned.
	QueueData(c *DataCommit) Queued
}

// A Pair is an entry of the caller's data. In a commit, a nil Value deletes.
type Pair struct {
	Key   string
	Value []byte
}

// A DataCommit changes the caller's data, and perhaps a row: all of it or none.
// One that is empty writes nothing, and only waits for those queued before it.
type DataCommit struct {
	Pairs []Pair // in byte order

	// Requires lists earlier commits whose pairs this one has read. If any of
	// them has failed or met a conflict, this one fails.
	Requires []Queued

	// Write, if not nil, is a Put.
	Write *Write
	// Afresh, if not nil, replaces the condition of Write. The key was read under
	// the same hold, so only expiry and upkeep can have changed it. Write is made
	// whatever the row's version, unless the key is absent: then Afresh is.
	Afresh *Write
}

// Queued stands for a DataCommit in the queue.
type Queued interface {
	// Wait returns the commit's outcome once it is final. It is called once.
	Wait() Result
}
