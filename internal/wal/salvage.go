package wal

import (
	"bytes"
	"cmp"
	"io"
	"slices"
)

// Locate finds, in a damaged file of the given size, the ring with that salt and
// that many blocks. It reports false if no frame or seal of it is left.
func Locate(file io.ReaderAt, size int64, salt, blocks uint64) (Ring, bool) {
	ring := Ring{Blocks: blocks, Salt: salt}
	block := make([]byte, headerSize)
	for offset := int64(0); offset < size; offset += BlockSize {
		if _, err := file.ReadAt(block, offset); err != nil {
			continue
		}
		if h, ok := ring.parseHeader(block); ok {
			ring.Offset = offset - ring.offsetOf(h.position)
			return ring, true
		}
	}
	return Ring{}, false
}

// A Remnant is what is left of an acknowledged frame.
type Remnant struct {
	// Payload may be damaged. If the frame's header is, it is everything up to the
	// next frame whose header is not.
	Payload []byte
	// Blocks is how many positions the remnant stands for.
	Blocks uint64
}

// Salvage returns what is left of the frames from start on, in order. It leaves
// out a torn last frame, as [Read] does. What cannot be read counts as zeros.
func Salvage(file io.ReaderAt, ring Ring, start uint64) []Remnant {
	w := &window{file: forgivingReader{file}, ring: ring}
	headers, _ := w.headers()
	slices.SortFunc(headers, func(a, b header) int { return cmp.Compare(a.position, b.position) })
	var remnants []Remnant
	next := start
	for i, h := range headers {
		if h.position < next {
			continue
		}
		if gap := h.position - next; gap >= ring.Blocks {
			remnants = append(remnants, Remnant{Blocks: gap})
		} else if gap > 0 {
			blocks, _ := w.read(next, gap)
			remnants = append(remnants, Remnant{bytes.Clone(blocks[headerSize:]), gap})
		}
		next = h.position
		payload, _ := w.payload(h)
		torn := i == len(headers)-1 && checksum(payload) != h.checksum
		if !h.isSeal() && !torn {
			remnants = append(remnants, Remnant{bytes.Clone(payload), h.next() - h.position})
			next = h.next()
		}
	}
	return remnants
}

type forgivingReader struct{ io.ReaderAt }

func (r forgivingReader) ReadAt(p []byte, offset int64) (int, error) {
	n, _ := r.ReaderAt.ReadAt(p, offset)
	clear(p[n:])
	return len(p), nil
}
