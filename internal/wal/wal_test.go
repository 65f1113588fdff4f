package wal

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore/internal/storeerr"
)

// A memoryFile holds a ring after one block of something else.
type memoryFile struct {
	bytes             []byte
	writeErr, syncErr error
}

func (f *memoryFile) ReadAt(p []byte, offset int64) (int, error) {
	return bytes.NewReader(f.bytes).ReadAt(p, offset)
}

func (f *memoryFile) WriteAt(p []byte, offset int64) (int, error) {
	if f.writeErr != nil {
		return 0, f.writeErr
	}
	return copy(f.bytes[offset:], p), nil
}

func (f *memoryFile) SyncData() error { return f.syncErr }

var testRing = Ring{Offset: BlockSize, Blocks: 8, Salt: 77}

func newLog(start uint64) (*memoryFile, *Writer) {
	f := &memoryFile{bytes: make([]byte, (1+testRing.Blocks)*BlockSize)}
	Format(f.bytes[BlockSize:], testRing.Salt, start)
	return f, &Writer{File: f, Ring: testRing, End: Cursor{Position: start, Sealed: true}}
}

func appendFrame(w *Writer, payload []byte) error {
	return w.Append(func(b []byte) []byte { return append(b, payload...) })
}

func TestFramesComeBackLapAfterLap(t *testing.T) {
	f, w := newLog(0)
	rng := rand.New(rand.NewPCG(1, 0))
	var start uint64
	var want [][]byte
	for i := range 200 {
		payload := bytes.Repeat([]byte{byte(i)}, 1+rng.IntN(3*BlockSize))
		if !w.HasRoom(start, int64(len(payload))) {
			start, want = w.End.Position, nil
		}
		require.NoError(t, appendFrame(w, payload))
		want = append(want, payload)

		got, end, err := Read(f, testRing, Cursor{Position: start})
		require.NoError(t, err)
		require.Equal(t, want, got)
		require.Equal(t, w.End, end)
	}
	assert.Equal(t, make([]byte, BlockSize), f.bytes[:BlockSize])
}

func TestOnlyALastFrameWithoutItsSealCountsAsTorn(t *testing.T) {
	f, w := newLog(6)
	for _, payload := range []string{"first", "second", "third"} {
		require.NoError(t, appendFrame(w, []byte(payload)))
	}
	for position := uint64(6); position < 9; position++ {
		for bit := range 8 * (headerSize + len("first")) {
			damaged := &memoryFile{bytes: bytes.Clone(f.bytes)}
			damaged.bytes[testRing.offsetOf(position)+int64(bit/8)] ^= 1 << (bit % 8)
			_, _, err := Read(damaged, testRing, Cursor{Position: 6})
			require.ErrorIs(t, err, storeerr.ErrCorrupt)
			require.Len(t, Salvage(damaged, testRing, 6), 3)
			if position < 8 {
				continue
			}
			clear(damaged.bytes[testRing.offsetOf(9):][:BlockSize])
			got, end, err := Read(damaged, testRing, Cursor{Position: 6})
			require.NoError(t, err)
			require.Len(t, got, 2)
			require.False(t, end.Sealed)
			require.Len(t, Salvage(damaged, testRing, 6), 2)
		}
	}
}

func TestAReaderThatMissedASkipFindsDamage(t *testing.T) {
	f, w := newLog(0)
	require.NoError(t, appendFrame(w, []byte("frame")))
	w.Skip()
	_, _, err := Read(f, testRing, Cursor{})
	require.ErrorIs(t, err, storeerr.ErrCorrupt)
	_, end, err := Read(f, testRing, Cursor{Position: 2})
	require.NoError(t, err)
	assert.Equal(t, w.End, end)
}

func TestOnlyAFailedSyncIsUncertain(t *testing.T) {
	f, w := newLog(0)
	failure := errors.New("failure")
	f.writeErr = failure
	err := appendFrame(w, []byte("lost"))
	require.ErrorIs(t, err, failure)
	assert.False(t, IsUncertain(err))

	f.writeErr, f.syncErr = nil, failure
	err = appendFrame(w, []byte("unsure"))
	require.ErrorIs(t, err, failure)
	assert.True(t, IsUncertain(err))
	_, end, err := Read(f, testRing, Cursor{})
	require.NoError(t, err)
	assert.False(t, end.Sealed, "nothing vouches for the frame")
}

// FuzzRing reads a ring whose first headers have right checksums, or no mutation
// would get past them.
func FuzzRing(f *testing.F) {
	f.Add([]byte("payload"), uint64(0), uint32(7), uint64(1), uint32(0))
	f.Add([]byte{}, uint64(8), uint32(5000), uint64(1<<63), uint32(1<<31))
	f.Fuzz(func(t *testing.T, content []byte, firstAt uint64, firstLength uint32, secondAt uint64, secondLength uint32) {
		file, _ := newLog(0)
		copy(file.bytes[BlockSize+headerSize:], content)
		for _, h := range []header{{position: firstAt, length: firstLength}, {position: secondAt, length: secondLength}} {
			block := file.bytes[testRing.offsetOf(h.position):]
			h.checksum = checksum(block[headerSize:][:min(uint64(h.length), uint64(len(block)-headerSize))])
			h.put(block, testRing.Salt)
		}
		payloads, _, err := Read(file, testRing, Cursor{})
		remnants := Salvage(file, testRing, 0)
		if err != nil {
			require.ErrorIs(t, err, storeerr.ErrCorrupt)
			return
		}
		for i, payload := range payloads {
			require.Equal(t, payload, remnants[i].Payload)
		}
	})
}
