package storage

import (
	"bytes"
	"context"
	"slices"

	"github.com/idemstore/idemstore/internal/boltfile"
	"github.com/idemstore/idemstore/internal/clock"
	"github.com/idemstore/idemstore/internal/layout"
	"github.com/idemstore/idemstore/internal/storeerr"
)

// A page of a scan ends after this many records or bytes.
const (
	pageRecords = 512
	pageBytes   = 1 << 20
)

// A Match is a copy of a record that a scan met, or the reason why it could not be read.
type Match struct {
	Name string
	Item
	Err error
}

// AnyClass makes a scan read every record.
const AnyClass = 0

// A Scan reads records a page at a time, and holds no transaction in between. It
// leaves out versions written after its first page.
//
// The first page has all the hot records, which would be gone by a later one. The
// others come in the order of their refs, which a checkpoint does not change.
type Scan struct {
	// Class picks, beside the hot records, those of one class.
	Class uint8
	// Want narrows the choice further. It runs inside a transaction. The name
	// of a placeholder is empty.
	Want     func(name []byte, expiry clock.Time) bool
	CopyPart PartCopier

	started, done bool
	next, end     layout.Ref // what is left
	byRareTable   bool
	ahead         *boltfile.ReadAhead
	matches       []Match // the last page, whose memory the next one takes

	// If nothing is written meanwhile, a full scan must meet every record.
	counts [layout.Classes]int64
	unmet  int64
}

// Done reports whether the scan has ended.
func (s *Scan) Done() bool { return s.done }

// A page gathers matches.
type page struct {
	scan    *Scan
	view    *view
	matches []Match
	met     int
	bytes   int
}

func (p *page) isFull() bool { return p.met >= pageRecords || p.bytes >= pageBytes }

func (p *page) add(record *layout.StoredRecord, err error) {
	s := p.scan
	p.met++
	s.unmet--
	if err != nil {
		p.matches = append(p.matches, Match{Err: err})
		return
	}
	ofClass := record.Hot || s.Class == AnyClass || s.Class == record.Class
	if !ofClass || !s.Want(record.Name, record.Expiry) {
		return
	}
	item, err := p.view.item(record, s.CopyPart)
	p.matches = append(p.matches, Match{string(record.Name), item, err})
	p.bytes += len(record.Body)
}

// Next returns the next page of s, which may be empty. The slice is valid until the next call.
func (db *DB) Next(ctx context.Context, s *Scan) ([]Match, error) {
	clear(s.matches)
	p := page{scan: s, matches: s.matches[:0]}
	err := db.read(ctx, waitIfAhead, func(v *view) error {
		p.view = v
		if !s.ahead.Serves(db.state.file) {
			s.ahead = boltfile.NewReadAhead(db.state.file)
		}
		switch {
		case !s.started:
			p.start()
			return nil
		case s.byRareTable:
			p.readRareTable()
		default:
			p.readRecordTable()
		}
		p.readGenerations()
		s.done = !p.isFull()
		unchanged := s.counts == v.counts() && s.end == layout.NewRef(v.nextSeq(), false)
		if s.done && !s.byRareTable && unchanged && s.unmet != 0 {
			return storeerr.Corruptf("the header counts %d more records than could be found", s.unmet)
		}
		return nil
	})
	s.matches = p.matches
	return p.matches, err
}

// start reads the hot records, and chooses how to find the others.
func (p *page) start() {
	s, v := p.scan, p.view
	s.started, s.end, s.counts = true, layout.NewRef(v.nextSeq(), false), v.counts()
	for _, n := range s.counts {
		s.unmet += n
	}
	v.eachHot(p.add)
	if s.Class == AnyClass || s.Class == layout.BulkClass || v.header.Format1 != nil {
		return
	}
	// The rare table is trusted only if it accounts for every record of the class.
	listed := v.count(layout.RareTable, s.Class)
	_ = v.bucket(layout.HotTable).ForEach(func(key, value []byte) error {
		if class, _ := layout.Peek(v.content(layout.HotTable, key, value)); class == s.Class {
			listed++
		}
		return nil
	})
	s.byRareTable = listed == v.header.Counts[s.Class]
}

