package layout

import (
	"bytes"
	"encoding/binary"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore/internal/clock"
	"github.com/idemstore/idemstore/internal/storeerr"
)

func TestTheLengthOfAHeaderTellsItsFormat(t *testing.T) {
	assert.NotZero(t, (binary.Size(format1Totals{})-binary.Size(Totals{}))%changeSize)
}

func TestFoldPointWraps(t *testing.T) {
	before, after := FoldPoint(1<<64-10), FoldPoint(5)
	for hash, passed := range map[uint64]bool{Max48 - 10: false, Max48 - 9: true, Max48: true, 0: true, 4: true, 5: false} {
		assert.Equal(t, passed, before.Passes(hash, after), hash)
	}
	assert.Equal(t, []uint16{0, 1<<16 - 1}, []uint16{after.LapOf(4), after.LapOf(5)})
}

var sampleEdits = []Edit{
	{Kind: ReplaceRecord, Change: Change{1, 2, 4}, OldClass: 3, Value: []byte("record")},
	{Kind: AddPart, Part: PartID{5, 6}, Value: []byte("part")},
	{Kind: DropParts, Parts: PartList{7, 8}, Value: []byte{}},
	{Kind: WritePair, Value: EncodePair(Pair{"key", []byte("value")})},
	{Kind: Reschedule, Due: Due{9, 10}, NewDue: clock.Never, Value: []byte{}},
}

func TestACommitKeepsItsDirectoryWhicheverBitFlips(t *testing.T) {
	mark := clock.New(nil).Mark()
	payload := AppendCommit(nil, &mark, sampleEdits)
	for bit := range 8 * len(payload) {
		damaged := bytes.Clone(payload)
		damaged[bit/8] ^= 1 << (bit % 8)
		c, err := ParseCommit(damaged, nil)
		require.NoError(t, err)
		require.Equal(t, mark, c.Mark())
		require.EqualValues(t, len(payload), c.Size())
		for i, e := range c.Edits {
			require.Len(t, e.Value, len(sampleEdits[i].Value))
			c.Edits[i].Value = sampleEdits[i].Value
		}
		require.Equal(t, sampleEdits, c.Edits)
	}
}

// The targets add the checksum themselves, or no mutation would get past it.

func FuzzCommit(f *testing.F) {
	var directory []byte
	for _, e := range sampleEdits {
		directory = e.append(directory)
	}
	f.Add(directory, make([]byte, 64))
	f.Fuzz(func(t *testing.T, edits, values []byte) {
		directory := append(make([]byte, clock.MarkSize), edits...)
		payload := binary.BigEndian.AppendUint32(nil, uint32(len(directory)))
		payload = slices.Concat(payload, AppendChecksum(LogTable, nil, directory), values)
		_, _ = ParseCommit(values, nil)
		c, err := ParseCommit(payload, nil)
		if err != nil {
			require.ErrorIs(t, err, storeerr.ErrCorrupt)
			return
		}
		mark := c.Mark()
		again, err := ParseCommit(AppendCommit(nil, &mark, c.Edits), nil)
		require.NoError(t, err)
		require.Equal(t, c.Edits, again.Edits)
	})
}

func FuzzRecord(f *testing.F) {
	f.Add(AppendRecord(nil, Key{Name: "key"}, Record{Class: 2, Expiry: 9, Body: []byte("body")}, PartList{7, 2}))
	f.Add(AppendRecord(nil, Key{Hash: 5}, Record{Expiry: clock.Never}, PartList{}))
	f.Fuzz(func(t *testing.T, data []byte) {
		key := Ref(4).AppendKey(nil)
		s, err := ParseRecord(RecordTable, key, AppendChecksum(RecordTable, key, bytes.Clone(data)))
		if err != nil {
			require.ErrorIs(t, err, storeerr.ErrCorrupt)
			return
		}
		encoded := AppendRecord(nil, Key{string(s.Name), s.placeholderHash}, s.Record, s.Parts)
		again, err := ParseRecord(RecordTable, key, AppendChecksum(RecordTable, key, encoded))
		require.NoError(t, err)
		require.Equal(t, s, again)
	})
}

func FuzzShard(f *testing.F) {
	_, stored := EncodeShard(0, Max48, 0, []Slot{{1, 2}, {1, 4}, {Max48, 6}})
	f.Add(stored[:len(stored)-ChecksumSize], uint64(1))
	f.Fuzz(func(t *testing.T, data []byte, hash uint64) {
		key, hash := Append48(nil, Max48), hash&Max48
		s, err := ProveShard(key, AppendChecksum(IndexTable, key, bytes.Clone(data)), hash, OneLap)
		if err != nil {
			require.ErrorIs(t, err, storeerr.ErrCorrupt)
			return
		}
		var hashes []uint64
		for i := range s.Len() {
			hashes = append(hashes, s.Slot(i).Hash)
		}
		got := s.Search(hash)
		if want, _ := slices.BinarySearch(hashes, hash); slices.IsSorted(hashes) {
			require.Equal(t, want, got)
		}
	})
}

func FuzzHeaderChunkLinkAndPair(f *testing.F) {
	h := NewHeader(clock.Mark{})
	h.Recent = []Change{{1, 2, 3}}
	f.Add(h.Encode()[:len(h.Encode())-ChecksumSize])
	f.Add(make([]byte, binary.Size(format1Totals{})))
	f.Add(h.Recent[0].append(make([]byte, 8)))
	f.Add([]byte("\x00\x02davalue"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if h, err := ParseHeader(AppendChecksum(MetaTable, []byte(HeaderKey), bytes.Clone(data))); err == nil {
			again, err := ParseHeader(h.Encode())
			require.NoError(t, err)
			h.Format1 = nil
			require.Equal(t, h, again)
		}
		key := []byte("dk")
		stored := AppendChecksum(JournalTable, key, bytes.Clone(data))
		if c, err := ParseChunk(key, stored); err == nil {
			require.Equal(t, stored, EncodeChunk(key, c.At, slices.Collect(c.Changes())))
		}
		stored = AppendChecksum(DataTable, key, bytes.Clone(data))
		if l, err := ParseLink(key, stored); err == nil {
			require.Equal(t, stored, l.Encode())
		}
		if p, ok := ParsePair(AppendChecksum(LogTable, nil, bytes.Clone(data))); ok {
			again, _ := ParsePair(EncodePair(p))
			require.Equal(t, p, again)
		}
	})
}
