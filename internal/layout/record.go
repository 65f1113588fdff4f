package layout

import (
	"crypto/sha256"
	"encoding/binary"
	"math"

	"github.com/idemstore/idemstore/internal/clock"
	"github.com/idemstore/idemstore/internal/storeerr"
)

// A Ref names one version of a record: a sequence number that is never used
// again, then one bit that is set if the record is hot. Zero means none.
type Ref uint64

// NewRef returns the ref with that sequence number.
func NewRef(seq uint64, hot bool) Ref {
	if hot {
		return Ref(seq<<1 | 1)
	}
	return Ref(seq << 1)
}

// Seq returns r's sequence number.
func (r Ref) Seq() uint64 { return uint64(r) >> 1 }

// IsHot reports whether r names a hot record.
func (r Ref) IsHot() bool { return r&1 != 0 }

// Table returns the table that r's record is stored in.
func (r Ref) Table() Table {
	if r.IsHot() {
		return HotTable
	}
	return RecordTable
}

// AppendKey adds the key that r's record is stored under to b.
func (r Ref) AppendKey(b []byte) []byte { return Append48(b, uint64(r)) }

// A Key is a record's name together with its hash in one store.
//
// The name is empty in a placeholder, which repair writes for a record of which
// only the hash has survived. It answers for any name with that hash.
type Key struct {
	Name string
	Hash uint64
}

// A Hasher is a keyed hash, so that clients cannot choose names that collide.
type Hasher struct {
	Seed [16]byte
	Mask uint64 // the bits to keep
}

// Hash returns the hash of a record's name.
func Hash[S string | []byte](h *Hasher, name S) uint64 {
	var buf [128]byte
	sum := sha256.Sum256(append(append(buf[:0], h.Seed[:]...), name...))
	return Read48(sum[:]) & h.Mask
}

const (
	// Classes is how many classes of record the header counts.
	Classes = 8
	// BulkClass is the class of nearly all records. The others are listed in the
	// rare table, so that they can be found without reading these.
	BulkClass = 2
)

// A Record is what is stored under a key.
type Record struct {
	Class  uint8      // below Classes
	Hot    bool       // it will soon be replaced, and is never swept
	Expiry clock.Time // from when it may be swept
	Body   []byte
}

// A PartList names the values that have been appended to a record.
type PartList struct {
	ID    uint64 // the sequence number of the version that got the first
	Count uint32
}

// A PartID names one part.
type PartID struct {
	List     uint64
	Position uint32
}

// PartKeySize is the length of a key of the part table.
const PartKeySize = Size48 + 4

// AppendKey adds the key that the part is stored under to b.
func (id PartID) AppendKey(b []byte) []byte {
	return binary.BigEndian.AppendUint32(Append48(b, id.List), id.Position)
}

// A StoredRecord is a parsed record. It points into the bytes that it came from.
//
//	u8       class
//	i64      expiry
//	uvarint  length of the name, then the name; or 0, then the u48 hash
//	uvarint  number of parts, then their u48 list if there are any
//	         body
//	u32      checksum
type StoredRecord struct {
	Record
	Ref   Ref
	Parts PartList
	Name  []byte

	placeholderHash uint64
}

// Hash returns the hash that the index has for s.
func (s *StoredRecord) Hash(h *Hasher) uint64 {
	if len(s.Name) == 0 {
		return s.placeholderHash
	}
	return Hash(h, s.Name)
}

// RecordOverhead bounds what a stored record has beside its name and body.
const RecordOverhead = 1 + 8 + 3 + Size48 + 5 + Size48 + ChecksumSize

// AppendRecord adds a record, without its checksum, to b.
func AppendRecord(b []byte, k Key, r Record, parts PartList) []byte {
	b = append(b, r.Class)
	b = binary.BigEndian.AppendUint64(b, uint64(r.Expiry))
	b = binary.AppendUvarint(b, uint64(len(k.Name)))
	b = append(b, k.Name...)
	if k.Name == "" {
		b = Append48(b, k.Hash)
	}
	b = binary.AppendUvarint(b, uint64(parts.Count))
	if parts.Count > 0 {
		b = Append48(b, parts.ID)
	}
	return append(b, r.Body...)
}

// Peek reads a stored record's class and expiry without verifying them.
func Peek(stored []byte) (class uint8, expiry clock.Time) {
	if len(stored) < 9 {
		return 0, 0
	}
	return stored[0] % Classes, clock.Time(binary.BigEndian.Uint64(stored[1:]))
}

// ParseRecord verifies and parses an entry of the record table or the hot table.
func ParseRecord(t Table, key, stored []byte) (StoredRecord, error) {
	b, ok := Verify(t, key, stored)
	if !ok {
		return StoredRecord{}, storeerr.Corruptf("record %x fails its checksum", key[:min(len(key), Size48)])
	}
	var s StoredRecord
	p := parser{rest: b}
	s.Class = uint8(p.number(1))
	s.Expiry = clock.Time(p.number(8))
	s.Name = p.bytes(p.uvarint())
	if len(s.Name) == 0 {
		s.placeholderHash = p.number(Size48)
	}
	parts := p.uvarint()
	if parts > 0 {
		s.Parts = PartList{p.number(Size48), uint32(parts)}
	}
	if p.failed || len(key) != Size48 || s.Class >= Classes || parts > math.MaxUint32 {
		return StoredRecord{}, storeerr.Corruptf("record %x is malformed", key)
	}
	s.Body = p.rest
	s.Ref = Ref(Read48(key))
	s.Hot = t == HotTable
	return s, nil
}

// IsRare reports whether a record has an entry in the rare table.
func IsRare(r Ref, class uint8) bool { return !r.IsHot() && class != BulkClass }

// RareKey returns a key of the rare table: u8 class, u48 ref. The value is only
// a checksum.
func RareKey(class uint8, r Ref) []byte { return r.AppendKey([]byte{class}) }

// StretchLength is how many sequence numbers make a stretch. The due table lists
// each stretch under its earliest expiry, so a sweep reads only those that have
// something to remove.
const StretchLength = 256

// A Due is an entry of the due table. Its key is i64 time, u48 stretch, and its
// value is only a checksum.
type Due struct {
	Time    clock.Time
	Stretch uint64
}

// Key returns the key that d is stored under.
func (d Due) Key() []byte {
	key := make([]byte, 0, 8+Size48)
	return Append48(binary.BigEndian.AppendUint64(key, uint64(d.Time)), d.Stretch)
}

// ParseDue verifies and parses an entry of the due table.
func ParseDue(key, stored []byte) (Due, error) {
	if _, ok := Verify(DueTable, key, stored); !ok || len(key) != 8+Size48 {
		return Due{}, storeerr.Corruptf("an entry of the due table fails its checksum")
	}
	return Due{clock.Time(binary.BigEndian.Uint64(key)), Read48(key[8:])}, nil
}
