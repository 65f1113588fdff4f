package storage

import (
	"bytes"

	"github.com/idemstore/idemstore/internal/layout"
)

// A Version identifies one stored version of a record. The zero Version stands
// for none.
type Version struct {
	ref   layout.Ref
	class uint8
	parts layout.PartList
}

// Number tells v from every other version in the store.
func (v Version) Number() uint64 { return uint64(v.ref) }

func versionOf(s *layout.StoredRecord) Version { return Version{s.Ref, s.Class, s.Parts} }

// An Item is the outcome of a lookup.
type Item struct {
	layout.Record
	Version Version
	Parts   [][]byte
}

// Found reports whether there was a record.
func (it *Item) Found() bool { return it.Version.ref != 0 }

// A PartCopier returns a copy of as much of a part as its caller needs. If it is
// nil, no part is read.
type PartCopier func(part []byte) []byte

// A Validator checks what storage cannot: a record's body and parts.
type Validator func(*Item) error

// item returns a copy of s.
func (v *view) item(s *layout.StoredRecord, copyPart PartCopier) (Item, error) {
	it := Item{Record: s.Record, Version: versionOf(s)}
	it.Body = bytes.Clone(s.Body)
	for i := uint32(0); copyPart != nil && i < s.Parts.Count; i++ {
		part, err := v.part(layout.PartID{List: s.Parts.ID, Position: i})
		if err != nil {
			return Item{}, err
		}
		it.Parts = append(it.Parts, copyPart(part))
	}
	return it, nil
}

// lookUp returns a copy of k's record, expired or not.
func (v *view) lookUp(k layout.Key, copyPart PartCopier) (Item, error) {
	s, err := v.find(k)
	if err != nil || s.Ref == 0 {
		return Item{}, err
	}
	return v.item(&s, copyPart)
}
