package files

import (
	"encoding/binary"
	"os"
)

// A Place is one process's place in the line for the turn lock.
//
// The line is two counters in the turn file, after the byte that Windows locks:
//
//	 8  u32  the next ticket to give out
//	12  u32  the ticket whose turn it is
//
// It is only advice, which keeps many waiters in order and lets those far back
// sleep. So it is written without a lock or a sync, and errors are dropped: a
// process that cannot use it is always first in line.
type Place struct {
	file   *os.File
	ticket uint32
}

const (
	nextOffset    = 8
	servingOffset = 12
)

func readLine(f *os.File) (next, serving uint32) {
	var b [8]byte
	_, _ = f.ReadAt(b[:], nextOffset)
	return binary.BigEndian.Uint32(b[:]), binary.BigEndian.Uint32(b[4:])
}

func (p *Place) write(offset int64, n uint32) {
	_, _ = p.file.WriteAt(binary.BigEndian.AppendUint32(nil, n), offset)
}

// HasLine reports whether any process is waiting in line.
func (l *Locks) HasLine() bool {
	f, err := os.Open(l.Turn.Path())
	if err != nil {
		return false
	}
	defer f.Close()
	next, serving := readLine(f)
	return int32(next-serving) > 0
}

// JoinLine returns the last place in line. The caller must call Leave.
func (l *Locks) JoinLine() *Place {
	f, err := os.OpenFile(l.Turn.Path(), os.O_RDWR, 0)
	if err != nil {
		return new(Place)
	}
	next, serving := readLine(f)
	p := &Place{file: f, ticket: serving + uint32(max(0, int32(next-serving)))}
	p.write(nextOffset, p.ticket+1)
	return p
}

// Ahead returns how many processes are before p, some of which may have gone.
func (p *Place) Ahead() int {
	if p.file == nil {
		return 0
	}
	_, serving := readLine(p.file)
	return int(max(0, int32(p.ticket-serving)))
}

// Leave gives up the place. If the process has got the turn lock, the line moves
// on to the one behind it.
func (p *Place) Leave(served bool) {
	if p.file == nil {
		return
	}
	if _, serving := readLine(p.file); served && int32(p.ticket-serving) >= 0 {
		p.write(servingOffset, p.ticket+1)
	}
	_ = p.file.Close()
}
