package storage

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"

	bolt "go.etcd.io/bbolt"

	"github.com/idemstore/idemstore/internal/clock"
	"github.com/idemstore/idemstore/internal/layout"
	"github.com/idemstore/idemstore/internal/storeerr"
)

// A treeWriter fills one of bbolt's write transactions. Its view shows only the
// trees, and its header is its own copy.
type treeWriter struct {
	view
	changes []layout.Change // to the index, oldest generation first
}

func newTreeWriter(tx *bolt.Tx, header layout.Header) *treeWriter {
	return &treeWriter{view: view{tx: tx, header: &header}}
}

func (w *treeWriter) createTables(tables ...layout.Table) error {
	for _, t := range tables {
		if _, err := w.tx.CreateBucket(t.Name()); err != nil {
			return err
		}
	}
	return nil
}

// put stores a value, which has its checksum. If it is large, its key must not be in use.
func (w *treeWriter) put(t layout.Table, key, stored []byte) (err error) {
	b := w.bucket(t)
	if len(stored) > layout.LargeValue && t != layout.IndexTable && t != layout.DataTable {
		b, err = b.CreateBucket(key)
	}
	if err == nil {
		err = b.Put(key, stored)
	}
	if err != nil {
		return fmt.Errorf("%w: write to table %s: %w", storeerr.ErrCorrupt, t, err)
	}
	return nil
}

// mark stores a key whose value is only a checksum.
func (w *treeWriter) mark(t layout.Table, key []byte) error {
	return w.put(t, key, layout.AppendChecksum(t, key, nil))
}

// markAll sorts keys first, because bbolt shifts a leaf's entries for each insert
// and splits no leaf before the commit.
func (w *treeWriter) markAll(t layout.Table, keys [][]byte) error {
	slices.SortFunc(keys, bytes.Compare)
	for _, key := range keys {
		if err := w.mark(t, key); err != nil {
			return err
		}
	}
	return nil
}

// remove deletes an entry, if bbolt finds it. A damaged key beside it can hide it,
// which is for Check to report: the edit is durable already, and must not fail.
func (w *treeWriter) remove(t layout.Table, key []byte) (err error) {
	c := w.cursor(t)
	found, value := c.Seek(key)
	switch {
	case !bytes.Equal(found, key):
	case value == nil && w.bucket(t).Bucket(key) != nil:
		err = w.bucket(t).DeleteBucket(key)
	default:
		err = c.Delete()
	}
	if err != nil {
		return fmt.Errorf("%w: delete from table %s: %w", storeerr.ErrCorrupt, t, err)
	}
	return nil
}

func (w *treeWriter) putFormat() error {
	return w.put(layout.MetaTable, []byte(layout.FormatKey), layout.EncodeFormat())
}

// putHeader also stamps the root page with the transaction that writes it.
func (w *treeWriter) putHeader() error {
	if err := w.bucket(layout.MetaTable).SetSequence(uint64(w.tx.ID())); err != nil {
		return err
	}
	return w.put(layout.MetaTable, []byte(layout.HeaderKey), w.header.Encode())
}

// writeGenerations writes generations, oldest first, to every table but the index
// and its journal.
func (w *treeWriter) writeGenerations(generations []*generation) error {
	if err := w.moveOutLargeNeighbours(generations); err != nil {
		return err
	}
	if err := w.requireRoomToAppend(); err != nil {
		return err
	}
	h := w.header
	for _, g := range generations {
		for _, write := range []func(*generation) error{w.dropRecords, w.addRecords, w.writeParts, w.writePairs, w.reschedule} {
			if err := write(g); err != nil {
				return err
			}
		}
		w.changes = slices.AppendSeq(slices.Grow(w.changes, g.index.count), g.index.all())
		for class, n := range g.counts {
			h.Counts[class] += n
		}
		h.NextSeq = max(h.NextSeq, stretchAfter(g.nextSeq))
		h.Horizon = max(h.Horizon, g.horizon)
	}
	return w.scheduleNewStretches(generations)
}

