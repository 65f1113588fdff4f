package boltfile

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"

	bolt "go.etcd.io/bbolt"

	"github.com/idemstore/idemstore/internal/storeerr"
)

// A wordReader reads a file eight bytes at a time, and gives zeros after a failure.
type wordReader struct {
	in   io.Reader
	word [8]byte
	err  error
}

func (r *wordReader) next() uint64 {
	if r.err == nil {
		_, r.err = io.ReadFull(r.in, r.word[:])
	}
	if r.err != nil {
		return 0
	}
	return native.Uint64(r.word[:])
}

// ValidateFreelist verifies that the free pages are listed in order, lie within the
// file, and lie outside the size bytes at offset. bbolt would write to whatever
// page the list names.
func (f *File) ValidateFreelist(tx *bolt.Tx, offset, size int64) error {
	return f.eachFreePage(tx, offset, size, func(int64) {})
}

// ReplaceInFreePages overwrites old with bytes of the same length wherever it lies
// within a page that is not in use, and syncs. Nobody may be committing.
func (f *File) ReplaceInFreePages(old, with []byte) error {
	info, failure := f.OS.Stat()
	if failure != nil {
		return failure
	}
	page := make([]byte, f.PageSize)
	replace := func(at int64) {
		_, err := f.OS.ReadAt(page, at)
		if err == nil && bytes.Contains(page, old) {
			_, err = f.OS.WriteAt(bytes.ReplaceAll(page, old, with), at)
		}
		failure = cmp.Or(failure, err)
	}
	err := f.View(func(tx *bolt.Tx) error {
		for at := tx.Size(); at+f.PageSize <= info.Size(); at += f.PageSize {
			replace(at)
		}
		return f.eachFreePage(tx, 0, 0, replace)
	})
	return errors.Join(err, failure, f.OS.Sync())
}

// eachFreePage is ValidateFreelist, and calls visit with the offset of each page.
func (f *File) eachFreePage(tx *bolt.Tx, offset, size int64, visit func(int64)) error {
	r := new(wordReader)
	wordAt := func(offset int64) uint64 {
		r.in = bufio.NewReader(io.NewSectionReader(f.OS, offset, tx.Size()-offset))
		return r.next()
	}
	meta := int64(tx.ID()%2) * f.PageSize
	if wordAt(meta+metaTxidOffset) != uint64(tx.ID()) {
		meta = f.PageSize - meta // as in a backup
	}
	listPage := wordAt(meta + metaFreelistOffset)
	id := wordAt(int64(listPage) * f.PageSize)
	r.next()
	count, overflow := uint64(native.Uint16(r.word[2:])), uint64(native.Uint32(r.word[4:]))
	pages := uint64(tx.Size() / f.PageSize)
	if r.err == nil && (id != listPage || id+overflow >= pages) {
		return storeerr.Corruptf("the freelist's page is malformed")
	}
	if count == math.MaxUint16 {
		count = r.next()
	}
	for last := uint64(1); count > 0 && r.err == nil; count-- {
		id := r.next()
		at := int64(id) * f.PageSize
		if r.err == nil && (id <= last || id >= pages || offset <= at && at < offset+size) {
			return storeerr.Corruptf("the freelist names page %d out of order, in use or past the end", id)
		}
		if r.err == nil {
			visit(at)
		}
		last = id
	}
	if errors.Is(r.err, io.EOF) || errors.Is(r.err, io.ErrUnexpectedEOF) {
		return storeerr.Corruptf("the freelist runs past the end of the file")
	}
	return r.err
}

// CheckFreelist verifies that every page is either in use or free. It needs a file
// whose tree is sound, whose freelist is loaded, and that bbolt is not writing.
func (f *File) CheckFreelist() error {
	return f.View(func(tx *bolt.Tx) (first error) {
		pages := int(tx.Size() / f.PageSize)
		for id := 2; id < pages; id++ {
			page, err := tx.Page(id)
			if err != nil {
				return err
			}
			if page.Type == "free" {
				continue
			}
			id += page.OverflowCount
			if id >= pages || page.OverflowCount < 0 {
				return storeerr.Corruptf("page %d runs past the end of the file", page.ID)
			}
		}
		for err := range tx.Check() {
			if first == nil {
				first = fmt.Errorf("%w: %w", storeerr.ErrCorrupt, err)
			}
		}
		return first
	})
}
