// Package layout encodes and parses everything that a store's file holds.
// docs/format.md gives the reasons. Integers are big-endian, u48 is six bytes,
// and uvarint is Go's.
//
// The package does no I/O, and no input makes it panic.
package layout

import (
	"encoding/binary"
	"hash/crc32"
)

// A Table is one of the file's buckets. Its number goes into its checksums.
type Table uint8

// The tables.
const (
	MetaTable    Table = iota // the format's version and the header
	RecordTable               // records, by ref
	HotTable                  // records that will soon be replaced, by ref
	PartTable                 // the parts of records
	IndexTable                // shards, by the last hash they cover
	JournalTable              // changes to the index that are not folded yet
	DueTable                  // stretches of records, by their earliest expiry
	DataTable                 // the caller's data
	SpareTable                // format 1 only: free pages, parked
	YoungTable                // format 1 only: the newest records
	RareTable                 // the refs of the record table that are not of BulkClass
	BlobTable                 // large values of the caller's data
	LogTable                  // the pages of the write-ahead log
	Tables
)

// TreeTables are the tables of the current format that are filled by checkpoints.
var TreeTables = []Table{RecordTable, HotTable, PartTable, IndexTable, JournalTable, DueTable, DataTable, RareTable, BlobTable}

var tableNames = [Tables]string{
	"idemstore", "log", "hot", "parts", "index", "journal", "due", "data", "spare", "young", "rare", "blobs", "wal",
}

func (t Table) String() string { return tableNames[t] }

// Name returns the name of the table's bucket.
func (t Table) Name() []byte { return []byte(tableNames[t]) }

// LargeValue is the size over which a value lies alone in a nested bucket, under
// its own key again. bbolt rewrites a leaf whole, so the value would otherwise be
// copied whenever a neighbour changed.
const LargeValue = 8 << 10

// ChecksumSize is what [AppendChecksum] adds to a value.
const ChecksumSize = 4

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checksum covers a value, its key and its table, so a value that turns up in
// the wrong place fails too.
func checksum(t Table, key, value []byte) uint32 {
	return crc32.Update(crc32.Update(uint32(t), castagnoli, key), castagnoli, value)
}

// AppendChecksum returns value as it is stored under key in t.
func AppendChecksum(t Table, key, value []byte) []byte {
	return binary.BigEndian.AppendUint32(value, checksum(t, key, value))
}

// Verify returns a stored value without its checksum, if that is right.
func Verify(t Table, key, stored []byte) ([]byte, bool) {
	n := len(stored) - ChecksumSize
	if n < 0 || checksum(t, key, stored[:n]) != binary.BigEndian.Uint32(stored[n:]) {
		return nil, false
	}
	return stored[:n:n], true
}

// ChecksumOf returns the checksum that a stored value carries, right or not.
func ChecksumOf(stored []byte) uint32 {
	if len(stored) < ChecksumSize {
		return 0
	}
	return binary.BigEndian.Uint32(stored[len(stored)-ChecksumSize:])
}

// Hashes, refs and chunk numbers take six bytes.
const (
	Size48 = 6
	Max48  = 1<<48 - 1
)

// Append48 adds the low six bytes of n to b.
func Append48(b []byte, n uint64) []byte {
	return append(b, byte(n>>40), byte(n>>32), byte(n>>24), byte(n>>16), byte(n>>8), byte(n))
}

// Read48 reads what [Append48] wrote.
func Read48(b []byte) uint64 {
	return uint64(binary.BigEndian.Uint16(b))<<32 | uint64(binary.BigEndian.Uint32(b[2:]))
}

// A parser takes fields off the front of some bytes. Once one is missing it
// gives zeros, and has failed.
type parser struct {
	rest   []byte
	failed bool
}

func (p *parser) bytes(n uint64) []byte {
	if n > uint64(len(p.rest)) {
		p.rest, p.failed = nil, true
		return nil
	}
	field := p.rest[:n:n]
	p.rest = p.rest[n:]
	return field
}

// number reads an integer of size bytes.
func (p *parser) number(size uint64) (n uint64) {
	for _, b := range p.bytes(size) {
		n = n<<8 | uint64(b)
	}
	return n
}

func (p *parser) uvarint() uint64 {
	n, size := binary.Uvarint(p.rest)
	if size <= 0 {
		p.rest, p.failed = nil, true
		return 0
	}
	p.rest = p.rest[size:]
	return n
}
