// Package idemstore makes work happen once. Requests get retried, messages get
// redelivered and jobs get rerun; a [Store] remembers each key and gives every
// repeat the first result. [Open] keeps the keys in one file, and package idempg
// keeps them in PostgreSQL.
//
// Work guarded by a key never runs twice unless the caller asks, and a result
// that was acknowledged is not lost before it expires: not through concurrency,
// kill -9, a power cut or a full disk. When the store cannot know whether the
// work happened, it says so.
//
// # Guarding work
//
// [Do] runs a function once for a key:
//
//	receipt, replayed, err := idemstore.Do(ctx, store, key,
//		func(ctx context.Context, _ *idemstore.Claim) (Receipt, error) {
//			return gateway.Charge(ctx, order)
//		})
//
// Underneath, [Store.Begin] writes a [Claim] to disk before the work starts, and
// [Claim.Complete] or [Claim.Abort] ends it. [WithFingerprint] catches a key that
// is reused for another request, and [WithWait] makes a duplicate wait for the
// first one's result.
//
// # Interrupted keys
//
// There are no leases. A claim lasts as long as its process, and a lock shows when
// that has died. The key is then [Interrupted], and Begin returns [ErrInterrupted]
// until someone settles it with [Store.Reclaim], or uses [WithResume] because it
// is safe to carry on. Where the work moves money, set [Options.Strict] and keep
// what a reconciler will need with [WithNote].
//
// # Larger work
//
// [Step] records the stages of one key's work, so that a later attempt skips
// those that are finished. [DoTx] changes the caller's own data in the same
// commit as the key, which can then never be interrupted. [Batch] runs many items.
//
// # Processes
//
// By default one process holds the file. With [Options.Shared], several on one
// machine take turns. The promise holds per file: replicas that each have their
// own each run a key once, so replicas need package idempg. [Store.Shutdown] stops
// a process without interrupting its work.
//
// Package idemhttp is middleware for net/http, and package idemkey makes keys.
package idemstore
