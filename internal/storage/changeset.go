package storage

import (
	"iter"
	"math/bits"
	"slices"

	"github.com/idemstore/idemstore/internal/layout"
)

// A changeSet holds changes to the index that its shards do not show yet. They are
// binned by the top bits of their hash, so both one hash and a range of them are
// quick to find. The zero changeSet is empty.
type changeSet struct {
	bins  [][]layout.Change
	shift int // a hash's bin is hash >> shift
	count int
}

// binLoad is the mean number of changes to a bin at which the bins double.
const binLoad = 8

// newChangeSet is add for each of the changes, with one allocation for all the bins.
func newChangeSet(changes []layout.Change) changeSet {
	var s changeSet
	s.resize(len(changes))
	sizes := make([]int, len(s.bins))
	for _, c := range changes {
		sizes[c.Hash>>s.shift]++
	}
	room := make([]layout.Change, len(changes))
	for i, size := range sizes {
		s.bins[i], room = room[:0:size], room[size:]
	}
	for _, c := range changes {
		s.add(c)
	}
	return s
}

// bin returns the changes to hash, among others.
func (s *changeSet) bin(hash uint64) []layout.Change {
	if s.count == 0 {
		return nil
	}
	return s.bins[hash>>s.shift]
}

// add notes c. If c replaces a version that the set itself brought, the two
// changes become one.
func (s *changeSet) add(c layout.Change) {
	if s.count >= binLoad*len(s.bins) {
		s.resize(2 * s.count)
	}
	bin := &s.bins[c.Hash>>s.shift]
	for i := len(*bin) - 1; i >= 0 && c.Old != 0; i-- {
		earlier := &(*bin)[i]
		if earlier.New != c.Old {
			continue
		}
		earlier.New = c.New
		if earlier.Old == 0 && earlier.New == 0 {
			*bin = slices.Delete(*bin, i, i+1)
			s.count--
		}
		return
	}
	if *bin == nil {
		*bin = make([]layout.Change, 0, binLoad/2)
	}
	*bin = append(*bin, c)
	s.count++
}

// resize makes room for n changes.
func (s *changeSet) resize(n int) {
	old := s.bins
	width := bits.Len(uint(max(n-1, 0) / binLoad))
	s.bins, s.shift = make([][]layout.Change, 1<<width), 48-width
	for _, bin := range old {
		for _, c := range bin {
			s.bins[c.Hash>>s.shift] = append(s.bins[c.Hash>>s.shift], c)
		}
	}
}

// clear empties the set. It keeps the bins, unless they are too many for sets of
// the size that this one had.
func (s *changeSet) clear() {
	if len(s.bins) > 8*max(s.count, 8) {
		s.bins = nil
	}
	for i := range s.bins {
		s.bins[i] = s.bins[i][:0]
	}
	s.count = 0
}

// all yields every change, in no order.
func (s *changeSet) all() iter.Seq[layout.Change] { return s.within(0, layout.Max48) }

// within yields the changes to hashes from first to last, in no order.
func (s *changeSet) within(first, last uint64) iter.Seq[layout.Change] {
	return func(yield func(layout.Change) bool) {
		if s.count == 0 {
			return
		}
		for _, bin := range s.bins[first>>s.shift : last>>s.shift+1] {
			for _, c := range bin {
				if first <= c.Hash && c.Hash <= last && !yield(c) {
					return
				}
			}
		}
	}
}

// dropFolded forgets the changes that the fold took in between two points.
func (s *changeSet) dropFolded(from, to layout.FoldPoint) {
	if s.count == 0 || from == to {
		return
	}
	first := from.Hash() >> s.shift
	for i := range min(uint64(len(s.bins)), uint64(to-from)>>s.shift+2) {
		bin := &s.bins[(first+i)%uint64(len(s.bins))]
		s.count -= len(*bin)
		*bin = slices.DeleteFunc(*bin, func(c layout.Change) bool { return from.Passes(c.Hash, to) })
		s.count += len(*bin)
		if len(*bin) == 0 {
			*bin = nil
		}
	}
	if len(s.bins) > 64 && s.count < len(s.bins)/2 {
		s.resize(2 * s.count)
	}
}
