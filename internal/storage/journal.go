package storage

import (
	"slices"

	"github.com/idemstore/idemstore/internal/layout"
)

// The journal keeps each change to the index until the fold has passed its hash.
// Its newest few wait in the header, and become the start of the next chunk.

func (v *view) chunk(number uint64) (layout.Chunk, error) {
	key := layout.Append48(v.scratch[:0], number)
	return layout.ParseChunk(key, v.get(layout.JournalTable, key))
}

// maxUnfolded bounds the work of one fold.
const maxUnfolded = 1 << 24

// appendJournal saves the writer's changes. Before a fold it leaves none in the
// header, because a chunk has one fold point for all its changes.
func (w *treeWriter) appendJournal(mayFold bool) error {
	h := w.header
	for _, c := range w.changes {
		h.Trace += c.Trace(h.Fold)
	}
	h.Recent = slices.Concat(h.Recent, w.changes)
	h.Unfolded = min(h.Unfolded+uint64(len(w.changes)), maxUnfolded)
	willFold := mayFold && h.Unfolded >= foldAfter
	if !willFold && len(h.Recent) <= layout.MaxRecent {
		return nil
	}
	for changes := range slices.Chunk(h.Recent, layout.ChunkChanges) {
		key := layout.Append48(w.scratch[:0], h.NextChunk)
		if err := w.put(layout.JournalTable, key, layout.EncodeChunk(key, h.Fold, changes)); err != nil {
			return err
		}
		h.NextChunk++
	}
	h.Recent = nil
	return nil
}

// trimJournal removes the chunks that the fold has lapped.
func (w *treeWriter) trimJournal() error {
	for h := w.header; h.FirstChunk < h.NextChunk; h.FirstChunk++ {
		chunk, err := w.chunk(h.FirstChunk)
		if err != nil || h.Fold-chunk.At < layout.OneLap {
			return err
		}
		if err := w.remove(layout.JournalTable, layout.Append48(w.scratch[:0], h.FirstChunk)); err != nil {
			return err
		}
	}
	return nil
}

// eachChange calls fn for the journal's changes from a chunk on, each with the fold
// point at which it was made.
func (v *view) eachChange(firstChunk uint64, fn func(layout.Change, layout.FoldPoint)) error {
	for number := firstChunk; number < v.header.NextChunk; number++ {
		chunk, err := v.chunk(number)
		if err != nil {
			return err
		}
		for c := range chunk.Changes() {
			fn(c, chunk.At)
		}
	}
	for _, c := range v.header.Recent {
		fn(c, v.header.Fold)
	}
	return nil
}

// readJournal returns the changes that are not folded yet.
func (v *view) readJournal() (changeSet, error) {
	h := v.header
	changes := make([]layout.Change, 0, int(h.NextChunk-h.FirstChunk)*layout.ChunkChanges/2)
	err := v.eachChange(h.FirstChunk, func(c layout.Change, at layout.FoldPoint) {
		if !at.Passes(c.Hash, h.Fold) {
			changes = append(changes, c)
		}
	})
	return newChangeSet(changes), err
}

// updateJournal is readJournal, given a journal that was right for the header seen,
// or the zero one. It returns errReplaced if that header does not lead to the view's.
func (v *view) updateJournal(journal changeSet, seen *layout.Header) (changeSet, error) {
	h := v.header
	if journal.bins == nil || seen.NextChunk < h.FirstChunk {
		return v.readJournal()
	}
	journal.dropFolded(seen.Fold, h.Fold)
	known, trace := len(seen.Recent), seen.Trace
	err := v.eachChange(seen.NextChunk, func(c layout.Change, at layout.FoldPoint) {
		if known > 0 {
			known--
			return
		}
		trace += c.Trace(at)
		if !at.Passes(c.Hash, h.Fold) {
			journal.add(c)
		}
	})
	if err == nil && trace != h.Trace {
		err = errReplaced
	}
	return journal, err
}
