package storage

import (
	"cmp"
	"slices"

	"github.com/idemstore/idemstore/internal/clock"
	"github.com/idemstore/idemstore/internal/layout"
	"github.com/idemstore/idemstore/internal/storeerr"
)

// A generation is the net effect of a run of commits on the layers below it. What
// it both adds and removes, such as a claim that has ended, never reaches them.
type generation struct {
	index   changeSet
	records []addedRecord        // in the order of their refs
	dropped map[layout.Ref]uint8 // records of the layers below, with their classes

	parts        map[layout.PartID][]byte
	droppedParts []layout.PartList // of the layers below

	pairs      map[string][]byte // a nil value deletes
	pairKeys   []string
	sortedKeys int // how many of pairKeys are in order

	rescheduled map[uint64]reschedule // by stretch

	counts  [layout.Classes]int64 // what it adds to the records of each class
	nextSeq uint64
	horizon clock.Time // the latest expiry, Never aside
	weight  int        // a measure of its memory, and of a checkpoint's work
}

type addedRecord struct {
	ref    layout.Ref
	stored []byte // nil once it has been replaced
}

// A reschedule moves a stretch's entry in the due table.
type reschedule struct{ from, to clock.Time }

// pairWeight makes writes to the caller's data bring on a checkpoint sooner than
// records do. Until then, every range has to step over those that delete.
const pairWeight = 4

func newGeneration(nextSeq uint64) *generation { return &generation{nextSeq: nextSeq} }

// stretchAfter returns the first sequence number of a stretch that is not begun.
// A generation starts there, so no stretch is added to once it is in the trees.
func stretchAfter(nextSeq uint64) uint64 {
	return (nextSeq + layout.StretchLength - 1) / layout.StretchLength * layout.StretchLength
}

// reset empties g, and keeps some of its memory.
func (g *generation) reset() {
	g.index.clear()
	clear(g.records)
	*g = generation{index: g.index, records: g.records[:0]}
}

// with sets a key of a map that may be nil, and returns the map.
func with[K comparable, V any](m map[K]V, key K, value V) map[K]V {
	if m == nil {
		m = map[K]V{}
	}
	m[key] = value
	return m
}

// apply makes an edit. It reports false if the edit's value is malformed.
func (g *generation) apply(e *layout.Edit) bool {
	g.weight++
	switch e.Kind {
	case layout.ReplaceRecord:
		g.index.add(e.Change)
		if e.Change.Old != 0 {
			g.dropRecord(e.Change.Old, e.OldClass)
		}
		if e.Change.New != 0 {
			g.addRecord(e.Change.New, e.Value)
		}
	case layout.AddPart:
		g.parts = with(g.parts, e.Part, e.Value)
	case layout.DropParts:
		g.dropParts(e.Parts)
	case layout.WritePair:
		pair, ok := layout.ParsePair(e.Value)
		g.writePair(pair)
		return ok
	case layout.Reschedule:
		move := reschedule{from: e.Due.Time, to: e.NewDue}
		if earlier, ok := g.rescheduled[e.Due.Stretch]; ok {
			move.from = earlier.from
		}
		g.rescheduled = with(g.rescheduled, e.Due.Stretch, move)
	}
	return true
}

// applyAll makes the edits of one commit.
func (g *generation) applyAll(edits []layout.Edit) bool {
	sound := true
	for i := range edits {
		sound = g.apply(&edits[i]) && sound
	}
	g.sortPairKeys()
	return sound
}

// replay applies frames of the log. It returns the clock's mark in the last one,
// or the mark it is given if there are none.
func (g *generation) replay(payloads [][]byte, mark clock.Mark) (clock.Mark, error) {
	var commit layout.Commit
	for _, payload := range payloads {
		var err error
		commit, err = layout.ParseCommit(payload, commit.Edits)
		if err != nil {
			return mark, err
		}
		if !g.applyAll(commit.Edits) {
			return mark, storeerr.Corruptf("a frame of the log is malformed")
		}
	}
	if len(payloads) > 0 {
		mark = commit.Mark()
	}
	return mark, nil
}

func (g *generation) addRecord(r layout.Ref, stored []byte) {
	class, expiry := layout.Peek(stored)
	g.records = append(g.records, addedRecord{r, stored})
	g.counts[class]++
	g.nextSeq = max(g.nextSeq, r.Seq()+1)
	if expiry != clock.Never {
		g.horizon = max(g.horizon, expiry)
	}
}

func (g *generation) dropRecord(r layout.Ref, class uint8) {
	g.counts[class]--
	if i, ok := g.search(r); ok {
		g.records[i].stored = nil
	} else {
		g.dropped = with(g.dropped, r, class)
	}
}

// search returns the position of the first record at or above r, and whether it is r.
func (g *generation) search(r layout.Ref) (int, bool) {
	if len(g.records) == 0 || r < g.records[0].ref {
		return 0, false
	}
	// Sequence numbers seldom have gaps, so counting back from the end mostly hits.
	last := len(g.records) - 1
	if back := g.records[last].ref.Seq() - r.Seq(); back <= uint64(last) && g.records[last-int(back)].ref == r {
		return last - int(back), true
	}
	return slices.BinarySearchFunc(g.records, r, func(a addedRecord, r layout.Ref) int { return cmp.Compare(a.ref, r) })
}

// dropParts relies on the parts that g has added being the end of their list.
func (g *generation) dropParts(list layout.PartList) {
	for ; list.Count > 0; list.Count-- {
		last := layout.PartID{List: list.ID, Position: list.Count - 1}
		if _, ok := g.parts[last]; !ok {
			g.droppedParts = append(g.droppedParts, list)
			return
		}
		delete(g.parts, last)
	}
}

func (g *generation) writePair(p layout.Pair) {
	if _, ok := g.pairs[p.Key]; !ok {
		g.pairKeys = append(g.pairKeys, p.Key)
		g.weight += pairWeight - 1
	}
	g.pairs = with(g.pairs, p.Key, p.Value)
}

// sortPairKeys merges the keys that have been added into those before them.
func (g *generation) sortPairKeys() {
	if g.sortedKeys == len(g.pairKeys) {
		return
	}
	added := slices.Sorted(slices.Values(g.pairKeys[g.sortedKeys:]))
	keys, end := g.pairKeys, g.sortedKeys
	for i, key := range slices.Backward(added) {
		at, _ := slices.BinarySearch(keys[:end], key)
		copy(keys[at+i+1:], keys[at:end])
		keys[at+i] = key
		end = at
	}
	g.sortedKeys = len(keys)
}
