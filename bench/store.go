package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"sync"
	"time"
)

// A store runs the protocol that is measured.
type store interface {
	// once looks k up and, in the same atomic step, claims it if it is absent or
	// expired. When the claim is synced it calls work, and then syncs the result
	// with an expiry. If k has a result, once returns a copy and writes nothing.
	// If k is claimed, it returns errClaimed.
	once(k key, work func(key) []byte) (result []byte, replayed bool, err error)
	// fill stores results for the first n keys, by the quickest means.
	fill(ctx context.Context, n int) error
	close() error
}

// A background store can say whether it is flushing or compacting.
type background interface{ busy() (bool, error) }

// A checkpointer moves logged writes into its trees in the background. Its turn
// lasts until the checkpoint under way has ended.
type checkpointer interface {
	// checkpoints returns how many there have been.
	checkpoints() (int, error)
}

// A server is a store that runs in another process.
type server interface {
	pid() int
	version() string
}

var (
	errClaimed     = errors.New("key is claimed")
	errUnavailable = errors.New("not available")
)

// A role says what a figure may be compared with.
type role int

const (
	ours   role = iota
	rival       // another store
	engine      // a rival made of plain bbolt, whose replays are bare reads
	limit       // no store, only the least that the work could cost
)

type kind struct {
	name   string
	role   role
	module string // whose version is reported
	setup  string
	open   func(dir string) (store, error)
}

// mainRival is the store that every ratio is taken against.
const mainRival = "pebble"

// contends reports whether k is idemstore or the main rival.
func (k kind) contends() bool { return k.role == ours || k.name == mainRival }

var kinds = []kind{
	{"idemstore", ours, "", "default options", openIdemstore},
	{mainRival, rival, "github.com/cockroachdb/pebble/v2",
		"synced writes under a lock by key; bloom filters (which `Get` skips in the lowest level), 1 GiB cache, 64 MiB memtable, no compression; compacted and cached first", openPebble},
	{"bbolt-update", engine, "go.etcd.io/bbolt",
		"`View` to look up, then an `Update` for each write; no freelist sync, hashmap freelist, 1 GiB initial map", openBoltUpdate},
	{"bbolt-batch", engine, "go.etcd.io/bbolt", "the same with `Batch`, its delay cut from 10 ms to 1 ms", openBoltBatch},
	{"badger", rival, "github.com/dgraph-io/badger/v4",
		"`SyncWrites` under a lock by key, so no conflict detection; no compression, so no block cache; flattened first", openBadger},
	{"sqlite", rival, "github.com/mattn/go-sqlite3",
		"WAL, `synchronous=FULL`, `WITHOUT ROWID`, memory-mapped; prepared statements, one writer and a pool of readers", openSQLite},
	{"redis", rival, "github.com/redis/go-redis/v9",
		"`appendfsync always`, no snapshots, unix socket; `SET NX GET`, then `SET`; a connection for each caller", openRedis},
	{"redis-pipelined", rival, "github.com/redis/go-redis/v9", "the same with the client's automatic pipelining", openRedisPipelined},
	{"log-file", limit, "", "no store: group-committed writes to a preallocated file, with no look-up", openLogFile},
}

// Stores without expiry of their own hold a state, an expiry and the result.
const (
	claimed byte = iota + 1
	completed

	headerSize = 1 + 8
)

func encode(state byte, result []byte) []byte {
	value := append(make([]byte, 0, headerSize+len(result)), state)
	value = binary.BigEndian.AppendUint64(value, uint64(time.Now().Add(ttl).UnixNano()))
	return append(value, result...)
}

// decode returns a copy of the result in value, which is nil for an absent key.
func decode(value []byte) (result []byte, found bool, err error) {
	switch {
	case value == nil || int64(binary.BigEndian.Uint64(value[1:])) <= time.Now().UnixNano():
		return nil, false, nil
	case value[0] == claimed:
		return nil, false, errClaimed
	}
	return bytes.Clone(value[headerSize:]), true, nil
}

// keyLocks makes a look-up and a claim atomic. They are held across a sync, so
// there are enough that different keys hardly ever meet.
type keyLocks [1 << 16]sync.Mutex

// once is the protocol for a store that has only a get and a synced put.
func (l *keyLocks) once(k key, work func(key) []byte,
	get func(key) ([]byte, bool, error), put func(k key, state byte, result []byte) error,
) ([]byte, bool, error) {
	lock := &l[k.n%len(l)]
	lock.Lock()
	result, found, err := get(k)
	if err == nil && !found {
		err = put(k, claimed, nil)
	}
	lock.Unlock()
	if err != nil || found {
		return result, found, err
	}
	result = work(k)
	return result, false, put(k, completed, result)
}
