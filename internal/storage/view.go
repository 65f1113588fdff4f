package storage

import (
	"bytes"
	"slices"

	bolt "go.etcd.io/bbolt"
)

// A view is a bbolt transaction with the header and tails that explain it. Its
// methods panic on some damage, and so run under guard.
type view struct {
	btx     *bolt.Tx
	head    *header
	tails   []*tail // newest first
	buckets [tables]*bolt.Bucket
	cursors [tables]*bolt.Cursor
	scratch [16]byte // for keys that bbolt does not keep
}

func (v *view) bucket(t table) *bolt.Bucket {
	if v.buckets[t] == nil {
		b := v.btx.Bucket(tableNames[t])
		if b == nil {
			panic("table " + t.String() + " is missing")
		}
		if t != dataTable {
			b.FillPercent = 1 // written in order, or rewritten whole
		}
		v.buckets[t] = b
	}
	return v.buckets[t]
}

// cursor returns a cursor that is shared by the view's point lookups.
func (v *view) cursor(t table) *bolt.Cursor {
	if v.cursors[t] == nil {
		v.cursors[t] = v.bucket(t).Cursor()
	}
	return v.cursors[t]
}

// get returns the sealed value at key, or nil.
func (v *view) get(t table, key []byte) []byte {
	found, value := v.cursor(t).Seek(key)
	if !bytes.Equal(found, key) {
		return nil
	}
	return content(v.buckets[t], key, value)
}

// load reads into s a record that the index names.
func (v *view) load(r ref, s *stored) error {
	key := append48(v.scratch[:0], uint64(r))
	home := v.head.home(r)
	sealed := v.get(home, key)
	if sealed == nil && home == youngTable {
		sealed = v.get(logTable, key) // moved by a commit that the header does not show yet
	}
	if sealed == nil || r.seq() >= v.head.NextSeq {
		return corrupt("record %x is missing", key)
	}
	return s.decode(r.table(), key, sealed)
}

// A search tries, for one key, the refs that have its hash.
type search struct {
	name    string
	standIn ref
	err     error // a candidate could not be read, so absence is unproved
}

func (v *view) try(q *search, r ref, s *stored) bool {
	if err := v.load(r, s); err != nil {
		q.err = err
		return false
	}
	if len(s.name) == 0 {
		q.standIn = r
		return false
	}
	return string(s.name) == q.name
}

// find reads k's record into s, or proves that there is none.
func (v *view) find(k Key, s *stored) (bool, error) {
	q := search{name: k.name}
	replaced := make([]ref, 0, 4)
	for _, t := range v.tails {
		for _, c := range t.bin(k.hash) {
			if c.hash != k.hash {
				continue
			}
			if c.new != 0 && !slices.Contains(replaced, c.new) && v.try(&q, c.new, s) {
				return true, nil
			}
			replaced = append(replaced, c.old)
		}
	}

	// A record proves itself by its checksum and name, so the shard is
	// verified only if it leads to none.
	key, sealed := v.cursor(indexTable).Seek(append48(v.scratch[:0], k.hash))
	if sh, ok := parseShard(key, sealed); ok && sh.lo <= k.hash && k.hash <= sh.hi {
		for i := sh.search(k.hash); i < sh.len() && sh.hash(i) == k.hash; i++ {
			if r := sh.ref(i); !slices.Contains(replaced, r) && v.try(&q, r, s) {
				return true, nil
			}
		}
	}
	if _, err := provenShard(key, sealed, k.hash, v.head.Fold); err != nil {
		return false, err
	}
	if q.err == nil && q.standIn != 0 {
		return true, v.load(q.standIn, s)
	}
	return false, q.err
}

// Get returns k's record, expired or not, with its parts.
func (v *view) Get(k Key) (Item, error) { return v.GetWith(k, bytes.Clone) }

// GetWith is Get, and keeps of each part what copyPart returns.
func (v *view) GetWith(k Key, copyPart func([]byte) []byte) (Item, error) {
	var s stored
	found, err := v.find(k, &s)
	if err != nil {
		return Item{}, err
	} else if !found {
		return Item{Absence: Absence{true, v.head.Fold, v.head.Commits}}, nil
	}
	return v.itemWith(&s, copyPart)
}
