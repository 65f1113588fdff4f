//go:build linux

package trials

import (
	"bytes"
	"encoding/binary"
)

// The trials read just enough of the log's format to tell what the store is doing,
// and share no code with it.
const (
	blockSize       = 4096
	frameHeaderSize = 32
)

// A frame is a frame of the log, or a seal, as its header describes it.
type frame struct {
	offset         int
	salt, position uint64
	size           int // with the header
}

func (f frame) isSeal() bool { return f.size == frameHeaderSize }

// frameAt reports false unless a frame starts at that offset of data.
func frameAt(data []byte, offset int) (frame, bool) {
	b := data[offset:]
	if len(b) < frameHeaderSize || !bytes.HasPrefix(b, []byte("iWAL")) {
		return frame{}, false
	}
	return frame{
		offset: offset, salt: binary.BigEndian.Uint64(b[4:]), position: binary.BigEndian.Uint64(b[12:]),
		size: frameHeaderSize + int(binary.BigEndian.Uint32(b[20:])),
	}, true
}

func framesIn(data []byte) (frames []frame) {
	for offset := 0; offset < len(data); offset += blockSize {
		if f, ok := frameAt(data, offset); ok {
			frames = append(frames, f)
		}
	}
	return frames
}

// An event is the work of the store that a change belongs to.
type event string

const (
	appending     event = "append"
	wrapping      event = "wrap"          // a frame goes back to the start of the ring
	splitting     event = "split frame"   // and has its first part at the end
	checkpointing event = "checkpoint"    // any commit of bbolt's but the two below
	growingLog    event = "growth of log" // from the write of the new log on
	upgrading     event = "upgrade"       // the same, in a file that had no log
)

// A logWatch tells the events from the changes to one file. The disk's turn guards it.
type logWatch struct {
	salts       map[uint64]bool // of the logs that the file has been given
	hasLog      bool
	frameOffset int // of the last write of a frame; zero in a new log
	frameEvent  event
	newLogEvent event // of the commit under way, if that writes a log
}

// see returns the event of a change that is about to happen.
func (l *logWatch) see(kind changeKind, w write) event {
	switch kind {
	case writeFrame:
		l.seeFrame(w)
		return l.frameEvent
	case syncFrame:
		return l.frameEvent
	case writeSeal:
		if len(w.data) == blockSize && len(framesIn(w.data)) == 1 {
			return l.frameEvent
		}
		return checkpointing // which leaves a blank block before its seal
	case writePages:
		l.seePages(w)
	case writeMeta, syncPages, syncMeta, grow:
	default:
		return ""
	}
	if l.newLogEvent != "" {
		return l.newLogEvent
	}
	return checkpointing
}

func (l *logWatch) seeFrame(w write) {
	_, startsFrame := frameAt(w.data, 0)
	switch {
	case w.offset >= l.frameOffset:
		l.frameEvent = appending
	case startsFrame:
		l.frameEvent = wrapping
	default:
		l.frameEvent = splitting
	}
	l.frameOffset = w.offset
}

func (l *logWatch) seePages(w write) {
	for _, f := range framesIn(w.data) {
		if l.salts[f.salt] {
			continue
		}
		if l.salts == nil {
			l.salts = map[uint64]bool{}
		}
		l.salts[f.salt], l.newLogEvent = true, upgrading
		if l.hasLog {
			l.newLogEvent = growingLog
		}
	}
}

// passed notes that the store has been told of a change's success.
func (l *logWatch) passed(kind changeKind) {
	endsCommit := kind == syncMeta || kind == syncFile
	if kind == writeMeta && l.newLogEvent != "" {
		l.hasLog, l.frameOffset = true, 0
	}
	if endsCommit {
		l.newLogEvent = ""
	}
}
