package repair

import (
	"bytes"
	"context"
	"encoding/binary"
	"os"
	"slices"

	"github.com/idemstore/idemstore/internal/boltfile"
	"github.com/idemstore/idemstore/internal/layout"
)

// A pageScan is every value with a good checksum in any page of a damaged file.
// Those in pages that the last checkpoint reaches come first. The other pages are cut
// off by damage, out of date, or left by a checkpoint that never finished.
type pageScan struct {
	pages   boltfile.Pages
	reached []bool // by page
	damage  error  // the first fault among the pages reached

	roots map[uint64][]uint64 // by the transaction that stamped them

	header        *layout.Header // the one reached, else the newest found; nil if there is none
	headerReached bool
	newestHeader  uint64      // the most checkpoints that any header counts
	newestLog     *layout.Log // by the labels found
	newerFormat   error

	records map[layout.Ref]location
	parts   map[string]location
	chunks  map[uint64]location
	links   map[string]location // only those reached
	blobs   map[blobID]location
	hasData bool // some page holds an entry of the caller's data

	shards      []layout.Shard // reached
	strayShards []layout.Shard // not reached
}

type blobID struct {
	key      string
	checksum uint32
}

// A location says where a value is. It has neither a page nor bytes if two different
// values were found under one key, with nothing to choose between them.
type location struct {
	page     uint64
	logged   []byte // the value itself, if it is from the log
	checksum uint32
	reached  bool
}

func remember[K comparable](known map[K]location, key K, at location) {
	other, ok := known[key]
	switch {
	case !ok || at.reached && !other.reached:
		known[key] = at
	case at.reached == other.reached && at.checksum != other.checksum:
		at.page = 0
		known[key] = at
	}
}

// headerIsCurrent reports whether the header is known to be that of the last
// checkpoint. A later one never finished, or its meta page is destroyed.
func (s *pageScan) headerIsCurrent() bool {
	return s.headerReached && s.newestHeader == s.header.Checkpoints
}

// isOfAStore reports whether anything was found that only a store would hold.
func (s *pageScan) isOfAStore() bool {
	values := len(s.records) + len(s.parts) + len(s.chunks) + len(s.blobs) + len(s.shards) + len(s.strayShards)
	return s.header != nil || s.newestLog != nil || s.hasData || values > 0
}

// A meta is what the meta page says that bbolt goes by. It is zero if there is none.
type meta struct{ root, txID uint64 }

// scanPages reads every page of the file. If the last checkpoint's root is unreadable
// or in doubt, that of the other meta page is used.
func scanPages(ctx context.Context, file *os.File, last meta) (*pageScan, error) {
	s, err := scanFrom(ctx, file, last.root)
	if err != nil || last.root == 0 {
		return s, err
	}
	// When the newer meta page is bad, bbolt goes by the older one, whose pages were
	// free for a checkpoint that never finished. Its header would hide later frames.
	badMeta := s.pages.HasBadMeta()
	unfinished := badMeta && slices.Contains(s.roots[last.txID+2], last.root)
	if s.headerReached && !unfinished && (!badMeta || s.damage == nil) {
		return s, nil
	}
	other, err := scanFrom(ctx, file, s.otherRoot(last))
	if err != nil || !other.headerReached || s.headerReached && !unfinished && other.damage != nil {
		return s, err
	}
	other.newestHeader = max(other.newestHeader, other.header.Checkpoints+1)
	return other, nil
}

// otherRoot returns the root of the other meta page. If a transaction has built on
// that page's, the stamps tell it too, even when the page no longer does.
func (s *pageScan) otherRoot(last meta) uint64 {
	named, stamped := s.pages.OtherRoot(last.root), s.roots[last.txID+1]
	if len(stamped) == 0 || len(s.roots[last.txID+2]) == 0 || slices.Contains(stamped, named) {
		return named
	}
	return stamped[0]
}

