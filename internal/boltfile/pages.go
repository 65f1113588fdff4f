package boltfile

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"hash/fnv"
	"io"

	bolt "go.etcd.io/bbolt"

	"github.com/idemstore/idemstore/internal/storeerr"
)

// This file reads bbolt's pages directly, with every bound checked. It serves to
// find damage and to salvage: bbolt trusts its pages, and on some damage it
// recurses or allocates until the process dies.
//
//	page            u64 id, u16 flags, u16 count, u32 overflow pages; elements
//	branch element  u32 offset of the key, u32 its size, u64 child page
//	leaf element    u32 flags, u32 offset of the key, u32 its size, u32 the value's size
//	bucket          u64 root page, u64 sequence; a page, if the root is 0
const (
	pageHeaderSize   = 16
	elementSize      = 16
	bucketHeaderSize = 16
	branchPage       = 1
	leafPage         = 2
	bucketElement    = 1
)

// Where a meta page has its fields.
const (
	metaRootOffset     = 32
	metaFreelistOffset = 48
	metaTxidOffset     = 64
	metaChecksumOffset = 72
)

var native = binary.NativeEndian

// Pages reads the pages of a file that may be damaged.
type Pages struct {
	File  io.ReaderAt
	Size  int64 // of one page
	Count uint64
}

// Read returns a branch or leaf page together with its overflow pages.
func (p Pages) Read(id uint64) ([]byte, bool) {
	if id >= p.Count {
		return nil, false
	}
	page := make([]byte, p.Size)
	if _, err := p.File.ReadAt(page, int64(id)*p.Size); err != nil {
		return nil, false
	}
	flags, overflow := native.Uint16(page[8:]), uint64(native.Uint32(page[12:]))
	if native.Uint64(page) != id || flags != branchPage && flags != leafPage || id+overflow >= p.Count {
		return nil, false
	}
	page = append(page, make([]byte, int64(overflow)*p.Size)...)
	_, err := p.File.ReadAt(page[p.Size:], int64(id+1)*p.Size)
	return page, err == nil
}

// StartOfValue returns what page id has of the value of key, if the page holds nothing
// else. Unlike Read it needs none of the overflow pages.
func (p Pages) StartOfValue(id uint64, key string) ([]byte, bool) {
	page := make([]byte, p.Size)
	if _, err := p.File.ReadAt(page, int64(id)*p.Size); err != nil || native.Uint64(page) != id {
		return nil, false
	}
	return bytes.CutPrefix(page[pageHeaderSize+elementSize:], []byte(key))
}

// Values calls fn for each entry in a page, or in a bucket that lies inside it. It
// skips what is malformed.
func Values(page []byte, fn func(key, value []byte)) { elements(page, false, func(uint64) {}, fn) }

// elements is Values, and also calls child for each page that this one points to.
// It reports whether nothing was malformed.
func elements(page []byte, nested bool, child func(id uint64), value func(key, value []byte)) bool {
	if len(page) < pageHeaderSize {
		return false
	}
	flags, count := native.Uint16(page[8:]), int(native.Uint16(page[10:]))
	sound := flags == leafPage || flags == branchPage && count > 0 && !nested
	for i := range count {
		at := pageHeaderSize + i*elementSize
		if at+elementSize > len(page) {
			return false
		}
		e := page[at:]
		field := func(n int) uint64 { return uint64(native.Uint32(e[4*n:])) }
		if flags == branchPage {
			sound = sound && field(0)+field(1) <= uint64(len(e))
			child(native.Uint64(e[8:]))
			continue
		}
		if field(1)+field(2)+field(3) > uint64(len(e)) {
			sound = false
			continue
		}
		key, v := e[field(1):][:field(2)], e[field(1)+field(2):][:field(3)]
		switch {
		case field(0)&bucketElement == 0 || nested || len(v) < bucketHeaderSize:
			sound = sound && field(0)&bucketElement == 0
			value(key, v)
		case native.Uint64(v) != 0:
			child(native.Uint64(v))
		default:
			sound = elements(v[bucketHeaderSize:], true, child, value) && sound
		}
	}
	return sound
}

