package layout

import (
	"encoding/binary"

	"github.com/idemstore/idemstore/internal/clock"
)

// Format1 is what only a header of format 1 says.
type Format1 struct {
	// OpenDue is the earliest expiry in the stretch of NextSeq, which is unfinished
	// and has no entry in the due table.
	OpenDue clock.Time
}

// Format1Padding lists the keys of the two empty entries that end the record
// table of format 1.
var Format1Padding = [2]string{"\xff\xff\xff\xff\xff\xff\x00", "\xff\xff\xff\xff\xff\xff\x01"}

// FormatEntries returns the format's key and value as a page holds them, in format 1 and now.
func FormatEntries() (old, current []byte) {
	one := AppendChecksum(MetaTable, []byte(FormatKey), binary.BigEndian.AppendUint32(nil, 1))
	return append([]byte(FormatKey), one...), append([]byte(FormatKey), EncodeFormat()...)
}

type format1Totals struct {
	Seed        [16]byte
	Commits     uint64
	Compactions uint64
	NextSeq     uint64
	_           [12]byte // about the young table
	Counts      [Classes]int64
	Entries     int64
	Fold        FoldPoint
	Unfolded    uint32
	FirstChunk  uint64
	NextChunk   uint64
	Trace       uint64
	_           [32]byte // about the spare table
	OpenDue     clock.Time
	Horizon     clock.Time
	Clock       clock.Mark
}

// parseFormat1Header reads the fixed part of a header, and returns its size.
func parseFormat1Header(b []byte) (Header, int, error) {
	var old format1Totals
	n, err := binary.Decode(b, binary.BigEndian, &old)
	totals := Totals{
		Seed:        old.Seed,
		Checkpoints: old.Commits,
		Compactions: old.Compactions,
		NextSeq:     old.NextSeq,
		Counts:      old.Counts,
		Entries:     old.Entries,
		Fold:        old.Fold,
		Unfolded:    uint64(old.Unfolded),
		FirstChunk:  old.FirstChunk,
		NextChunk:   old.NextChunk,
		Trace:       old.Trace,
		Horizon:     old.Horizon,
		Clock:       old.Clock,
	}
	return Header{Totals: totals, Format1: &Format1{OpenDue: old.OpenDue}}, n, err
}
