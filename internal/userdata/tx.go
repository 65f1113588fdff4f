package userdata

import (
	"bytes"
	"maps"
	"slices"
	"strings"

	"github.com/idemstore/idemstore/internal/backend"
)

// A Tx is one transaction. It is not safe for concurrent use.
type Tx struct {
	space       *Space
	mode        Mode
	locked      bool
	releaseFile func()

	writes   map[string][]byte       // a nil value deletes
	readFrom map[backend.Queued]bool // commits whose writes it saw before they were durable
	overlay  *overlay                // made by the first Range
}

// Get returns a copy of the value at key, or nil if there is none.
func (tx *Tx) Get(key string) ([]byte, error) {
	value, found := tx.writes[key]
	if !found {
		value, found = tx.queuedValue(key)
	}
	if !found {
		return tx.space.keeper.ReadData(key)
	}
	return bytes.Clone(value), nil
}

// queuedValue returns what an earlier transaction is about to write at key.
func (tx *Tx) queuedValue(key string) (value []byte, found bool) {
	if tx.mode == Read { // Begin has waited for them all
		return nil, false
	}
	tx.space.mu.Lock()
	defer tx.space.mu.Unlock()
	queued, found := tx.space.queued[key]
	if found {
		tx.dependOn(queued.commit)
	}
	return queued.value, found
}

func (tx *Tx) dependOn(commit backend.Queued) {
	if tx.readFrom == nil {
		tx.readFrom = map[backend.Queued]bool{}
	}
	tx.readFrom[commit] = true
}

// Set writes value, which it keeps, at key. A nil value deletes.
func (tx *Tx) Set(key string, value []byte) {
	if tx.writes == nil {
		tx.writes = map[string][]byte{}
	}
	tx.writes[key] = value
	if tx.overlay != nil {
		tx.overlay.set(key, value)
	}
}

// Commit makes the transaction's writes durable, with those of a row if they are
// not nil: see [backend.DataCommit]. The next transaction runs meanwhile.
func (tx *Tx) Commit(write, afresh *backend.Write) backend.Result {
	pairs := make([]backend.Pair, 0, len(tx.writes))
	for key, value := range tx.writes {
		pairs = append(pairs, backend.Pair{Key: key, Value: value})
	}
	slices.SortFunc(pairs, func(a, b backend.Pair) int { return strings.Compare(a.Key, b.Key) })

	commit := tx.space.keeper.QueueData(&backend.DataCommit{
		Pairs:    pairs,
		Requires: slices.Collect(maps.Keys(tx.readFrom)),
		Write:    write,
		Afresh:   afresh,
	})
	tx.space.publish(pairs, commit)
	defer tx.space.unpublish(pairs, commit)
	tx.unlock()
	return commit.Wait()
}

// ConfirmReads waits until all that the transaction has read is durable, and
// fails if some of it never will be. It takes the place of Commit when the
// caller's function refuses, since the refusal may rest on those reads.
func (tx *Tx) ConfirmReads() error {
	if len(tx.readFrom) == 0 {
		return nil
	}
	tx.writes = nil
	return tx.Commit(nil, nil).Err
}

// End lets go of the lock and the file. Writes that are not committed are lost.
func (tx *Tx) End() {
	tx.unlock()
	tx.releaseFile()
	tx.readFrom = nil // a caller may keep its Tx
}

func (tx *Tx) unlock() {
	if tx.locked {
		tx.locked = false
		tx.space.running.Add(-1)
		tx.space.finished.Add(1)
		tx.space.unlock()
	}
}
