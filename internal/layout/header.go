package layout

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/idemstore/idemstore/internal/clock"
	"github.com/idemstore/idemstore/internal/storeerr"
)

// Format is the version of the layout that this code writes.
const Format = 2

// The keys of the meta table, and the one key of the log table.
const (
	FormatKey = "format"
	HeaderKey = "header"
	LogKey    = "ring"
)

// The Header describes the tables as the last checkpoint left them. It is stored
// as the fields of Totals in order, the recent changes and a checksum.
type Header struct {
	Totals
	Recent []Change // the end of the journal, too short yet to be a chunk

	// Format1 is set if the file has that format, and so no log.
	Format1 *Format1
}

// Totals is the part of the header that has a fixed size.
type Totals struct {
	Seed        [16]byte // keys the hash, and identifies the store
	Lineage     uint64   // differs in a backup or a repaired copy
	Checkpoints uint64
	Compactions uint64
	NextSeq     uint64         // the start of a stretch
	Counts      [Classes]int64 // records by class
	Entries     int64          // entries of the caller's data
	Fold        FoldPoint
	Unfolded    uint64 // changes since the last fold
	FirstChunk  uint64
	NextChunk   uint64
	Trace       uint64     // sums every change ever made, and so tells histories apart
	Horizon     clock.Time // the latest expiry ever written, Never aside
	Clock       clock.Mark
	Log         Log
	// LogIsNew says that the checkpoint before this one had another log, or none.
	LogIsNew bool
	// Upgraded says that large values may lie in the data table, as in format 1.
	Upgraded bool
}

// Log describes the write-ahead log.
type Log struct {
	Salt   uint64
	Blocks uint64
	Start  uint64 // the position of the first frame that the tables do not show
}

// LogLabelSize is the length of what [Log.Label] returns.
const LogLabelSize = 3*8 + ChecksumSize

// Label returns the start of the value that holds the log's blocks: the fields
// of l as they were when the log was made, and a checksum.
func (l Log) Label() []byte {
	b, _ := binary.Append(nil, binary.BigEndian, l) // every field has a fixed size
	return AppendChecksum(LogTable, []byte(LogKey), b)
}

// ParseLogLabel reads the label at the start of value.
func ParseLogLabel(value []byte) (Log, bool) {
	b, _ := Verify(LogTable, []byte(LogKey), value[:min(len(value), LogLabelSize)])
	var l Log
	_, err := binary.Decode(b, binary.BigEndian, &l)
	return l, err == nil
}

// NewHeader returns the header of an empty store that has no log yet.
func NewHeader(mark clock.Mark) Header {
	h := Header{Totals: Totals{NextSeq: StretchLength, Fold: OneLap, Clock: mark}}
	_, _ = rand.Read(h.Seed[:]) // never fails
	return h
}

// Random returns a number that nobody can guess, for a salt or a lineage.
func Random() uint64 {
	var b [8]byte
	_, _ = rand.Read(b[:]) // never fails
	return binary.BigEndian.Uint64(b[:])
}

// Records returns the number of records in the tables.
func (t *Totals) Records() (n int64) {
	for _, count := range t.Counts {
		n += count
	}
	return n
}

// Encode returns the header as it is stored in the current format.
func (h *Header) Encode() []byte {
	b, _ := binary.Append(nil, binary.BigEndian, &h.Totals) // every field has a fixed size
	for _, c := range h.Recent {
		b = c.append(b)
	}
	return AppendChecksum(MetaTable, []byte(HeaderKey), b)
}

// ParseHeader reads a header of either format. Their fixed parts differ in size
// by other than a whole number of changes, so the length tells which it is.
func ParseHeader(stored []byte) (Header, error) {
	b, ok := Verify(MetaTable, []byte(HeaderKey), stored)
	if !ok {
		return Header{}, storeerr.Corruptf("the header fails its checksum")
	}
	var h Header
	n, err := binary.Decode(b, binary.BigEndian, &h.Totals)
	if err != nil || (len(b)-n)%changeSize != 0 {
		h, n, err = parseFormat1Header(b)
	}
	if err != nil || (len(b)-n)%changeSize != 0 {
		return Header{}, storeerr.Corruptf("the header is malformed")
	}
	h.Recent = slices.Collect(changesIn(b[n:]))
	return h, nil
}

// EncodeFormat returns the value that says which format a file has: a u32 and a
// checksum.
func EncodeFormat() []byte {
	return AppendChecksum(MetaTable, []byte(FormatKey), binary.BigEndian.AppendUint32(nil, Format))
}

// CheckFormat fails unless the value names a format that this code reads.
func CheckFormat(stored []byte) error {
	b, ok := Verify(MetaTable, []byte(FormatKey), stored)
	if !ok || len(b) != 4 {
		return storeerr.Corruptf("the format version fails its checksum")
	}
	if version := binary.BigEndian.Uint32(b); version > Format {
		return fmt.Errorf("the file has format %d, newer than the format %d that this version of idemstore reads", version, Format)
	}
	return nil
}
