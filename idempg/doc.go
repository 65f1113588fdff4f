// Package idempg keeps an [idemstore.Store] in PostgreSQL, so that a key's work
// runs once across machines.
//
//	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
//	...
//	store, err := idempg.Open(ctx, pool, nil)
//	...
//	defer store.Close()
//
// Do, steps, batches and the middleware then work as they do on a file. [DoTx]
// and [CompleteTx] commit a key together with the caller's own rows.
//
// Claims have no lease, so slow work is never taken over. But over a network a
// death can only be inferred: an owner's keys become interrupted about
// [Options.Grace] after its connection ends, or three times that after it falls
// silent. If it was alive, it can still complete the keys that nobody has taken,
// and gets [idemstore.ErrClaimLost] for the rest.
//
// The promise survives a failover only with synchronous replication. See
// docs/postgres.md for that, and for roles, pooling and sizing.
package idempg
