package layout

import (
	"encoding/binary"

	"github.com/idemstore/idemstore/internal/storeerr"
)

// The keys of the data table are DataPrefix and the caller's key, and then DataEnd.
const (
	DataPrefix = "d"
	DataEnd    = "e"
)

// A Pair is an entry of the caller's data. In a write, a nil Value deletes.
type Pair struct {
	Key   string
	Value []byte
}

// A Link is an entry of the data table. Each names the key before it, and so
// proves that nothing lies between the two: damage cannot pass for a missing key.
//
//	u16  length of the previous key; the top bit is set if the value is a blob
//	     the previous key
//	     the value, or the u32 checksum that it has in the blob table
//	u32  checksum
type Link struct {
	Key, Prev, Value []byte
	// IsBlob says that the value lies in the blob table, under Key.
	IsBlob bool
}

const blobBit = 1 << 15

// Encode returns the link as it is stored.
func (l Link) Encode() []byte {
	length := uint16(len(l.Prev))
	if l.IsBlob {
		length |= blobBit
	}
	b := make([]byte, 0, 2+len(l.Prev)+len(l.Value)+ChecksumSize)
	b = binary.BigEndian.AppendUint16(b, length)
	b = append(append(b, l.Prev...), l.Value...)
	return AppendChecksum(DataTable, l.Key, b)
}

// ParseLink verifies and parses an entry of the data table.
func ParseLink(key, stored []byte) (Link, error) {
	b, _ := Verify(DataTable, key, stored)
	p := parser{rest: b}
	length := p.number(2)
	prev := p.bytes(length &^ blobBit)
	if p.failed || len(key) == 0 {
		return Link{}, storeerr.Corruptf("an entry of the caller's data is missing or fails its checksum")
	}
	return Link{Key: key, Prev: prev, Value: p.rest, IsBlob: length&blobBit != 0}, nil
}

// WithBlob returns l with its value moved out, and the entry for the blob table.
func (l Link) WithBlob() (Link, []byte) {
	blob := append(make([]byte, 0, len(l.Value)+ChecksumSize), l.Value...)
	blob = AppendChecksum(BlobTable, l.Key, blob)
	l.Value, l.IsBlob = blob[len(l.Value):], true
	return l, blob
}

// BlobValue returns l's value, given what the blob table has under its key.
func (l Link) BlobValue(stored []byte) ([]byte, error) {
	value, ok := Verify(BlobTable, l.Key, stored)
	if !ok || string(stored[len(value):]) != string(l.Value) {
		return nil, storeerr.Corruptf("a large value of the caller's data is missing or fails its checksum")
	}
	return value, nil
}

// EncodePair returns a write to the caller's data as a frame holds it.
//
//	u8       1 to set, 0 to delete
//	uvarint  length of the key, then the key
//	         the value
//	u32      checksum, as in the log table under an empty key
func EncodePair(p Pair) []byte {
	b := make([]byte, 1, 4+len(p.Key)+len(p.Value)+ChecksumSize)
	if p.Value != nil {
		b[0] = 1
	}
	b = binary.AppendUvarint(b, uint64(len(p.Key)))
	b = append(append(b, p.Key...), p.Value...)
	return AppendChecksum(LogTable, nil, b)
}

// ParsePair verifies and parses what [EncodePair] returned.
func ParsePair(stored []byte) (Pair, bool) {
	b, _ := Verify(LogTable, nil, stored)
	p := parser{rest: b}
	sets := p.number(1) == 1
	pair := Pair{Key: string(p.bytes(p.uvarint()))}
	if sets {
		pair.Value = p.rest
	}
	return pair, !p.failed
}
