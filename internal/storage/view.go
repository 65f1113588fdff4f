package storage

import (
	"bytes"
	"slices"

	bolt "go.etcd.io/bbolt"

	"github.com/idemstore/idemstore/internal/boltfile"
	"github.com/idemstore/idemstore/internal/layout"
	"github.com/idemstore/idemstore/internal/storeerr"
)

// A view is a bbolt transaction with the header that explains it and the layers
// above it. Its methods panic on some damage, and so run under
// boltfile.RecoverCorruption. What they return dies with the transaction, unless
// they say that it is a copy.
type view struct {
	tx          *bolt.Tx
	pages       boltfile.Map // zero unless the view serves lookups
	header      *layout.Header
	journal     *changeSet
	generations []*generation // newest first

	buckets [layout.Tables]*bolt.Bucket
	cursors [layout.Tables]*bolt.Cursor
	scratch [16]byte // for keys that bbolt does not keep
	lastSeq uint64   // of the record last read from the trees
}

func (v *view) bucket(t layout.Table) *bolt.Bucket {
	if v.buckets[t] == nil {
		b := v.tx.Bucket(t.Name())
		if b == nil {
			panic("table " + t.String() + " is missing")
		}
		if t != layout.DataTable && t != layout.BlobTable {
			b.FillPercent = 1 // written in order, or rewritten whole
		}
		v.buckets[t] = b
	}
	return v.buckets[t]
}

// cursor returns a cursor that is shared by the view's point lookups.
func (v *view) cursor(t layout.Table) *bolt.Cursor {
	if v.cursors[t] == nil {
		v.cursors[t] = v.bucket(t).Cursor()
	}
	return v.cursors[t]
}

// get returns the value that a tree has at key, or nil.
func (v *view) get(t layout.Table, key []byte) []byte {
	found, value := v.cursor(t).Seek(key)
	if !bytes.Equal(found, key) {
		return nil
	}
	return v.content(t, key, value)
}

// content returns the value for an entry that a cursor has found. A large one lies
// in a bucket of its own.
func (v *view) content(t layout.Table, key, value []byte) []byte {
	if value != nil {
		return value
	}
	if own := v.bucket(t).Bucket(key); own != nil {
		return own.Get(key)
	}
	return nil
}

// count returns how many of a table's keys start with prefix.
func (v *view) count(t layout.Table, prefix ...byte) (n int64) {
	c := v.bucket(t).Cursor()
	for key, _ := c.Seek(prefix); key != nil && bytes.HasPrefix(key, prefix); key, _ = c.Next() {
		n++
	}
	return n
}

// counts returns the number of records in each class.
func (v *view) counts() [layout.Classes]int64 {
	counts := v.header.Counts
	for _, g := range v.generations {
		for class, n := range g.counts {
			counts[class] += n
		}
	}
	return counts
}

// nextSeq returns a sequence number above that of every record.
func (v *view) nextSeq() uint64 {
	next := v.header.NextSeq
	for _, g := range v.generations {
		next = max(next, g.nextSeq)
	}
	return next
}

// isDropped reports whether a generation has removed r from a layer below it.
func (v *view) isDropped(r layout.Ref) bool {
	for _, g := range v.generations {
		if _, ok := g.dropped[r]; ok {
			return true
		}
	}
	return false
}

// load reads a record that the index names.
func (v *view) load(r layout.Ref) (layout.StoredRecord, error) {
	key := r.AppendKey(v.scratch[:0])
	for _, g := range v.generations {
		if i, ok := g.search(r); ok {
			return layout.ParseRecord(r.Table(), key, g.records[i].stored)
		}
	}
	found, stored := v.pages.Seek(v.bucket(r.Table()), uint64(r), uint64(layout.NewRef(v.header.NextSeq, false)))
	if !bytes.Equal(found, key) {
		stored = v.get(r.Table(), key)
	}
	if stored == nil || r.Seq() >= v.header.NextSeq {
		return layout.StoredRecord{}, storeerr.Corruptf("record %x is missing", key)
	}
	if r.Seq()-v.lastSeq-1 < maxStride {
		v.pages.Pass(len(stored))
	}
	v.lastSeq = r.Seq()
	return layout.ParseRecord(r.Table(), key, stored)
}

// A record that is at most maxStride numbers after the last one is taken for part of a
// pass in the order of writing, as when a job is run again and skips what is done.
const maxStride = 64

// A search tries, for one key, the refs that have its hash.
type search struct {
	view     *view
	key      layout.Key
	replaced []layout.Ref // by the layers searched so far

	found       layout.StoredRecord
	placeholder layout.StoredRecord
	err         error // a candidate could not be read, so absence is unproved
}

// try reports whether r is the key's record.
func (s *search) try(r layout.Ref) bool {
	if r == 0 || slices.Contains(s.replaced, r) {
		return false
	}
	record, err := s.view.load(r)
	switch {
	case err != nil:
		s.err = err
	case len(record.Name) == 0:
		s.placeholder = record
	case string(record.Name) == s.key.Name:
		s.found = record
		return true
	}
	return false
}

func (s *search) tryChanges(changes *changeSet) bool {
	for _, c := range changes.bin(s.key.Hash) {
		if c.Hash != s.key.Hash {
			continue
		}
		if s.try(c.New) {
			return true
		}
		if c.Old != 0 {
			s.replaced = append(s.replaced, c.Old)
		}
	}
	return false
}

// find returns k's record, or proves that there is none: then its Ref is zero.
func (v *view) find(k layout.Key) (layout.StoredRecord, error) {
	s := search{view: v, key: k}
	for _, g := range v.generations {
		if s.tryChanges(&g.index) {
			return s.found, nil
		}
	}
	if s.tryChanges(v.journal) {
		return s.found, nil
	}

	// A record proves itself by its checksum and name, so the shard is verified
	// only if it leads to none.
	key, stored := v.seekShard(k.Hash)
	if shard, ok := layout.ParseShard(key, stored); ok && shard.Covers(k.Hash) {
		for i := shard.Search(k.Hash); i < shard.Len() && shard.Slot(i).Hash == k.Hash; i++ {
			if s.try(shard.Slot(i).Ref) {
				return s.found, nil
			}
		}
	}
	if _, err := layout.ProveShard(key, stored, k.Hash, v.header.Fold); err != nil {
		return layout.StoredRecord{}, err
	}
	if s.err != nil {
		return layout.StoredRecord{}, s.err
	}
	return s.placeholder, nil
}

// seekShard returns the entry of the index table that should cover hash.
func (v *view) seekShard(hash uint64) (key, stored []byte) {
	if key, stored := v.pages.Seek(v.bucket(layout.IndexTable), hash, layout.Max48); key != nil {
		return key, stored
	}
	return v.cursor(layout.IndexTable).Seek(layout.Append48(v.scratch[:0], hash))
}

func (v *view) part(id layout.PartID) ([]byte, error) {
	key := id.AppendKey(v.scratch[:0])
	var stored []byte
	for i := 0; stored == nil && i < len(v.generations); i++ {
		stored = v.generations[i].parts[id]
	}
	if stored == nil {
		stored = v.get(layout.PartTable, key)
	}
	part, ok := layout.Verify(layout.PartTable, key, stored)
	if !ok {
		return nil, storeerr.Corruptf("part %x is missing or fails its checksum", key)
	}
	return part, nil
}
