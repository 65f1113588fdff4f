package storage

import (
	"github.com/idemstore/idemstore/internal/clock"
	"github.com/idemstore/idemstore/internal/layout"
)

// A Tx gathers the edits of one commit, which a group of operations shares. Each
// sees what those before it wrote.
//
// Nothing takes an edit back. So a method that can fail has written nothing when it
// does, and an operation does all its reading before it writes.
type Tx struct {
	view   *view // with own on top
	hasher *layout.Hasher
	now    clock.Time
	ops    int

	own        generation
	edits      []layout.Edit
	valueBytes int64
	largeBytes int64 // of the values over layout.LargeValue
	touched    bool

	layers []*generation // backs the view's generations
	arena  []byte        // backs small values, and is never written twice
}

// maxKeptEdits keeps one large commit from costing memory for ever.
const maxKeptEdits = 4096

func (tx *Tx) reset() {
	if cap(tx.edits) > maxKeptEdits {
		*tx = Tx{}
		return
	}
	tx.own.reset()
	clear(tx.edits)
	clear(tx.layers)
	*tx = Tx{own: tx.own, edits: tx.edits[:0], layers: tx.layers[:0], arena: tx.arena}
}

// Now returns the store's time when the commit began.
func (tx *Tx) Now() clock.Time { return tx.now }

// Touch makes the commit happen even if nothing else is written. Every commit
// saves the clock.
func (tx *Tx) Touch() { tx.touched = true }

// Get returns a copy of k's record, expired or not.
func (tx *Tx) Get(k layout.Key, copyPart PartCopier) (Item, error) {
	return tx.view.lookUp(k, copyPart)
}

// Peek is Get without parts or a copy. The body is valid until the operation returns.
func (tx *Tx) Peek(k layout.Key) (Item, error) {
	s, err := tx.view.find(k)
	return Item{Record: s.Record, Version: versionOf(&s)}, err
}

// Put replaces the current version of k's record, which must be old, and its parts.
func (tx *Tx) Put(k layout.Key, old Version, r layout.Record, parts ...[]byte) Version {
	tx.dropParts(old.parts)
	old.parts = layout.PartList{}
	return tx.PutKeepingParts(k, old, r, parts...)
}

// PutKeepingParts is Put, but the new version has the parts of the old before those
// that are added. Its cost does not depend on how many that is.
func (tx *Tx) PutKeepingParts(k layout.Key, old Version, r layout.Record, added ...[]byte) Version {
	next := Version{ref: layout.NewRef(tx.own.nextSeq, r.Hot), class: r.Class, parts: old.parts}
	if next.parts.Count == 0 && len(added) > 0 {
		next.parts.ID = next.ref.Seq()
	}
	for _, part := range added {
		id := layout.PartID{List: next.parts.ID, Position: next.parts.Count}
		value := append(tx.alloc(len(part)+layout.ChecksumSize), part...)
		value = layout.AppendChecksum(layout.PartTable, id.AppendKey(tx.view.scratch[:0]), value)
		tx.edit(layout.Edit{Kind: layout.AddPart, Part: id, Value: value})
		next.parts.Count++
	}
	value := layout.AppendRecord(tx.alloc(len(k.Name)+len(r.Body)+layout.RecordOverhead), k, r, next.parts)
	value = layout.AppendChecksum(next.ref.Table(), next.ref.AppendKey(tx.view.scratch[:0]), value)
	change := layout.Change{Hash: k.Hash, Old: old.ref, New: next.ref}
	tx.edit(layout.Edit{Kind: layout.ReplaceRecord, Change: change, OldClass: old.class, Value: value})
	return next
}

// Delete removes the current version of k's record, which must be old, if it has one.
func (tx *Tx) Delete(k layout.Key, old Version) {
	if old.ref == 0 {
		return
	}
	tx.dropParts(old.parts)
	tx.edit(layout.Edit{Kind: layout.ReplaceRecord, Change: layout.Change{Hash: k.Hash, Old: old.ref}, OldClass: old.class})
}

func (tx *Tx) dropParts(parts layout.PartList) {
	if parts.Count > 0 {
		tx.edit(layout.Edit{Kind: layout.DropParts, Parts: parts})
	}
}

func (tx *Tx) edit(e layout.Edit) {
	tx.edits = append(tx.edits, e)
	tx.own.apply(&e)
	tx.touched = true
	tx.valueBytes += int64(len(e.Value))
	if len(e.Value) > layout.LargeValue {
		tx.largeBytes += int64(len(e.Value))
	}
}

const arenaSize = 32 << 10

// alloc returns an empty slice with room for n bytes.
func (tx *Tx) alloc(n int) []byte {
	if n > arenaSize/16 {
		return make([]byte, 0, n)
	}
	if cap(tx.arena)-len(tx.arena) < n {
		tx.arena = make([]byte, 0, arenaSize)
	}
	start := len(tx.arena)
	tx.arena = tx.arena[:start+n]
	return tx.arena[start : start : start+n]
}
