package repair

import (
	"cmp"
	"context"
	"slices"

	"github.com/idemstore/idemstore/internal/layout"
	"github.com/idemstore/idemstore/internal/storage"
)

// A recordCopier writes the candidates oldest first, each over the older versions of its key.
type recordCopier struct {
	*copier
	candidates

	doubtful    map[layout.Key]string // the keys written as placeholders, and why
	unlisted    map[uint64]layout.Key // the keys written without the index, by hash
	fromReached map[layout.Key]bool   // those written from a page that is reached, unless exact
}

func (c *copier) copyRecords(ctx context.Context) error {
	rc := &recordCopier{
		copier:      c,
		candidates:  c.from.candidates(),
		doubtful:    map[layout.Key]string{},
		unlisted:    map[uint64]layout.Key{},
		fromReached: map[layout.Key]bool{},
	}
	for batch := range slices.Chunk(rc.refs, batchSize) {
		err := c.to.Update(ctx, func(tx *storage.Tx) error {
			for _, ref := range batch {
				if err := rc.copyRecord(tx, ref); err != nil {
					return err
				}
			}
			return ctx.Err()
		})
		if err != nil {
			return err
		}
	}
	census, err := c.to.Census(ctx)
	if err != nil {
		return err
	}
	var written int64
	for _, n := range census.Counts {
		written += n
	}
	rc.reportLosses(written)
	return nil
}

// copyRecord writes ref's record, or a placeholder for it.
func (c *recordCopier) copyRecord(tx *storage.Tx, ref layout.Ref) error {
	from := c.from
	hash, listed := c.listed[ref]
	reached := from.records[ref].reached
	k, item, whole := c.read(ref)
	doubt := ""
	switch {
	case listed && k.Hash != hash:
		// An older version would hide a placeholder that has no name.
		k, doubt = cmp.Or(c.unlisted[hash], layout.Key{Hash: hash}), "has lost its latest record"
	case !listed && k.Name == "" && (k.Hash == 0 || !reached):
		return nil
	case c.fromReached[k] && !reached && from.headerReached && !from.isPastLastCommit(ref) && !from.log.lostFrames:
		return nil // of a checkpoint that never finished
	case !whole:
		doubt = "lost some of its steps"
	case from.headerReached && from.hasData && c.isBeyondTheData(ref) && !item.Hot:
		doubt = "ended in a commit whose writes to the data of transactions, if any, are lost"
	}
	if !listed {
		c.unlisted[k.Hash] = k
	}
	if !c.exact && reached {
		c.fromReached[k] = true
	}
	delete(c.doubtful, layout.Key{Hash: k.Hash})
	delete(c.doubtful, k)
	if doubt != "" {
		c.doubtful[k] = doubt
		item = storage.Item{Record: c.placeholder}
	}
	older, err := tx.Peek(k)
	if err == nil {
		tx.Put(k, older.Version, item.Record, item.Parts...)
	}
	return err
}

// isBeyondTheData reports whether ref is from a commit that neither the header's
// checkpoint nor a frame gives, so that its writes to the caller's data are not copied.
func (c *recordCopier) isBeyondTheData(ref layout.Ref) bool {
	return ref.Seq() >= c.from.header.NextSeq && c.from.records[ref].logged == nil
}

// read returns a record's key, if that survives, and whether all of it does.
func (c *recordCopier) read(ref layout.Ref) (k layout.Key, item storage.Item, whole bool) {
	from, key := c.from, ref.AppendKey(nil)
	record, err := layout.ParseRecord(ref.Table(), key, from.value(ref.Table(), key, from.records[ref]))
	if err != nil {
		return layout.Key{}, storage.Item{}, false
	}
	k = layout.Key{Name: string(record.Name), Hash: record.Hash(&c.hasher)}
	item.Record = record.Record
	for position := range record.Parts.Count {
		key := layout.PartID{List: record.Parts.ID, Position: position}.AppendKey(nil)
		part, ok := layout.Verify(layout.PartTable, key, from.value(layout.PartTable, key, from.parts[string(key)]))
		if !ok {
			return k, storage.Item{}, false
		}
		item.Parts = append(item.Parts, part)
	}
	return k, item, k.Name != "" && c.validate(&item) == nil
}

func (c *recordCopier) reportLosses(written int64) {
	c.report.Doubtful = len(c.doubtful)
	c.report.Records = int(written) - len(c.doubtful)
	nameless := 0
	for k, doubt := range c.doubtful {
		if k.Name == "" {
			nameless++
		} else {
			c.lose("Key %q %s, and is now interrupted.", k.Name, doubt)
		}
	}
	slices.Sort(c.report.Losses)
	if nameless > 0 {
		c.lose("Unreadable records: %d. Their keys cannot be listed, but each answers as interrupted.", nameless)
	}
	from := c.from
	switch {
	case from.header == nil:
		c.lose("The header is gone, so it is unknown how many records are missing. Their keys count as new, and the others expire late.")
	case !from.headerIsCurrent():
		c.lose("The last commit cannot be identified. Keys written after the newest one found count as new.")
	}
	if from.log.lostFrames {
		c.lose("Some commits are missing from the log. Keys that were written only in those count as new.")
	}
	if from.header != nil && from.recordCount() > written {
		c.lose("Records gone without a trace: at least %d. Their keys count as new.", from.recordCount()-written)
	}
	if !c.exact {
		c.lose("The index was rebuilt from the records found, so what was forgotten, released or never committed may be back, and a key that lost its record too is new or has an earlier one.")
	}
}
