package rows

import (
	"crypto/sha256"
	"encoding/binary"
	"hash/maphash"
)

const entriesPerBlock = 1024

var digestSeed = maphash.MakeSeed()

// An Index remembers the ids of a list in about 40 bytes each, however long they are. The zero
// value is empty. Once filled, it may be read from several goroutines.
//
// A Go map of the same entries takes up to twice the memory, because its spare slots are as large
// as its entries. Here a spare slot is four bytes, and growth never copies an entry.
type Index struct {
	blocks [][]indexEntry // the entries, in the order they came
	size   int

	// slots is a hash table with linear probing. A slot holds 1 + an entry's number, or 0 if it is
	// free. Its length is a power of two, and at least half of it is free.
	slots []uint32

	// punctuated says of each id field whether some row has a point or a slash in it. Where none has,
	// most of what a spreadsheet could have made of an id need not be looked for.
	punctuated [MaxIDFields]bool
}

type idHash [16]byte

type indexEntry struct {
	id      idHash
	command uint64
	line    int
}

func hashID(spelling string) idHash {
	sum := sha256.Sum256([]byte(spelling))
	return idHash(sum[:])
}

// Add records a row with a digest of its command, and reports whether it is the first with its id.
// A later row with the same command counts once; one with another command is an [*Error].
func (x *Index) Add(row Row, digest []byte) (first bool, err error) {
	if 2*x.size >= len(x.slots) {
		x.grow()
	}
	added := indexEntry{hashID(row.ID.String()), maphash.Bytes(digestSeed, digest), row.Line}
	slot := x.findSlot(added.id)
	if x.slots[slot] != 0 {
		earlier := x.entry(x.slots[slot])
		if earlier.command != added.command {
			return false, errorAt(row.Line, "the id %s is on line %d too, with a different command; remove one of the rows, or add an id field that tells them apart",
				quote(row.ID.String()), earlier.line)
		}
		return false, nil
	}

	if x.size%entriesPerBlock == 0 {
		x.blocks = append(x.blocks, make([]indexEntry, entriesPerBlock))
	}
	x.blocks[x.size/entriesPerBlock][x.size%entriesPerBlock] = added
	x.size++
	x.slots[slot] = uint32(x.size)
	for i, part := range row.ID {
		x.punctuated[i] = x.punctuated[i] || isPunctuated(part)
	}
	return true, nil
}

// Line returns the line of the first row with the given id, if the list has one.
func (x *Index) Line(id ID) (line int, ok bool) {
	line, _, ok = x.Find(id.String(), nil)
	return line, ok
}

// Find is Line for an id as [ID.String] spells it. It also reports whether the row's command has
// the given digest.
func (x *Index) Find(spelling string, digest []byte) (line int, sameCommand, ok bool) {
	if x.size == 0 {
		return 0, false, false
	}
	reference := x.slots[x.findSlot(hashID(spelling))]
	if reference == 0 {
		return 0, false, false
	}
	entry := x.entry(reference)
	return entry.line, entry.command == maphash.Bytes(digestSeed, digest), true
}

// entry returns the entry that a used slot refers to.
func (x *Index) entry(reference uint32) indexEntry {
	number := reference - 1
	return x.blocks[number/entriesPerBlock][number%entriesPerBlock]
}

// findSlot returns the slot that has the id, or else the free one where it belongs.
func (x *Index) findSlot(id idHash) int {
	mask := len(x.slots) - 1
	slot := int(binary.LittleEndian.Uint32(id[:])) & mask
	for x.slots[slot] != 0 && x.entry(x.slots[slot]).id != id {
		slot = (slot + 1) & mask
	}
	return slot
}

func (x *Index) grow() {
	x.slots = make([]uint32, max(64, 2*len(x.slots)))
	for number := range uint32(x.size) {
		reference := number + 1
		x.slots[x.findSlot(x.entry(reference).id)] = reference
	}
}
