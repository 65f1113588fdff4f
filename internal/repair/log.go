package repair

import (
	"github.com/idemstore/idemstore/internal/layout"
	"github.com/idemstore/idemstore/internal/wal"
)

// A logScan is what the frames after the header's checkpoint did.
type logScan struct {
	changes []layout.Change
	pairs   map[string][]byte // a nil value deletes
	nextSeq uint64
	added   int64 // records, less those removed

	lostFrames bool // some commits are gone altogether
	lostPairs  int
}

// scanLog reads the log, and adds its records and parts to those of the pages, as if
// a checkpoint had written them. It finds the log by its salt, so it needs no tree.
func (s *pageScan) scanLog() logScan {
	found := logScan{pairs: map[string][]byte{}}
	log := s.newestLog
	if s.header != nil && s.header.Format1 == nil {
		log = &s.header.Log
	}
	if log == nil || log.Blocks == 0 {
		return found
	}
	size := int64(s.pages.Count) * s.pages.Size
	ring, ok := wal.Locate(s.pages.File, size, log.Salt, log.Blocks)
	if !ok {
		// If the log's pages are there, it was empty and has lost only its seal.
		found.lostFrames = s.newestLog == nil || s.newestLog.Salt != log.Salt
		return found
	}
	found.lostFrames = ring.Offset+int64(ring.Blocks)*wal.BlockSize > size // the file is cut short
	for _, remnant := range wal.Salvage(s.pages.File, ring, log.Start) {
		commit, err := layout.ParseCommit(remnant.Payload, nil)
		if err != nil || wal.BlocksFor(commit.Size()) < remnant.Blocks {
			found.lostFrames = true
		}
		for i := range commit.Edits {
			s.applyEdit(&found, &commit.Edits[i])
		}
		if err == nil && s.header != nil {
			s.header.Clock = commit.Mark()
		}
	}
	return found
}

func (s *pageScan) applyEdit(found *logScan, e *layout.Edit) {
	at := location{logged: e.Value, checksum: layout.ChecksumOf(e.Value), reached: true}
	switch e.Kind {
	case layout.ReplaceRecord:
		found.changes = append(found.changes, e.Change)
		if e.Change.Old != 0 {
			delete(s.records, e.Change.Old)
			found.added--
		}
		if r := e.Change.New; r != 0 {
			if _, ok := layout.Verify(r.Table(), r.AppendKey(nil), e.Value); ok {
				s.records[r] = at
			}
			found.added++
			found.nextSeq = max(found.nextSeq, r.Seq()+1)
		}
	case layout.AddPart:
		s.parts[string(e.Part.AppendKey(nil))] = at
	case layout.WritePair:
		s.hasData = true
		if pair, ok := layout.ParsePair(e.Value); ok {
			found.pairs[pair.Key] = pair.Value
		} else {
			found.lostPairs++
		}
	}
}
