package storage

import (
	"bytes"
	"context"
	"slices"
	"strings"

	"github.com/idemstore/idemstore/internal/layout"
	"github.com/idemstore/idemstore/internal/storeerr"
)

// The caller's data is a chain of links in the data table (see layout.Link), under
// the writes that the generations hold.

var errBrokenChain = storeerr.Corruptf("entries of the caller's data are missing")

func linkKey(key string) []byte { return []byte(layout.DataPrefix + key) }

func isLastLink(l layout.Link) bool { return string(l.Key) == layout.DataEnd }

// seekLink returns the first link at or after key.
func (v *view) seekLink(key []byte) (layout.Link, error) {
	l, err := layout.ParseLink(v.cursor(layout.DataTable).Seek(key))
	if err == nil && (bytes.Compare(l.Prev, key) >= 0 || bytes.Compare(l.Key, key) < 0) {
		err = errBrokenChain
	}
	return l, err
}

// nextLink returns the link after l, where the view's cursor stands.
func (v *view) nextLink(l layout.Link) (layout.Link, error) {
	next, err := layout.ParseLink(v.cursor(layout.DataTable).Next())
	if err == nil && !bytes.Equal(next.Prev, l.Key) {
		err = errBrokenChain
	}
	return next, err
}

func (v *view) linkValue(l layout.Link) ([]byte, error) {
	if !l.IsBlob {
		return l.Value, nil
	}
	return l.BlobValue(v.get(layout.BlobTable, l.Key))
}

// unspentValue returns the newest write to key that the trees do not show.
func (v *view) unspentValue(key string) (value []byte, written bool) {
	for _, g := range v.generations {
		if value, ok := g.pairs[key]; ok {
			return value, true
		}
	}
	return nil, false
}

// ReadData returns a copy of the value at key, or nil. It may show a write whose
// commit is still under way.
func (db *DB) ReadData(key string) (value []byte, err error) {
	err = db.read(context.Background(), showIfAhead, func(v *view) error {
		if unspent, written := v.unspentValue(key); written {
			value = bytes.Clone(unspent)
			return nil
		}
		full := linkKey(key)
		l, err := v.seekLink(full)
		if err != nil || !bytes.Equal(l.Key, full) {
			return err
		}
		stored, err := v.linkValue(l)
		value = bytes.Clone(stored)
		return err
	})
	return value, err
}

// RangeData returns a page of the entries that have the prefix, in order, starting
// at from. The page is empty only if there are none.
func (db *DB) RangeData(prefix, from string, limit int) (page []layout.Pair, err error) {
	err = db.read(context.Background(), showIfAhead, func(v *view) (err error) {
		page, err = v.rangeData(prefix, max(prefix, from), limit)
		return err
	})
	return page, err
}

func (v *view) rangeData(prefix, from string, limit int) (page []layout.Pair, _ error) {
	unspent := make(keyRuns, len(v.generations))
	for i, g := range v.generations {
		start, _ := slices.BinarySearch(g.pairKeys, from)
		unspent[i] = g.pairKeys[start:]
	}
	l, err := v.seekLink(linkKey(from))
	for size := 0; err == nil && len(page) < limit && size < pageBytes; {
		key, found := unspent.first()
		inTree := !isLastLink(l) && (!found || string(l.Key[len(layout.DataPrefix):]) <= key)
		if inTree {
			key, found = string(l.Key[len(layout.DataPrefix):]), true
		}
		if !found || !strings.HasPrefix(key, prefix) {
			break
		}
		value, written := v.unspentValue(key)
		if !written {
			value, err = v.linkValue(l)
		}
		if value != nil {
			page = append(page, layout.Pair{Key: key, Value: bytes.Clone(value)})
			size += len(value)
		}
		unspent.skip(key)
		if inTree && err == nil && len(page) < limit {
			l, err = v.nextLink(l)
		}
	}
	return page, err
}

// keyRuns are sorted lists of keys that are read as one.
type keyRuns [][]string

func (runs keyRuns) first() (key string, found bool) {
	for _, run := range runs {
		if len(run) > 0 && (!found || run[0] < key) {
			key, found = run[0], true
		}
	}
	return key, found
}

