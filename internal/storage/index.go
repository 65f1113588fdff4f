package storage

import (
	"cmp"
	"slices"

	"github.com/idemstore/idemstore/internal/layout"
)

// Folding starts once foldAfter changes have gathered, and reads foldRatio slots
// for each. A lap therefore takes one change per foldRatio records, which bounds
// the journal's memory and what an attach has to read.
const (
	foldAfter = 256
	foldRatio = 4
)

// eachShard calls fn for the shards from hash first on, until it returns false.
func (v *view) eachShard(first uint64, fn func(layout.Shard) bool) error {
	c := v.bucket(layout.IndexTable).Cursor()
	for key, stored := c.Seek(layout.Append48(nil, first)); ; key, stored = c.Next() {
		shard, err := layout.ProveShard(key, stored, first, v.header.Fold)
		if err != nil {
			return err
		}
		if !fn(shard) || shard.Last == layout.Max48 {
			return nil
		}
		first = shard.Last + 1
	}
}

// fold merges the journal, and the writer's own changes, into the next run of shards.
func (w *treeWriter) fold(journal *changeSet) error {
	h := w.header
	budget := int(h.Unfolded) * foldRatio
	first := h.Fold.Hash()
	slots := make([]layout.Slot, 0, min(int64(budget), h.Records())+layout.ShardSlots)
	var bounds []uint64
	err := w.eachShard(first, func(shard layout.Shard) bool {
		for i := range shard.Len() {
			slots = append(slots, shard.Slot(i))
		}
		bounds = append(bounds, shard.Last)
		return len(slots) < budget
	})
	if err != nil {
		return err
	}
	last := bounds[len(bounds)-1]

	changes := slices.Collect(journal.within(first, last))
	for _, c := range w.changes {
		if first <= c.Hash && c.Hash <= last {
			changes = append(changes, c)
		}
	}
	for _, bound := range bounds {
		if err := w.remove(layout.IndexTable, layout.Append48(w.scratch[:0], bound)); err != nil {
			return err
		}
	}
	if err := w.putShards(first, last, merge(slots, changes)); err != nil {
		return err
	}
	h.Fold += layout.FoldPoint(last + 1 - first)
	h.Unfolded = 0
	return w.trimJournal()
}

// putShards covers the hashes from first to last with shards of even size.
func (w *treeWriter) putShards(first, last uint64, slots []layout.Slot) error {
	for first <= last {
		shards := max(1, (len(slots)+layout.ShardSlots-1)/layout.ShardSlots)
		n := (len(slots) + shards - 1) / shards
		for n < len(slots) && slots[n].Hash == slots[n-1].Hash {
			n++ // colliding keys stay in one shard
		}
		end := last
		if n < len(slots) {
			end = slots[n-1].Hash
		}
		key, stored := layout.EncodeShard(first, end, w.header.Fold.Lap(), slots[:n])
		if err := w.put(layout.IndexTable, key, stored); err != nil {
			return err
		}
		first, slots = end+1, slots[n:]
	}
	return nil
}

func compareSlots(a, b layout.Slot) int {
	if a.Hash != b.Hash {
		return cmp.Compare(a.Hash, b.Hash)
	}
	return cmp.Compare(a.Ref, b.Ref)
}

// merge returns the sorted slots as changes leave them. Refs are never reused, so
// the order of the changes does not matter.
func merge(slots []layout.Slot, changes []layout.Change) []layout.Slot {
	added := make([]layout.Slot, 0, len(changes))
	var removed []layout.Slot
	for _, c := range changes {
		if c.New != 0 {
			added = append(added, layout.Slot{Hash: c.Hash, Ref: c.New})
		}
		if c.Old != 0 {
			removed = append(removed, layout.Slot{Hash: c.Hash, Ref: c.Old})
		}
	}
	slices.SortFunc(added, compareSlots)
	slices.SortFunc(removed, compareSlots)

	merged := make([]layout.Slot, 0, len(slots)+len(added))
	for len(slots)+len(added) > 0 {
		var next layout.Slot
		if len(added) == 0 || len(slots) > 0 && compareSlots(slots[0], added[0]) < 0 {
			next, slots = slots[0], slots[1:]
		} else {
			next, added = added[0], added[1:]
		}
		for len(removed) > 0 && compareSlots(removed[0], next) < 0 {
			removed = removed[1:]
		}
		if len(removed) == 0 || removed[0] != next {
			merged = append(merged, next)
		}
	}
	return merged
}
