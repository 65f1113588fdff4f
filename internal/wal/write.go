package wal

import (
	"errors"
	"io"
	"slices"
)

// A File holds a ring.
type File interface {
	io.ReaderAt
	io.WriterAt
	// SyncData makes what has been written durable.
	SyncData() error
}

// A Writer appends frames. It is not safe for concurrent use.
type Writer struct {
	File File
	Ring Ring
	End  Cursor

	buffer []byte
}

// An UncertainError is a failure after which the frame may or may not be on disk.
// Nothing more may be appended: it would vouch for that frame.
type UncertainError struct{ Err error }

func (e UncertainError) Error() string { return e.Err.Error() }
func (e UncertainError) Unwrap() error { return e.Err }

// HasRoom reports whether a payload of that size and its seal would leave the
// frames from start on alone.
func (w *Writer) HasRoom(start uint64, size int64) bool {
	return w.End.Position+BlocksFor(size)+1 <= start+w.Ring.Blocks
}

// maxKeptBuffer keeps one large frame from costing memory for ever.
const maxKeptBuffer = 1 << 20

// Append writes a frame and returns once it is durable. encode adds the payload,
// which must not be empty, to the bytes it is given. The caller has asked HasRoom.
func (w *Writer) Append(encode func([]byte) []byte) error {
	frame := encode(slices.Grow(w.buffer[:0], BlockSize)[:headerSize])
	payload := frame[headerSize:]
	h := header{w.End.Position, uint32(len(payload)), checksum(payload)}
	h.put(frame, w.Ring.Salt)
	frame = append(frame, make([]byte, -len(frame)&(BlockSize-1))...)
	if cap(frame) <= maxKeptBuffer {
		w.buffer = frame
	}

	w.End.Sealed = false
	if err := w.write(frame, h.position); err != nil {
		w.Seal() // over whatever part of the frame was written
		if w.mayShow(h) {
			return UncertainError{err}
		}
		return err
	}
	if err := w.File.SyncData(); err != nil {
		_ = w.write(frame, h.position) // see Redirty
		return UncertainError{err}
	}
	w.End = Cursor{Position: h.next(), last: h}
	w.Seal()
	return nil
}

func (w *Writer) write(blocks []byte, position uint64) error {
	return w.Ring.transfer(w.File.WriteAt, blocks, position)
}

// mayShow reports whether a reader might find the frame with that header.
func (w *Writer) mayShow(h header) bool {
	found, _, ok, err := (&window{file: w.File, ring: w.Ring}).frame(h.position)
	return err != nil || ok && found == h
}

// Seal says that the frames so far are durable, which the caller knows them to
// be. A failure loses nothing but that evidence.
func (w *Writer) Seal() {
	w.End.Sealed = w.writeSeal(w.End.Position, 1) == nil
}

// writeSeal writes n blocks from position on: zeros, and then a seal. They are
// whole, so that the system need not read them first.
func (w *Writer) writeSeal(position uint64, n int) error {
	w.buffer = slices.Grow(w.buffer[:0], n*BlockSize)[:n*BlockSize]
	clear(w.buffer)
	header{position: position + uint64(n-1)}.put(w.buffer[(n-1)*BlockSize:], w.Ring.Salt)
	return w.write(w.buffer, position)
}

// Skip leaves one position without a frame, for a commit that was made durable
// elsewhere together with every frame so far. A reader that has missed that commit
// then finds the log damaged, instead of taking it for complete.
func (w *Writer) Skip() {
	err := w.writeSeal(w.End.Position, 2)
	w.End = Cursor{Position: w.End.Position + 1, Sealed: err == nil}
}

// Redirty writes the last frame again, unchanged, unless it is sealed. When a sync
// fails, Linux marks its pages clean and goes on showing them. The next process to
// sync and trust the log would otherwise build on a frame that is not on the disk.
func (w *Writer) Redirty() error {
	last := w.End.last
	if w.End.Sealed || last.isSeal() {
		return nil
	}
	frame, err := (&window{file: w.File, ring: w.Ring}).read(last.position, last.next()-last.position)
	if err != nil {
		return err
	}
	return w.write(frame, last.position)
}

// IsUncertain reports whether err is an [UncertainError].
func IsUncertain(err error) bool { return errors.As(err, new(UncertainError)) }
