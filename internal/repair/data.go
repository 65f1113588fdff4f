package repair

import (
	"bytes"
	"context"
	"maps"
	"slices"

	"github.com/idemstore/idemstore/internal/layout"
	"github.com/idemstore/idemstore/internal/storage"
)

// batchBytes bounds the values that share a commit.
const batchBytes = 16 << 20

// A dataCopier writes the caller's data in batches.
type dataCopier struct {
	*copier
	batch []layout.Pair
	size  int
}

// copyData copies the caller's data. Entries change in place, so an old one in a free
// page cannot be told from the current one. Only those that the header's checkpoint
// reaches are taken, and then the log's writes.
func (c *copier) copyData(ctx context.Context) error {
	from, out := c.from, &dataCopier{copier: c}
	var read int64
	var last []byte
	chained := true
	for _, key := range slices.Sorted(maps.Keys(from.links)) {
		link, err := from.readLink(key)
		chained = chained && err == nil && bytes.Equal(link.Prev, last)
		last = []byte(key)
		if err != nil || key == layout.DataEnd {
			continue
		}
		read++
		pair := layout.Pair{Key: key[len(layout.DataPrefix):], Value: link.Value}
		if _, rewritten := from.log.pairs[pair.Key]; rewritten {
			continue
		}
		if err := out.add(ctx, pair); err != nil {
			return err
		}
	}
	for _, key := range slices.Sorted(maps.Keys(from.log.pairs)) {
		if err := out.add(ctx, layout.Pair{Key: key, Value: from.log.pairs[key]}); err != nil {
			return err
		}
	}
	c.reportDataLosses(read, chained && string(last) == layout.DataEnd)
	return out.flush(ctx)
}

// readLink returns a link with its value, wherever that lies.
func (r *remains) readLink(key string) (layout.Link, error) {
	link, err := layout.ParseLink([]byte(key), r.value(layout.DataTable, []byte(key), r.links[key]))
	if err == nil && link.IsBlob {
		at := r.blobs[blobID{key, layout.ChecksumOf(link.Value)}]
		link.Value, err = link.BlobValue(r.value(layout.BlobTable, link.Key, at))
	}
	return link, err
}

func (c *dataCopier) add(ctx context.Context, pair layout.Pair) error {
	if pair.Value == nil {
		return nil
	}
	c.report.Entries++
	c.batch = append(c.batch, pair)
	c.size += len(pair.Value)
	if len(c.batch) < batchSize && c.size < batchBytes {
		return nil
	}
	return c.flush(ctx)
}

func (c *dataCopier) flush(ctx context.Context) error {
	batch := c.batch
	c.batch, c.size = nil, 0
	if err := ctx.Err(); err != nil {
		return err
	}
	return c.to.Update(ctx, func(tx *storage.Tx) error { return tx.WriteData(batch) })
}

// reportDataLosses is told how many links could be read, and whether they make a whole chain.
func (c *copier) reportDataLosses(read int64, wholeChain bool) {
	from := c.from
	treeIsWhole := from.headerIsCurrent() && (wholeChain || from.header.Entries == 0 && read == 0)
	logIsWhole := from.log.lostPairs == 0 && !from.log.lostFrames
	switch {
	case treeIsWhole && logIsWhole:
	case from.header != nil && from.header.Entries > read:
		c.lose("Entries of the data written by transactions that could not be read: %d of %d.", from.header.Entries-read, from.header.Entries)
	case from.hasData || from.header == nil:
		c.lose("The data written by transactions, if there was any, may be incomplete or out of date.")
	}
}
