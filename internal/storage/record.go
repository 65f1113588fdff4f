package storage

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"math"

	"github.com/idemstore/idemstore/internal/clock"
)

// A ref names one version of a record: a sequence number that is never used
// again, then one bit that is set in the hot table. Zero means none.
type ref uint64

func (r ref) seq() uint64 { return uint64(r) >> 1 }

func (r ref) table() table {
	if r&1 != 0 {
		return hotTable
	}
	return logTable
}

// A Key is a record's name together with its hash in one store.
type Key struct {
	name string
	hash uint64
}

// Name returns the name that the key was made from.
func (k Key) Name() string { return k.name }

// A hasher is a keyed hash, so that clients cannot choose keys that collide.
type hasher struct {
	seed [16]byte
	mask uint64
}

func hashOf[S string | []byte](h *hasher, name S) uint64 {
	var buf [128]byte
	sum := sha256.Sum256(append(append(buf[:0], h.seed[:]...), name...))
	return read48(sum[:]) & h.mask
}

// A Record is what is stored under a key.
type Record struct {
	Class  uint8      // counted in Stats; below Classes
	Hot    bool       // it will soon be replaced; Sweep never sees it
	Expiry clock.Time // from when Sweep may remove it
	Body   []byte
}

// A Version identifies one stored version of a record. The zero Version stands
// for none.
type Version struct {
	ref   ref
	class uint8
	parts partList
}

// Number tells v from every other version in the store.
func (v Version) Number() uint64 { return uint64(v.ref) }

// A partList names the values that have been appended to a record.
type partList struct {
	id    uint64 // the sequence number of the version that got the first
	count uint32
}

// An Item is the outcome of a lookup. It owns its memory.
type Item struct {
	Record
	Version Version
	Parts   [][]byte
	Absence Absence
}

// An Absence says that a lookup found no record, and when. The zero Absence says
// nothing.
type Absence struct {
	proved  bool
	fold    foldPoint
	commits uint64
}

// Found reports whether there was a record.
func (it *Item) Found() bool { return it.Version.ref != 0 }

// A stored record points into the file's map, and dies with its transaction.
type stored struct {
	Record
	Version
	// name is empty in a stand-in, which Salvage writes for a record of which
	// only the hash survived. It answers for any key with that hash.
	name        []byte
	standInHash uint64
}

func (s *stored) hash(h *hasher) uint64 {
	if len(s.name) == 0 {
		return s.standInHash
	}
	return hashOf(h, s.name)
}

// maxOverhead bounds what appendRecord and seal add to a name and a body.
const maxOverhead = 1 + 8 + 3 + size48 + 5 + size48 + checksumSize

func appendRecord(b []byte, k Key, r Record, parts partList) []byte {
	b = binary.BigEndian.AppendUint64(append(b, r.Class), uint64(r.Expiry))
	b = append(binary.AppendUvarint(b, uint64(len(k.name))), k.name...)
	if k.name == "" {
		b = append48(b, k.hash)
	}
	b = binary.AppendUvarint(b, uint64(parts.count))
	if parts.count > 0 {
		b = append48(b, parts.id)
	}
	return append(b, r.Body...)
}

// peekExpiry reads a record's expiry without verifying it.
func peekExpiry(sealed []byte) clock.Time {
	if len(sealed) < 9 {
		return 0
	}
	return clock.Time(binary.BigEndian.Uint64(sealed[1:]))
}

// decode verifies and parses an entry of a table of records.
func (s *stored) decode(t table, key, sealed []byte) error {
	if t == youngTable {
		t = logTable // its records move there unchanged
	}
	b, ok := unseal(t, key, sealed)
	if !ok {
		return corrupt("record %x fails its checksum", key[:min(len(key), size48)])
	}
	if len(key) != size48 || !s.parse(b) {
		return corrupt("record %x is malformed", key)
	}
	s.ref, s.class, s.Hot = ref(read48(key)), s.Class, t == hotTable
	return nil
}

func (s *stored) parse(b []byte) bool {
	if len(b) < 9 || b[0] >= Classes {
		return false
	}
	*s = stored{Record: Record{Class: b[0], Expiry: peekExpiry(b)}}
	size, n := binary.Uvarint(b[9:])
	if n <= 0 || size > uint64(len(b)-9-n) {
		return false
	}
	s.name, b = b[9+n:][:size], b[9+n:][size:]
	if size == 0 {
		if len(b) < size48 {
			return false
		}
		s.standInHash, b = read48(b), b[size48:]
	}
	count, n := binary.Uvarint(b)
	if n <= 0 || count > math.MaxUint32 {
		return false
	}
	if b = b[n:]; count > 0 {
		if len(b) < size48 {
			return false
		}
		s.parts, b = partList{read48(b), uint32(count)}, b[size48:]
	}
	s.Body = b
	return true
}

func partKey(b []byte, id uint64, i uint32) []byte {
	return binary.BigEndian.AppendUint32(append48(b, id), i)
}

// item copies s and its parts out of the map.
func (v *view) item(s *stored) (Item, error) { return v.itemWith(s, bytes.Clone) }

func (v *view) itemWith(s *stored, copyPart func([]byte) []byte) (Item, error) {
	it := Item{Record: s.Record, Version: s.Version}
	it.Body = bytes.Clone(s.Body)
	for i := range s.parts.count {
		part, err := v.part(s.parts.id, i)
		if err != nil {
			return Item{}, err
		}
		it.Parts = append(it.Parts, copyPart(part))
	}
	return it, nil
}

func (v *view) part(id uint64, i uint32) ([]byte, error) {
	key := partKey(v.scratch[:0], id, i)
	part, ok := unseal(partsTable, key, v.get(partsTable, key))
	if !ok {
		return nil, corrupt("part %x is missing or fails its checksum", key)
	}
	return part, nil
}
