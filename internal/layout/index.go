package layout

import (
	"encoding/binary"
	"iter"

	"github.com/idemstore/idemstore/internal/storeerr"
)

// A FoldPoint says how far folding has got: a 16-bit count of laps round the
// hash space, then the next hash to fold. It wraps.
type FoldPoint uint64

// OneLap is how far a FoldPoint moves while every hash is folded once.
const OneLap = 1 << 48

// Hash returns the next hash to fold.
func (p FoldPoint) Hash() uint64 { return uint64(p) & Max48 }

// Lap returns the lap that the fold is in.
func (p FoldPoint) Lap() uint16 { return uint16(p >> 48) }

// Passes reports whether the fold takes in hash on its way from p to q.
func (p FoldPoint) Passes(hash uint64, q FoldPoint) bool {
	return (hash-uint64(p))&Max48 < uint64(q-p)
}

// LapOf returns the lap in which hash was last folded.
func (p FoldPoint) LapOf(hash uint64) uint16 {
	if hash < p.Hash() {
		return p.Lap()
	}
	return p.Lap() - 1
}

// A Slot of the index says that a record with this hash has this ref.
type Slot struct {
	Hash uint64
	Ref  Ref
}

const (
	slotSize    = 2 * Size48
	shardPrefix = Size48 + 2
	// ShardSlots makes five shards fill a page. bbolt does not split a leaf of
	// four, so larger ones would need runs of adjacent free pages.
	ShardSlots = 64
)

// A Shard holds the sorted slots for the hashes from First to Last. Its key is
// the u48 last hash.
//
//	u48  first hash
//	u16  lap in which it was folded
//	     slots: u48 hash, u48 ref
//	u32  checksum
type Shard struct {
	First, Last uint64
	Lap         uint16
	slots       []byte
}

// Len returns the number of slots.
func (s *Shard) Len() int { return len(s.slots) / slotSize }

// Slot returns slot i.
func (s *Shard) Slot(i int) Slot {
	return Slot{s.hash(i), Ref(Read48(s.slots[i*slotSize+Size48:]))}
}

func (s *Shard) hash(i int) uint64 { return Read48(s.slots[i*slotSize:]) }

// Covers reports whether hash belongs in s.
func (s *Shard) Covers(hash uint64) bool { return s.First <= hash && hash <= s.Last }

// Search returns the position of the first slot at or above hash, which s covers.
// Hashes are uniform, so it starts from a guess and touches fewer cache lines
// than bisection would.
func (s *Shard) Search(hash uint64) int {
	n := s.Len()
	i := min(n, int(float64(hash-s.First)/float64(s.Last-s.First+1)*float64(n)))
	for i > 0 && s.hash(i-1) >= hash {
		i--
	}
	for i < n && s.hash(i) < hash {
		i++
	}
	return i
}

// ParseShard does not verify the checksum.
func ParseShard(key, stored []byte) (Shard, bool) {
	n := len(stored) - ChecksumSize
	if len(key) != Size48 || n < shardPrefix || (n-shardPrefix)%slotSize != 0 {
		return Shard{}, false
	}
	s := Shard{Read48(stored), Read48(key), binary.BigEndian.Uint16(stored[Size48:]), stored[shardPrefix:n]}
	return s, s.First <= s.Last
}

// ProveShard parses a shard and proves that it is the current one for hash.
func ProveShard(key, stored []byte, hash uint64, at FoldPoint) (Shard, error) {
	s, ok := ParseShard(key, stored)
	if ok && s.Covers(hash) && s.Lap == at.LapOf(hash) {
		if _, ok := Verify(IndexTable, key, stored); ok {
			return s, nil
		}
	}
	return Shard{}, storeerr.Corruptf("the index shard for hash %012x is missing or fails its checksum", hash)
}

// EncodeShard returns an entry of the index table.
func EncodeShard(first, last uint64, lap uint16, slots []Slot) (key, stored []byte) {
	key = Append48(make([]byte, 0, Size48+shardPrefix+len(slots)*slotSize+ChecksumSize), last)
	b := Append48(key[Size48:], first)
	b = binary.BigEndian.AppendUint16(b, lap)
	for _, slot := range slots {
		b = slot.Ref.AppendKey(Append48(b, slot.Hash))
	}
	return key, AppendChecksum(IndexTable, key, b)
}

// A Change to the index: for this hash, version Old gave way to version New.
// Either may be zero. It is stored as three u48.
type Change struct {
	Hash     uint64
	Old, New Ref
}

const (
	changeSize = 3 * Size48
	// MaxRecent changes wait in the header for a chunk to be worth writing. It must
	// not exceed ChunkChanges.
	MaxRecent = 32
	// ChunkChanges makes five chunks fill a page.
	ChunkChanges = 43
)

func (c Change) append(b []byte) []byte {
	return c.New.AppendKey(c.Old.AppendKey(Append48(b, c.Hash)))
}

func changesIn(b []byte) iter.Seq[Change] {
	return func(yield func(Change) bool) {
		for ; len(b) >= changeSize; b = b[changeSize:] {
			if !yield(Change{Read48(b), Ref(Read48(b[Size48:])), Ref(Read48(b[2*Size48:]))}) {
				return
			}
		}
	}
}

// Trace returns what c adds to the header's trace, if made with the fold at p.
func (c Change) Trace(p FoldPoint) (x uint64) {
	for _, n := range [...]uint64{c.Hash, uint64(c.Old), uint64(c.New), uint64(p)} {
		x = (x ^ n) * 0xbf58476d1ce4e5b9
		x ^= x >> 29
	}
	return x
}

// A Chunk of the journal holds changes that were made with the fold at one point.
// Its key is its u48 number.
//
//	u64  fold point
//	     changes
//	u32  checksum
type Chunk struct {
	At      FoldPoint
	changes []byte
}

// Changes yields the chunk's changes in the order they were made.
func (c Chunk) Changes() iter.Seq[Change] { return changesIn(c.changes) }

// EncodeChunk returns the value for an entry of the journal table.
func EncodeChunk(key []byte, at FoldPoint, changes []Change) []byte {
	b := make([]byte, 0, 8+len(changes)*changeSize+ChecksumSize)
	b = binary.BigEndian.AppendUint64(b, uint64(at))
	for _, c := range changes {
		b = c.append(b)
	}
	return AppendChecksum(JournalTable, key, b)
}

// ParseChunk verifies and parses an entry of the journal table.
func ParseChunk(key, stored []byte) (Chunk, error) {
	b, _ := Verify(JournalTable, key, stored)
	if len(b) < 8 || (len(b)-8)%changeSize != 0 {
		return Chunk{}, storeerr.Corruptf("journal chunk %x is missing or fails its checksum", key)
	}
	return Chunk{FoldPoint(binary.BigEndian.Uint64(b)), b[8:]}, nil
}
