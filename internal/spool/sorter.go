package spool

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"io"
	"os"
	"slices"
)

const (
	maxRunSize    = 512 << 10 // of the items that a Sorter holds in memory
	itemOverhead  = 64        // the memory that an item takes beside its bytes
	runBufferSize = 2 << 10   // for reading each run back
)

// A Sorter puts values in order of their keys, and those of equal keys in the order they came.
// What does not fit in a little memory goes to a private temporary file, as sorted runs. Where no
// file can be made, everything stays in memory. The zero value is empty.
type Sorter struct {
	pending     []item
	pendingSize int

	file     *os.File
	fileSize int64
	noFile   bool
	runs     []*io.SectionReader
}

type item struct{ key, value []byte }

// Add keeps value, which the caller must not change.
func (s *Sorter) Add(key string, value []byte) error {
	s.pending = append(s.pending, item{[]byte(key), value})
	s.pendingSize += len(key) + cap(value) + itemOverhead
	if s.pendingSize < maxRunSize || s.noFile {
		return nil
	}
	if s.file == nil {
		file, err := createNameless()
		s.file, s.noFile = file, err != nil
	}
	if s.noFile {
		return nil
	}
	return s.writeRun()
}

// Drain calls visit with each value in order. Only Close may be called after it.
func (s *Sorter) Drain(visit func(value []byte)) error {
	if s.file == nil {
		s.sortPending()
		for _, it := range s.pending {
			visit(it.value)
		}
		return nil
	}
	if err := s.writeRun(); err != nil {
		return err
	}
	return mergeRuns(s.runs, visit)
}

// Close removes the file, if there is one.
func (s *Sorter) Close() {
	if s.file != nil {
		_ = s.file.Close() // nothing in it is wanted any more
	}
}

func (s *Sorter) sortPending() {
	slices.SortStableFunc(s.pending, func(a, b item) int { return bytes.Compare(a.key, b.key) })
}

// writeRun moves the pending items to the file, with each key and value behind its length.
func (s *Sorter) writeRun() error {
	s.sortPending()
	w := bufio.NewWriterSize(markingFile{s.file}, 32<<10)
	start := s.fileSize
	for _, it := range s.pending {
		encoded := appendSized(appendSized(w.AvailableBuffer(), it.key), it.value)
		if _, err := w.Write(encoded); err != nil {
			return err
		}
		s.fileSize += int64(len(encoded))
	}
	s.runs = append(s.runs, io.NewSectionReader(markingFile{s.file}, start, s.fileSize-start))
	clear(s.pending)
	s.pending, s.pendingSize = s.pending[:0], 0
	return w.Flush()
}

func appendSized(b, data []byte) []byte {
	return append(binary.AppendUvarint(b, uint64(len(data))), data...)
}

// readSized reverses appendSized, and reuses buffer.
func readSized(r *bufio.Reader, buffer []byte) ([]byte, error) {
	size, err := binary.ReadUvarint(r)
	if err != nil {
		return nil, err
	}
	buffer = slices.Grow(buffer[:0], int(size))[:size]
	_, err = io.ReadFull(r, buffer)
	return buffer, err
}

// A cursor is the first item of a run that has not been visited.
type cursor struct {
	item
	run  int
	rest *bufio.Reader
}

// advance returns io.EOF at the end of the run.
func (c *cursor) advance() (err error) {
	c.key, err = readSized(c.rest, c.key)
	if err != nil {
		return err
	}
	c.value, err = readSized(c.rest, c.value)
	return err
}

func mergeRuns(runs []*io.SectionReader, visit func(value []byte)) error {
	var queue []*cursor // the next to visit is last
	lastFirst := func(a, b *cursor) int { return cmp.Or(bytes.Compare(b.key, a.key), cmp.Compare(b.run, a.run)) }
	enqueue := func(c *cursor) error {
		err := c.advance()
		if err == nil {
			at, _ := slices.BinarySearchFunc(queue, c, lastFirst)
			queue = slices.Insert(queue, at, c)
		}
		if err == io.EOF { //nolint:errorlint // one that is wrapped in ErrFile means a file cut short
			return nil
		}
		return err
	}
	for i, run := range runs {
		if err := enqueue(&cursor{run: i, rest: bufio.NewReaderSize(run, runBufferSize)}); err != nil {
			return err
		}
	}
	for len(queue) > 0 {
		next := queue[len(queue)-1]
		queue = queue[:len(queue)-1]
		visit(next.value)
		if err := enqueue(next); err != nil {
			return err
		}
	}
	return nil
}
