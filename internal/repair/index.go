package repair

import (
	"cmp"
	"maps"
	"slices"

	"github.com/idemstore/idemstore/internal/layout"
)

// The remains of a store are its pages and its log. "The last commit" is the header's
// checkpoint with the frames after it.
type remains struct {
	*pageScan
	log logScan
}

// recordCount returns how many records the last commit had. There is a header.
func (r *remains) recordCount() int64 { return r.header.Records() + r.log.added }

// isPastLastCommit reports whether ref was written after the last commit.
func (r *remains) isPastLastCommit(ref layout.Ref) bool {
	return r.header != nil && ref.Seq() >= max(r.header.NextSeq, r.log.nextSeq)
}

// candidates are the records that may be current.
type candidates struct {
	refs   []layout.Ref          // oldest first
	listed map[layout.Ref]uint64 // the hashes of those that the index has
	// exact says that the index or the trees told just which the last commit had.
	exact bool
}

func (r *remains) candidates() candidates {
	listed, replaced, exact := r.readIndex()
	c := candidates{slices.Collect(maps.Keys(listed)), listed, exact}
	if reached, all := r.reachedRecords(); all && !exact {
		c, replaced = candidates{refs: reached, exact: true}, nil
	}
	// Where neither tells, the newest version of each key has to do.
	for ref := range r.records {
		untold := !c.exact
		if r.isPastLastCommit(ref) {
			untold = !r.headerIsCurrent()
		}
		if _, isListed := c.listed[ref]; untold && !isListed && !replaced[ref] {
			c.refs = append(c.refs, ref)
		}
	}
	slices.Sort(c.refs)
	return c
}

// reachedRecords returns the records that the last commit reaches, and whether that is
// all of them.
func (r *remains) reachedRecords() (refs []layout.Ref, all bool) {
	for ref, at := range r.records {
		if at.reached {
			refs = append(refs, ref)
		}
	}
	return refs, r.headerReached && !r.log.lostFrames && int64(len(refs)) == r.recordCount()
}

// readIndex returns the hash of every ref that what is left of the index names, and
// the refs that it knows to be replaced. It reports whether that is all there was at
// the last commit.
func (r *remains) readIndex() (listed map[layout.Ref]uint64, replaced map[layout.Ref]bool, exact bool) {
	listed, replaced = map[layout.Ref]uint64{}, map[layout.Ref]bool{}
	if r.header == nil {
		return listed, replaced, false
	}
	for _, shard := range r.usableShards() {
		for i := range shard.Len() {
			slot := shard.Slot(i)
			listed[slot.Ref] = slot.Hash
		}
	}
	exact = r.headerReached && !r.log.lostFrames
	changes := slices.Concat(r.header.Recent, r.log.changes)
	for number := r.header.FirstChunk; number < r.header.NextChunk; number++ {
		key := layout.Append48(nil, number)
		chunk, err := layout.ParseChunk(key, r.value(layout.JournalTable, key, r.chunks[number]))
		changes = slices.AppendSeq(changes, chunk.Changes())
		exact = exact && err == nil
	}
	for _, c := range changes {
		listed[c.New] = c.Hash
		replaced[c.Old] = true
	}
	maps.DeleteFunc(listed, func(ref layout.Ref, _ uint64) bool { return ref == 0 || replaced[ref] })
	return listed, replaced, exact && int64(len(listed)) == r.recordCount()
}

// usableShards returns the shards of the header's laps: the strays that fill gaps,
// then those reached.
func (r *remains) usableShards() []layout.Shard {
	outdated := func(s layout.Shard) bool { return s.Lap != r.header.Fold.LapOf(s.First) }
	shards := slices.DeleteFunc(slices.Clone(r.shards), outdated)
	slices.SortFunc(shards, func(a, b layout.Shard) int { return cmp.Compare(a.Last, b.Last) })
	strays := slices.DeleteFunc(slices.Clone(r.strayShards), func(stray layout.Shard) bool {
		i, _ := slices.BinarySearchFunc(shards, stray.First, func(s layout.Shard, hash uint64) int { return cmp.Compare(s.Last, hash) })
		return outdated(stray) || i < len(shards) && shards[i].First <= stray.Last
	})
	return append(strays, shards...)
}