func scanFrom(ctx context.Context, file *os.File, root uint64) (*pageScan, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	pageSize := guessPageSize(file)
	s := &pageScan{
		pages:   boltfile.Pages{File: file, Size: pageSize, Count: uint64(info.Size() / pageSize)},
		roots:   map[uint64][]uint64{},
		records: map[layout.Ref]location{},
		parts:   map[string]location{},
		chunks:  map[uint64]location{},
		links:   map[string]location{},
		blobs:   map[blobID]location{},
	}
	s.reached, s.damage, err = s.pages.Walk(root, ctx.Err)
	if err != nil {
		return nil, err
	}
	for id := uint64(2); id < s.pages.Count && ctx.Err() == nil; id++ {
		if page, ok := s.pages.Read(id); ok {
			boltfile.Values(page, func(key, stored []byte) { s.classify(id, key, stored) })
			if stamp := boltfile.StampOf(page, layout.MetaTable.Name()); stamp != 0 {
				s.roots[stamp] = append(s.roots[stamp], id)
			}
		} else if start, ok := s.pages.StartOfValue(id, layout.LogKey); ok {
			s.noteLog(start) // the file ends within the log
		}
	}
	return s, ctx.Err()
}

// guessPageSize returns the size under which most of the first pages carry their own
// number. The meta pages, which state it, may be gone.
func guessPageSize(file *os.File) int64 {
	best, most := int64(os.Getpagesize()), 0
	for size := int64(4 << 10); size <= 64<<10; size *= 2 {
		var id [8]byte
		found := 0
		for page := int64(1); page < 64; page++ {
			if _, err := file.ReadAt(id[:], page*size); err == nil && binary.NativeEndian.Uint64(id[:]) == uint64(page) {
				found++
			}
		}
		if found > most {
			best, most = size, found
		}
	}
	return best
}

// classify files a value by the table whose checksum it passes.
func (s *pageScan) classify(page uint64, key, stored []byte) {
	passes := func(t layout.Table) bool {
		_, ok := layout.Verify(t, key, stored)
		return ok
	}
	at := location{page: page, checksum: layout.ChecksumOf(stored), reached: s.reached[page]}
	isData := bytes.HasPrefix(key, []byte(layout.DataPrefix))
	switch {
	case string(key) == layout.FormatKey && passes(layout.MetaTable):
		if err := layout.CheckFormat(stored); err != nil {
			s.newerFormat = err
		}
	case string(key) == layout.HeaderKey:
		s.noteHeader(stored, at.reached)
	case string(key) == layout.LogKey:
		s.noteLog(stored)
	case (isData || string(key) == layout.DataEnd) && passes(layout.DataTable):
		s.hasData = s.hasData || isData
		if at.reached {
			remember(s.links, string(key), at)
		}
	case isData && passes(layout.BlobTable):
		remember(s.blobs, blobID{string(key), at.checksum}, at)
	case len(key) == layout.PartKeySize && passes(layout.PartTable):
		remember(s.parts, string(key), at)
	case len(key) != layout.Size48:
	case passes(layout.Ref(layout.Read48(key)).Table()):
		remember(s.records, layout.Ref(layout.Read48(key)), at)
	case passes(layout.JournalTable):
		remember(s.chunks, layout.Read48(key), at)
	case passes(layout.IndexTable):
		shard, ok := layout.ParseShard(key, bytes.Clone(stored))
		if ok && at.reached {
			s.shards = append(s.shards, shard)
		} else if ok {
			s.strayShards = append(s.strayShards, shard)
		}
	}
}

func (s *pageScan) noteLog(value []byte) {
	log, ok := layout.ParseLogLabel(value)
	if ok && (s.newestLog == nil || log.Start > s.newestLog.Start) {
		s.newestLog = &log
	}
}

func (s *pageScan) noteHeader(stored []byte, reached bool) {
	h, err := layout.ParseHeader(stored)
	if err != nil {
		return
	}
	if s.header == nil || reached && !s.headerReached || reached == s.headerReached && h.Checkpoints > s.header.Checkpoints {
		s.header, s.headerReached = &h, reached
	}
	s.newestHeader = max(s.newestHeader, h.Checkpoints)
}

// value reads a stored value again, or returns nil.
func (s *pageScan) value(t layout.Table, key []byte, at location) []byte {
	found := at.logged
	if page, ok := s.pages.Read(at.page); ok {
		boltfile.Values(page, func(k, stored []byte) {
			if !bytes.Equal(k, key) {
				return
			}
			if _, ok := layout.Verify(t, key, stored); ok {
				found = stored
			}
		})
	}
	return found
}
