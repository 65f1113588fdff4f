package wal

import (
	"bytes"
	"io"
	"slices"

	"github.com/idemstore/idemstore/internal/storeerr"
)

// A window reads a ring ahead of its user. It starts small, because a sharer
// often finds nothing new.
type window struct {
	file   io.ReaderAt
	ring   Ring
	start  uint64 // the position of blocks
	blocks []byte
}

const maxWindow = 64 // blocks

// read returns n blocks, which are valid until the next call.
func (w *window) read(position, n uint64) ([]byte, error) {
	held := uint64(len(w.blocks)) / BlockSize
	if position < w.start || position+n > w.start+held {
		size := int(max(n, 2, min(4*held, maxWindow, w.ring.Blocks))) * BlockSize
		w.start = position
		w.blocks = slices.Grow(w.blocks[:0], size)[:size]
		if err := w.ring.transfer(w.file.ReadAt, w.blocks, position); err != nil {
			return nil, err
		}
	}
	return w.blocks[(position-w.start)*BlockSize:][:n*BlockSize], nil
}

// header returns the header in position's block, whichever lap it is from.
func (w *window) header(position uint64) (h header, ok bool, err error) {
	block, err := w.read(position, 1)
	if err != nil {
		return header{}, false, err
	}
	h, ok = w.ring.parseHeader(block)
	return h, ok, nil
}

// payload returns the bytes after h, right or not.
func (w *window) payload(h header) ([]byte, error) {
	blocks, err := w.read(h.position, h.next()-h.position)
	if err != nil {
		return nil, err
	}
	return blocks[headerSize:][:h.length], nil
}

// frame returns the frame or seal at position, if it is sound.
func (w *window) frame(position uint64) (h header, payload []byte, ok bool, err error) {
	h, ok, err = w.header(position)
	if !ok || h.position != position {
		return header{}, nil, false, err
	}
	payload, err = w.payload(h)
	return h, payload, err == nil && checksum(payload) == h.checksum, err
}

// headers returns every header in the ring, in no order.
func (w *window) headers() ([]header, error) {
	var found []header
	for block := range w.ring.Blocks {
		h, ok, err := w.header(block)
		if err != nil {
			return nil, err
		}
		if ok && h.position%w.ring.Blocks == block {
			found = append(found, h)
		}
	}
	return found, nil
}

// A Cursor stands at the end of the frames that have been read or written.
type Cursor struct {
	Position uint64
	// Sealed says that a seal is there, so that those frames are durable.
	Sealed bool

	last header // of the frame before, if it is known
}

// Read returns the payloads of the frames from a cursor on, and where they end.
// It fails with storeerr.ErrCorrupt if one that was acknowledged is unreadable.
// Nobody may be writing the ring.
func Read(file io.ReaderAt, ring Ring, from Cursor) ([][]byte, Cursor, error) {
	w := &window{file: file, ring: ring}
	var payloads [][]byte
	end := Cursor{Position: from.Position, last: from.last}
	for {
		h, payload, ok, err := w.frame(end.Position)
		switch {
		case err != nil:
			return nil, from, err
		case !ok:
			return payloads, end, w.requireNoneAfter(end.Position)
		case h.isSeal():
			end.Sealed = true
			return payloads, end, w.requireFinalSeal(end.Position)
		}
		payloads = append(payloads, bytes.Clone(payload))
		end = Cursor{Position: h.next(), last: h}
	}
}

// requireFinalSeal fails if the log goes on after a seal. So it does when a skip
// has not reached the disk, and the reader has missed the commit behind that skip.
func (w *window) requireFinalSeal(position uint64) error {
	h, ok, err := w.header(position + 1)
	if ok && h.position > position {
		return storeerr.Corruptf("the commit at block %d of the log is missing, though it was acknowledged", position)
	}
	return err
}

func (w *window) requireNoneAfter(position uint64) error {
	headers, err := w.headers()
	for _, h := range headers {
		if h.position > position {
			return storeerr.Corruptf("the frame at block %d of the log is unreadable, though it was acknowledged", position)
		}
	}
	return err
}

// Follows reports whether the frame before c is still the one that c has passed.
// It is not in an older copy of the file, even if that has been written since.
// Frames before start are spent, and may have been overwritten.
func (c Cursor) Follows(file io.ReaderAt, ring Ring, start uint64) (bool, error) {
	if c.last.isSeal() || c.last.position < start {
		return true, nil
	}
	w := &window{file: file, ring: ring}
	h, ok, err := w.header(c.last.position)
	return ok && h == c.last, err
}
