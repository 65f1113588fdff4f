// Package storage keeps keyed records, and the caller's own data, in one bbolt
// file. It does not know what a record means, nor who else uses the file.
//
// A commit appends one frame to a log that lies inside the file, syncs once, and
// publishes its edits in a generation in memory. A checkpoint later moves a whole
// generation into bbolt's trees. A lookup therefore goes through layers, newest
// first:
//
//	active generation   frames since the last checkpoint began
//	frozen generation   frames that a checkpoint is writing
//	journal             changes to the index that are not folded into its shards
//	trees               the shards, and the records that they name
//
// A record is never changed in place. Each version goes under a new, rising
// number (a ref), so writes and expiries touch neighbouring pages whatever the
// keys are. A packed index maps a key's hash to its ref. Changes to it are folded
// in a few shards at a time, going round the hash space.
//
// The index is exact: a record exists if and only if the layers together name it.
// Every value has a checksum, every shard says which hashes it covers and when it
// was folded, and the header says which journal chunks and frames exist. So "no
// such key" is proved, and damage gives storeerr.ErrCorrupt instead.
package storage
