package storage

import (
	"cmp"
	"context"
	"errors"
	"slices"

	bolt "go.etcd.io/bbolt"

	"github.com/idemstore/idemstore/internal/boltfile"
	"github.com/idemstore/idemstore/internal/clock"
	"github.com/idemstore/idemstore/internal/layout"
	"github.com/idemstore/idemstore/internal/storeerr"
)

// A snapshot is the durable state at one moment, read from the file and not from
// memory. Writing goes on beside it.
type snapshot struct {
	file    *boltfile.File
	tx      *bolt.Tx
	header  layout.Header
	unspent *generation // what the log held
	logEnd  uint64
	mark    clock.Mark
}

// takeSnapshot is for a caller that holds both of the DB's locks. It must roll the
// transaction back.
func (db *DB) takeSnapshot() (snapshot, error) {
	s := snapshot{file: db.state.file, header: db.state.header, logEnd: db.log.End.Position, mark: db.clock.Mark()}
	if !db.hasNoNewCheckpoint(s.file) {
		return s, cmp.Or(db.state.failure, errReplaced)
	}
	err := boltfile.RecoverCorruption(func() (err error) {
		s.unspent, err = db.readUnspent()
		if err == nil {
			s.tx, err = s.file.Bolt.Begin(false)
		}
		return err
	})
	return s, err
}

// withSnapshot runs fn on a snapshot, with no lock held.
func (db *DB) withSnapshot(fn func(snapshot) error) error {
	var s snapshot
	err := db.exclusively(func() (err error) {
		s, err = db.takeSnapshot()
		return err
	})
	if err != nil {
		return err
	}
	defer s.tx.Rollback()
	return boltfile.RecoverCorruption(func() error { return fn(s) })
}

// Check reads the whole file and verifies it.
func (db *DB) Check(ctx context.Context, validate Validator) error {
	if err := db.withSnapshot(func(s snapshot) error { return db.verify(ctx, s, validate) }); err != nil {
		return err
	}
	// Only checkpoints change the freelist, so commits go on while the log has room.
	db.treeLock.Lock()
	defer db.treeLock.Unlock()
	if db.state.file == nil {
		return storeerr.ErrClosed
	}
	if !db.config.ReadOnly {
		return db.state.file.CheckFreelist()
	}
	// A read-only file was opened without its freelist.
	f, err := boltfile.TryOpen(db.path, boltfile.ReadWithFreelist)
	if f == nil {
		return cmp.Or(err, errReplaced)
	}
	return errors.Join(f.CheckFreelist(), f.Close())
}

// A slotSum sums a set of the index's slots in constant space and any order.
type slotSum struct {
	count int64
	sum   uint64
}

func (s *slotSum) add(hash uint64, r layout.Ref, sign int64) {
	if r == 0 {
		return
	}
	x := (hash ^ uint64(r)*0x9e3779b97f4a7c15) * 0xbf58476d1ce4e5b9
	s.count += sign
	s.sum += uint64(sign) * (x ^ x>>29)
}

// A checker verifies the trees of a snapshot by themselves, and then its log on top.
type checker struct {
	view
	unspent  *generation
	hasher   *layout.Hasher
	validate Validator
	stop     func() error

	records     slotSum
	counts      [layout.Classes]int64
	parts, rare int64
	due         map[uint64]clock.Time // by stretch
	damage      []error
}

func (db *DB) verify(ctx context.Context, s snapshot, validate Validator) error {
	if err := s.file.CheckTree(s.tx, db.stopper(ctx)); err != nil {
		return err
	}
	header, err := readHeader(s.tx)
	if err != nil {
		return err
	}
	if _, err := locateLog(s.file, s.tx, &header); err != nil {
		return err
	}
	c := &checker{view: view{tx: s.tx, header: &header}, unspent: s.unspent, hasher: &db.hasher, validate: validate, stop: db.stopper(ctx)}
	c.generations = []*generation{c.firstGeneration()}
	for _, check := range []func() error{c.readDue, c.checkRecords, c.checkTotals, c.checkIndex, c.checkData, c.checkLog} {
		if err := check(); err != nil {
			return errors.Join(append(c.damage, err)...)
		}
	}
	return nil
}

func (c *checker) readDue() error {
	c.due = map[uint64]clock.Time{}
	if old := c.header.Format1; old != nil {
		c.due[c.header.NextSeq/layout.StretchLength] = old.OpenDue
	}
	return c.bucket(layout.DueTable).ForEach(func(key, stored []byte) error {
		due, err := layout.ParseDue(key, stored)
		c.due[due.Stretch] = due.Time
		return err
	})
}

// maxReported is how many damaged records Check names.
const maxReported = 10

