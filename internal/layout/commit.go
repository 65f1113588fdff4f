package layout

import (
	"encoding/binary"

	"github.com/idemstore/idemstore/internal/clock"
	"github.com/idemstore/idemstore/internal/storeerr"
)

// An EditKind says what an [Edit] does, and which of its fields count.
type EditKind uint8

// The kinds of edit, each with its fields as a directory stores them after the
// u8 kind. A size is the uvarint length of the edit's value.
const (
	ReplaceRecord EditKind = iota + 1 // Change, u8 OldClass, size
	AddPart                           // u48 and u32 of Part, size
	DropParts                         // u48 and u32 of Parts
	WritePair                         // size
	Reschedule                        // u48 and i64 of Due, i64 NewDue
)

// An Edit is one thing that a commit does to the tables.
type Edit struct {
	Kind     EditKind
	OldClass uint8
	Change   Change
	Part     PartID
	Parts    PartList
	Due      Due
	NewDue   clock.Time
	// Value is the new record or part as its table will hold it, or an encoded pair.
	Value []byte
}

// A Commit is the payload of one frame of the log.
//
//	u32  n
//	     directory, of n bytes: the clock's mark, then the edits
//	u32  checksum of the directory
//	     the edits' values, in order
//	     the directory and its checksum again
//	u32  n
//
// Each value has a checksum of its own, and the directory is there twice. So
// whichever byte is damaged, repair can tell which keys the commit wrote.
type Commit struct {
	mark  *[clock.MarkSize]byte
	size  int64
	Edits []Edit
}

// Size returns the length of the commit's payload.
func (c *Commit) Size() int64 { return c.size }

// Mark returns the state of the clock when the commit was made.
func (c *Commit) Mark() clock.Mark { return clock.ParseMark(c.mark) }

// maxEditSize bounds what an edit takes in a directory.
const maxEditSize = 1 + changeSize + 1 + 5

// MaxCommitSize bounds the length of a commit whose values have valueBytes in all.
func MaxCommitSize(edits int, valueBytes int64) int64 {
	return 2*(4+clock.MarkSize+int64(edits)*maxEditSize+ChecksumSize) + valueBytes
}

// AppendCommit adds a commit to b.
func AppendCommit(b []byte, mark *clock.Mark, edits []Edit) []byte {
	start := len(b) + 4
	b = mark.Append(append(b, 0, 0, 0, 0))
	for i := range edits {
		b = edits[i].append(b)
	}
	size := uint32(len(b) - start)
	binary.BigEndian.PutUint32(b[start-4:], size)
	b = binary.BigEndian.AppendUint32(b, checksum(LogTable, nil, b[start:]))
	directory := b[start:]
	for i := range edits {
		b = append(b, edits[i].Value...)
	}
	return binary.BigEndian.AppendUint32(append(b, directory...), size)
}

func (e *Edit) append(b []byte) []byte {
	b = append(b, byte(e.Kind))
	switch e.Kind {
	case ReplaceRecord:
		b = append(e.Change.append(b), e.OldClass)
	case AddPart:
		b = e.Part.AppendKey(b)
	case DropParts:
		return binary.BigEndian.AppendUint32(Append48(b, e.Parts.ID), e.Parts.Count)
	case Reschedule:
		b = binary.BigEndian.AppendUint64(Append48(b, e.Due.Stretch), uint64(e.Due.Time))
		return binary.BigEndian.AppendUint64(b, uint64(e.NewDue))
	}
	return binary.AppendUvarint(b, uint64(len(e.Value)))
}

// ParseCommit reads a commit by whichever of its directories is sound. It does not
// verify the values, which point into payload. It reuses the memory of edits.
func ParseCommit(payload []byte, edits []Edit) (Commit, error) {
	directory, ok := soundDirectory(payload)
	if !ok {
		return Commit{}, storeerr.Corruptf("a frame of the log has no sound directory")
	}
	p := parser{rest: directory[clock.MarkSize:]}
	values := parser{rest: payload[4+len(directory)+ChecksumSize:]}
	c := Commit{mark: (*[clock.MarkSize]byte)(directory), Edits: edits[:0]}
	for len(p.rest) > 0 {
		e, size := p.edit()
		e.Value = values.bytes(size)
		c.Edits = append(c.Edits, e)
	}
	if p.failed || values.failed {
		return Commit{}, storeerr.Corruptf("a frame of the log is malformed")
	}
	c.size = int64(len(payload) - len(values.rest) + len(directory) + ChecksumSize + 4)
	return c, nil
}

func soundDirectory(payload []byte) ([]byte, bool) {
	if len(payload) < 4 {
		return nil, false
	}
	room := uint64(len(payload) - 4)
	var directory []byte
	if n := uint64(binary.BigEndian.Uint32(payload)) + ChecksumSize; n <= room {
		directory, _ = Verify(LogTable, nil, payload[4:4+n])
	}
	if n := uint64(binary.BigEndian.Uint32(payload[room:])) + ChecksumSize; n <= room && directory == nil {
		directory, _ = Verify(LogTable, nil, payload[room-n:room])
	}
	return directory, len(directory) >= clock.MarkSize
}

// edit reads an edit from a directory, and returns the size of its value.
func (p *parser) edit() (Edit, uint64) {
	e := Edit{Kind: EditKind(p.number(1))}
	switch e.Kind {
	case ReplaceRecord:
		e.Change = Change{p.number(Size48), Ref(p.number(Size48)), Ref(p.number(Size48))}
		e.OldClass = uint8(p.number(1))
		p.failed = p.failed || e.OldClass >= Classes
	case AddPart:
		e.Part = PartID{p.number(Size48), uint32(p.number(4))}
	case DropParts:
		e.Parts = PartList{p.number(Size48), uint32(p.number(4))}
		return e, 0
	case WritePair:
	case Reschedule:
		e.Due.Stretch = p.number(Size48)
		e.Due.Time = clock.Time(p.number(8))
		e.NewDue = clock.Time(p.number(8))
		return e, 0
	default:
		p.failed = true
	}
	return e, p.uvarint()
}
