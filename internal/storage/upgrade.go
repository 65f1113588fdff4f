package storage

import (
	"bytes"

	"github.com/idemstore/idemstore/internal/boltfile"
	"github.com/idemstore/idemstore/internal/layout"
	"github.com/idemstore/idemstore/internal/storeerr"
)

// HasFormat1 reports whether the file must be upgraded before it is written.
func (db *DB) HasFormat1() bool {
	r := db.readers.lock()
	defer db.readers.unlock(r)
	return db.state.header.Format1 != nil
}

// Upgrade gives the file the current format, in one bbolt commit. Programs that
// know only format 1 refuse it from then on.
func (db *DB) Upgrade() error {
	if db.config.ReadOnly {
		return storeerr.ErrReadOnly
	}
	return db.exclusively(func() error {
		if db.state.header.Format1 == nil {
			return nil
		}
		if err := db.checkpointAll(new(generation), minLogBlocks); err != nil {
			return err
		}
		// A second commit leaves no meta page that leads to format 1. If it fails, the
		// next write makes up for it.
		if db.checkpointAll(new(generation), 0) != nil {
			return nil //nolint:nilerr // as said above
		}
		// An older program's Repair believes the last page that names a format, even a free one.
		if err := db.state.file.ReplaceInFreePages(layout.FormatEntries()); err != nil {
			_ = db.refuseWrites(err) // the upgrade is durable all the same
		}
		return nil
	})
}

// firstGeneration returns the generation that goes on top of the view's trees.
//
// Format 1 kept its newest records in a table of their own. The index and the counts
// have them already, so they only need to be found.
func (v *view) firstGeneration() *generation {
	g := newGeneration(v.header.NextSeq)
	if v.header.Format1 == nil {
		return g
	}
	// A record that cannot be read is left out, and its key then answers ErrCorrupt.
	_ = boltfile.RecoverCorruption(func() error {
		return v.bucket(layout.YoungTable).ForEach(func(key, stored []byte) error {
			if s, err := layout.ParseRecord(layout.RecordTable, key, stored); err == nil {
				g.records = append(g.records, addedRecord{s.Ref, bytes.Clone(stored)})
			}
			return nil
		})
	})
	return g
}

// isRecordKey reports whether a cursor on a table of records is not at its end.
func isRecordKey(key []byte) bool { return key != nil && string(key) != layout.Format1Padding[0] }

// upgrade turns the tables of format 1 into those of format 2, apart from the log.
func (w *treeWriter) upgrade(f *boltfile.File, young *generation) error {
	h := w.header
	if err := w.requireRoomToAppend(); err != nil {
		return err
	}
	if err := w.createTables(layout.RareTable, layout.BlobTable); err != nil {
		return err
	}
	if err := w.listRareRecords(f, young); err != nil {
		return err
	}
	if err := w.addRecords(young); err != nil {
		return err
	}
	for _, key := range layout.Format1Padding {
		if err := w.remove(layout.RecordTable, []byte(key)); err != nil {
			return err
		}
	}
	for _, t := range []layout.Table{layout.YoungTable, layout.SpareTable} {
		if err := w.tx.DeleteBucket(t.Name()); err != nil {
			return storeerr.Corruptf("delete table %s: %v", t, err)
		}
	}
	if err := w.schedule(layout.Due{Time: h.Format1.OpenDue, Stretch: h.NextSeq / layout.StretchLength}); err != nil {
		return err
	}
	h.NextSeq = stretchAfter(h.NextSeq + 1)
	h.Format1, h.Upgraded = nil, true
	return w.putFormat()
}

// listRareRecords fills the rare table. It reads records only until it has met as
// many rare ones as the header counts. If damage hides some, scans notice that the
// table is short, and do without it.
func (w *treeWriter) listRareRecords(f *boltfile.File, young *generation) error {
	var keys [][]byte
	_ = boltfile.RecoverCorruption(func() error {
		missing := w.header.Records() - w.header.Counts[layout.BulkClass] - w.count(layout.HotTable)
		for _, added := range young.records {
			if class, _ := layout.Peek(added.stored); class != layout.BulkClass {
				missing--
			}
		}
		ahead := boltfile.NewReadAhead(f)
		c := w.bucket(layout.RecordTable).Cursor()
		for key, value := c.First(); missing > 0 && isRecordKey(key); key, value = c.Next() {
			ahead.Touch(key)
			stored := w.content(layout.RecordTable, key, value)
			if class, _ := layout.Peek(stored); class == layout.BulkClass {
				continue
			}
			if s, err := layout.ParseRecord(layout.RecordTable, key, stored); err == nil {
				keys = append(keys, layout.RareKey(s.Class, s.Ref))
				missing--
			}
		}
		return nil
	})
	return w.markAll(layout.RareTable, keys)
}