// Walk returns which pages can be reached from root, and the first of them that
// is malformed or reached twice, if any is. It ends early if stop returns an error.
func (p Pages) Walk(root uint64, stop func() error) (reached []bool, damage, err error) {
	reached = make([]bool, p.Count)
	for todo := []uint64{root}; len(todo) > 0; {
		if err := stop(); err != nil {
			return nil, nil, err
		}
		id := todo[len(todo)-1]
		todo = todo[:len(todo)-1]
		page, ok := p.Read(id)
		sound := ok && !reached[id]
		if sound {
			reached[id] = true
			sound = elements(page, false, func(id uint64) { todo = append(todo, id) }, func(_, _ []byte) {})
		}
		if !sound && damage == nil {
			damage = storeerr.Corruptf("page %d is malformed or out of place", id)
		}
	}
	return reached, damage, nil
}

// HasBadMeta reports whether either meta page fails its checksum.
func (p Pages) HasBadMeta() bool {
	page := make([]byte, metaChecksumOffset+8)
	for meta := range int64(2) {
		_, err := p.File.ReadAt(page, meta*p.Size)
		sum := fnv.New64a()
		sum.Write(page[pageHeaderSize:metaChecksumOffset])
		if err != nil || sum.Sum64() != native.Uint64(page[metaChecksumOffset:]) {
			return true
		}
	}
	return false
}

// A bucket whose sequence is set to the ID of each transaction stamps the root page.
// That tells a root from the one that a later transaction has put in its place.

// IsOverwritten reports whether b has the stamp of a later transaction than its own,
// because bbolt has gone back from a bad meta page to pages that were used again.
func (f *File) IsOverwritten(b *bolt.Bucket) bool {
	// A stamp has no checksum, so alone it proves nothing.
	return b.Sequence() > uint64(b.Tx().ID()) && Pages{File: f.OS, Size: f.PageSize}.HasBadMeta()
}

// StampOf returns the sequence of a bucket in a root page, or zero for any other page.
func StampOf(page, bucket []byte) uint64 {
	if native.Uint16(page[8:]) != leafPage {
		return 0
	}
	for i := range min(int(native.Uint16(page[10:])), (len(page)-pageHeaderSize)/elementSize) {
		e := page[pageHeaderSize+i*elementSize:]
		if native.Uint32(e)&bucketElement == 0 || uint64(native.Uint32(e[8:])) != uint64(len(bucket)) {
			continue
		}
		value, ok := bytes.CutPrefix(e[min(uint64(native.Uint32(e[4:])), uint64(len(e))):], bucket)
		if ok && len(value) >= bucketHeaderSize {
			return native.Uint64(value[8:])
		}
	}
	return 0
}

// OtherRoot returns the root page of the meta page that does not have this one, or zero.
func (p Pages) OtherRoot(root uint64) uint64 {
	var id [8]byte
	for meta := range int64(2) {
		if _, err := p.File.ReadAt(id[:], meta*p.Size+metaRootOffset); err == nil && native.Uint64(id[:]) != root {
			return native.Uint64(id[:])
		}
	}
	return 0
}

// RootOf returns a transaction's root page.
func RootOf(tx *bolt.Tx) uint64 { return uint64(tx.Cursor().Bucket().Root()) }

// CheckTree verifies that the pages under a transaction's root form a tree and
// stay within their bounds, which makes them safe for bbolt to read.
func (f *File) CheckTree(tx *bolt.Tx, stop func() error) error {
	pages := Pages{NewReadAhead(f), f.PageSize, uint64(tx.Size() / f.PageSize)}
	_, damage, err := pages.Walk(RootOf(tx), stop)
	return cmp.Or(err, damage)
}

// FirstPageRoom returns how much of a value lies in the first page of a bucket that
// holds nothing but that value and its key. The rest starts on the next page.
func (f *File) FirstPageRoom(key string) int64 {
	return f.PageSize - pageHeaderSize - elementSize - int64(len(key))
}

// OverflowOf returns where in the file the overflow pages of such a bucket are.
func (f *File) OverflowOf(b *bolt.Bucket) (offset, size int64, err error) {
	id := uint64(b.Root())
	header := make([]byte, pageHeaderSize)
	if _, err := f.OS.ReadAt(header, int64(id)*f.PageSize); err != nil {
		return 0, 0, err
	}
	offset = int64(id+1) * f.PageSize
	size = int64(native.Uint32(header[12:])) * f.PageSize
	if native.Uint64(header) != id || offset+size > b.Tx().Size() {
		return 0, 0, storeerr.Corruptf("page %d is malformed or out of place", id)
	}
	return offset, size, nil
}