func (p *page) readRecordTable() {
	s, v := p.scan, p.view
	c := v.bucket(layout.RecordTable).Cursor()
	for key, value := c.Seek(s.next.AppendKey(nil)); isRecordKey(key) && !p.isFull(); key, value = c.Next() {
		s.ahead.Touch(key)
		stored := v.content(layout.RecordTable, key, value)
		if value == nil {
			s.ahead.Touch(stored)
		}
		v.pages.Pass(len(stored))
		record, err := layout.ParseRecord(layout.RecordTable, key, stored)
		switch {
		case err != nil:
			// A page must not end here, or the next would meet this record again.
			p.add(nil, err)
			p.met--
			continue
		case record.Ref < s.next:
			panic("the records are out of order")
		case record.Ref >= s.end:
			return
		}
		s.next = record.Ref + 1
		if !v.isDropped(record.Ref) {
			p.add(&record, nil)
		}
	}
}

func (p *page) readRareTable() {
	s, v := p.scan, p.view
	c := v.bucket(layout.RareTable).Cursor()
	for key, stored := c.Seek(layout.RareKey(s.Class, s.next)); len(key) > 0 && key[0] == s.Class && !p.isFull(); key, stored = c.Next() {
		if _, ok := layout.Verify(layout.RareTable, key, stored); !ok {
			p.add(nil, storeerr.Corruptf("an entry of the rare table fails its checksum"))
			p.met--
			continue
		}
		r := layout.Ref(layout.Read48(key[1:]))
		if r >= s.end {
			return
		}
		s.next = r + 1
		if !v.isDropped(r) {
			record, err := v.load(r)
			p.add(&record, err)
		}
	}
}

func (p *page) readGenerations() {
	s, v := p.scan, p.view
	for _, g := range slices.Backward(v.generations) {
		first, _ := g.search(s.next)
		for _, added := range g.records[first:] {
			if p.isFull() || added.ref >= s.end {
				return
			}
			s.next = added.ref + 1
			class, _ := layout.Peek(added.stored)
			if added.stored == nil || added.ref.IsHot() || s.byRareTable && class != s.Class || v.isDropped(added.ref) {
				continue
			}
			record, err := v.parseAdded(added)
			p.add(&record, err)
		}
	}
}

func (v *view) parseAdded(added addedRecord) (layout.StoredRecord, error) {
	return layout.ParseRecord(added.ref.Table(), added.ref.AppendKey(v.scratch[:0]), added.stored)
}

// eachHot calls fn with every hot record, or the reason why it cannot be read.
func (v *view) eachHot(fn func(*layout.StoredRecord, error)) {
	_ = v.bucket(layout.HotTable).ForEach(func(key, value []byte) error {
		record, err := layout.ParseRecord(layout.HotTable, key, v.content(layout.HotTable, key, value))
		if err != nil || !v.isDropped(record.Ref) {
			fn(&record, err)
		}
		return nil
	})
	for _, g := range slices.Backward(v.generations) {
		for _, added := range g.records {
			if added.stored != nil && added.ref.IsHot() && !v.isDropped(added.ref) {
				record, err := v.parseAdded(added)
				fn(&record, err)
			}
		}
	}
}

// A Census counts a store's records at one moment.
type Census struct {
	Counts   [layout.Classes]int64 // expired records included, until they are swept
	Hot      []Match               // the hot records, without their parts
	FileSize int64
}

// Census reads no record from the trees but the hot ones.
func (db *DB) Census(ctx context.Context) (census Census, err error) {
	err = db.read(ctx, waitIfAhead, func(v *view) error {
		info, err := db.state.file.OS.Stat()
		if err != nil {
			return err
		}
		census = Census{Counts: v.counts(), FileSize: info.Size()}
		v.eachHot(func(record *layout.StoredRecord, err error) {
			item := Item{Record: record.Record, Version: versionOf(record)}
			item.Body = bytes.Clone(item.Body)
			census.Hot = append(census.Hot, Match{string(record.Name), item, err})
		})
		return nil
	})
	return census, err
}