// maxLeafRecords is more records than one page holds.
const maxLeafRecords = 128

// requireRoomToAppend fails if a damaged key among the newest would sort after the
// records to come. bbolt would file those beside it, where no search finds them. They
// are safer in the log.
func (w *treeWriter) requireRoomToAppend() error {
	next := layout.NewRef(w.header.NextSeq, false).AppendKey(nil)
	for _, t := range []layout.Table{layout.RecordTable, layout.HotTable} {
		c := w.bucket(t).Cursor()
		key, _ := c.Last()
		for i := 0; key != nil && i < maxLeafRecords; i++ {
			if bytes.Compare(key, next) >= 0 && !slices.Contains(layout.Format1Padding[:], string(key)) {
				return storeerr.Corruptf("the newest records of table %s are out of order", t)
			}
			key, _ = c.Prev()
		}
	}
	return nil
}

func (w *treeWriter) dropRecords(g *generation) error {
	for _, r := range slices.Sorted(maps.Keys(g.dropped)) {
		if err := w.remove(r.Table(), r.AppendKey(w.scratch[:0])); err != nil {
			return err
		}
		if class := g.dropped[r]; layout.IsRare(r, class) {
			if err := w.remove(layout.RareTable, layout.RareKey(class, r)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *treeWriter) addRecords(g *generation) error {
	var rare [][]byte
	for _, added := range g.records {
		if added.stored == nil {
			continue
		}
		r := added.ref
		if err := w.put(r.Table(), r.AppendKey(w.scratch[:0]), added.stored); err != nil {
			return err
		}
		if class, _ := layout.Peek(added.stored); layout.IsRare(r, class) {
			rare = append(rare, layout.RareKey(class, r))
		}
	}
	return w.markAll(layout.RareTable, rare)
}

func (w *treeWriter) writeParts(g *generation) error {
	for _, list := range g.droppedParts {
		for position := range list.Count {
			id := layout.PartID{List: list.ID, Position: position}
			if err := w.remove(layout.PartTable, id.AppendKey(w.scratch[:0])); err != nil {
				return err
			}
		}
	}
	inOrder := slices.SortedFunc(maps.Keys(g.parts), func(a, b layout.PartID) int {
		return cmp.Or(cmp.Compare(a.List, b.List), cmp.Compare(a.Position, b.Position))
	})
	for _, id := range inOrder {
		if err := w.put(layout.PartTable, id.AppendKey(w.scratch[:0]), g.parts[id]); err != nil {
			return err
		}
	}
	return nil
}

func (w *treeWriter) reschedule(g *generation) error {
	for stretch, move := range g.rescheduled {
		if err := w.remove(layout.DueTable, layout.Due{Time: move.from, Stretch: stretch}.Key()); err != nil {
			return err
		}
		if err := w.schedule(layout.Due{Time: move.to, Stretch: stretch}); err != nil {
			return err
		}
	}
	return nil
}

func (w *treeWriter) schedule(due layout.Due) error {
	if due.Time == clock.Never {
		return nil
	}
	return w.mark(layout.DueTable, due.Key())
}

// scheduleNewStretches gives each stretch that the generations add its one entry.
func (w *treeWriter) scheduleNewStretches(generations []*generation) error {
	due := layout.Due{Time: clock.Never}
	for _, g := range generations {
		for _, added := range g.records {
			if added.stored == nil || added.ref.IsHot() {
				continue
			}
			if stretch := added.ref.Seq() / layout.StretchLength; stretch != due.Stretch {
				if err := w.schedule(due); err != nil {
					return err
				}
				due = layout.Due{Time: clock.Never, Stretch: stretch}
			}
			_, expiry := layout.Peek(added.stored)
			due.Time = min(due.Time, expiry)
		}
	}
	return w.schedule(due)
}