// skip takes key off the front of each run that starts with it.
func (runs keyRuns) skip(key string) {
	for i, run := range runs {
		if len(run) > 0 && run[0] == key {
			runs[i] = run[1:]
		}
	}
}

// WriteData sets or deletes entries of the caller's data: all of them, or none.
func (tx *Tx) WriteData(pairs []layout.Pair) error {
	// Damage is met here, where it fails one transaction and not a whole checkpoint.
	for _, p := range pairs {
		if err := tx.view.checkLinksAround(p); err != nil {
			return err
		}
	}
	for _, p := range pairs {
		tx.edit(layout.Edit{Kind: layout.WritePair, Value: layout.EncodePair(p)})
	}
	return nil
}

// checkLinksAround verifies the links that writing p will change.
func (v *view) checkLinksAround(p layout.Pair) error {
	if _, written := v.unspentValue(p.Key); written && p.Value != nil {
		return nil
	}
	key := linkKey(p.Key)
	l, err := v.seekLink(key)
	if err == nil && p.Value == nil && bytes.Equal(l.Key, key) {
		_, err = v.nextLink(l)
	}
	return err
}

func (w *treeWriter) writePairs(g *generation) error {
	for _, key := range g.pairKeys {
		if err := w.writePair(linkKey(key), g.pairs[key]); err != nil {
			return err
		}
	}
	return nil
}

func (w *treeWriter) writePair(key, value []byte) error {
	at, err := w.seekLink(key)
	if err != nil {
		return err
	}
	written := layout.Link{Key: key, Prev: at.Prev, Value: value}
	if !bytes.Equal(at.Key, key) {
		if value == nil {
			return nil
		}
		return w.insertLink(written, at)
	}
	if at.IsBlob {
		if err := w.remove(layout.BlobTable, key); err != nil {
			return err
		}
	}
	if value == nil {
		return w.deleteLink(at)
	}
	return w.putLink(written)
}

func (w *treeWriter) insertLink(l, next layout.Link) error {
	w.header.Entries++
	if err := w.putLink(l); err != nil {
		return err
	}
	next.Prev = l.Key
	return w.putLink(next)
}

// deleteLink removes l, where the view's cursor stands.
func (w *treeWriter) deleteLink(l layout.Link) error {
	next, err := w.nextLink(l)
	if err != nil {
		return err
	}
	w.header.Entries--
	next.Prev = l.Prev
	if err := w.putLink(next); err != nil {
		return err
	}
	return w.remove(layout.DataTable, l.Key)
}

// putLink stores l. A large value goes to the blob table, where it is not rewritten
// when its link or a neighbour changes.
func (w *treeWriter) putLink(l layout.Link) error {
	if len(l.Value) > layout.LargeValue {
		var blob []byte
		l, blob = l.WithBlob()
		if err := w.put(layout.BlobTable, l.Key, blob); err != nil {
			return err
		}
	}
	return w.put(layout.DataTable, l.Key, l.Encode())
}

// leafReach is how far from a key a large value can be and still share its leaf:
// bbolt splits any overfull leaf of more than four entries.
const leafReach = 4

// moveOutLargeNeighbours moves to the blob table those large values of format 1 that
// the generations' writes would copy anyway. Doing all at the upgrade would take
// memory for all.
func (w *treeWriter) moveOutLargeNeighbours(generations []*generation) error {
	if !w.header.Upgraded {
		return nil
	}
	large := map[string]layout.Link{}
	c := w.bucket(layout.DataTable).Cursor()
	for _, g := range generations {
		for _, key := range g.pairKeys {
			for _, step := range []func() ([]byte, []byte){c.Prev, c.Next} {
				near, stored := c.Seek(linkKey(key))
				for i := 0; i <= leafReach && near != nil; i++ {
					if _, seen := large[string(near)]; !seen && len(stored) > layout.LargeValue {
						large[string(near)], _ = layout.ParseLink(near, stored)
					}
					near, stored = step()
				}
			}
		}
	}
	for _, l := range large {
		if len(l.Value) <= layout.LargeValue { // as in a damaged link, which stays as it is
			continue
		}
		if err := w.putLink(l); err != nil {
			return err
		}
	}
	return nil
}