func (c *checker) checkRecords() error {
	// Each table is listed with the one whose checksums its records have.
	tables := [][2]layout.Table{{layout.HotTable, layout.HotTable}, {layout.RecordTable, layout.RecordTable}}
	if c.header.Format1 != nil {
		tables = append(tables, [2]layout.Table{layout.YoungTable, layout.RecordTable})
	}
	for _, t := range tables {
		err := c.bucket(t[0]).ForEach(func(key, value []byte) error {
			if c.header.Format1 != nil && slices.Contains(layout.Format1Padding[:], string(key)) {
				return nil
			}
			if err := c.checkRecord(t[1], key, c.content(t[0], key, value)); err != nil {
				c.damage = append(c.damage, err)
			}
			if len(c.damage) == maxReported {
				return storeerr.Corruptf("gave up after %d records", maxReported)
			}
			return c.stop()
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *checker) checkRecord(t layout.Table, key, stored []byte) error {
	record, err := layout.ParseRecord(t, key, stored)
	if err != nil {
		return err
	}
	c.records.add(record.Hash(c.hasher), record.Ref, 1)
	c.counts[record.Class]++
	c.parts += int64(record.Parts.Count)
	due, scheduled := c.due[record.Ref.Seq()/layout.StretchLength]
	if !record.Hot && record.Expiry != clock.Never && (!scheduled || due > record.Expiry) {
		return storeerr.Corruptf("record %x is not due to be swept when it expires", key)
	}
	if c.header.Format1 == nil && layout.IsRare(record.Ref, record.Class) {
		c.rare++
		rareKey := layout.RareKey(record.Class, record.Ref)
		if _, ok := layout.Verify(layout.RareTable, rareKey, c.get(layout.RareTable, rareKey)); !ok {
			return storeerr.Corruptf("record %x is not in the rare table", key)
		}
	}
	// Reading it again by its ref also tests the way down the tree.
	return c.checkContent(record.Ref)
}

func (c *checker) checkContent(r layout.Ref) error {
	record, err := c.load(r)
	if err != nil {
		return err
	}
	item, err := c.item(&record, func(part []byte) []byte { return part })
	if err != nil {
		return err
	}
	return c.validate(&item)
}

func (c *checker) checkTotals() error {
	h := c.header
	if len(c.damage) > 0 {
		return storeerr.Corruptf("%d of the records cannot be trusted", len(c.damage))
	}
	if c.counts != h.Counts {
		return storeerr.Corruptf("the header counts %d records by state as %v, but the tables hold %v", h.Records(), h.Counts, c.counts)
	}
	return cmp.Or(
		c.requireCount(layout.PartTable, c.parts),
		c.requireCount(layout.JournalTable, int64(h.NextChunk-h.FirstChunk)),
		c.requireCount(layout.RareTable, c.rare),
	)
}

func (c *checker) requireCount(t layout.Table, want int64) error {
	if c.header.Format1 != nil && (t == layout.RareTable || t == layout.BlobTable) {
		return nil
	}
	if n := c.count(t); n != want {
		return storeerr.Corruptf("table %s has %d entries, not %d", t, n, want)
	}
	return nil
}

func (c *checker) checkIndex() error {
	journal, err := c.readJournal()
	if err != nil {
		return err
	}
	var index slotSum
	for change := range journal.all() {
		index.add(change.Hash, change.New, 1)
		index.add(change.Hash, change.Old, -1)
	}
	var shards int64
	err = c.eachShard(0, func(shard layout.Shard) bool {
		shards++
		for i := range shard.Len() {
			slot := shard.Slot(i)
			index.add(slot.Hash, slot.Ref, 1)
		}
		return true
	})
	if err != nil {
		return err
	}
	if index != c.records {
		return storeerr.Corruptf("the index, with %d entries, does not match the %d records", index.count, c.records.count)
	}
	return c.requireCount(layout.IndexTable, shards)
}

func (c *checker) checkData() error {
	var entries, blobs int64
	l, err := c.seekLink([]byte(layout.DataPrefix))
	for ; err == nil && !isLastLink(l); l, err = c.nextLink(l) {
		entries++
		if l.IsBlob {
			blobs++
		}
		if _, err := c.linkValue(l); err != nil {
			return err
		}
		if err := c.stop(); err != nil {
			return err
		}
	}
	if err == nil && entries != c.header.Entries {
		err = errBrokenChain
	}
	return cmp.Or(err, c.requireCount(layout.DataTable, entries+1), c.requireCount(layout.BlobTable, blobs))
}

// checkLog verifies that what the log removes is in the trees, and that what it adds
// can be read.
func (c *checker) checkLog() error {
	for r := range c.unspent.dropped {
		if _, err := c.load(r); err != nil {
			return err
		}
	}
	c.generations = append([]*generation{c.unspent}, c.generations...)
	for _, added := range c.unspent.records {
		if added.stored == nil {
			continue
		}
		if err := c.checkContent(added.ref); err != nil {
			return err
		}
	}
	return nil
}
