package boltfile

import (
	"encoding/binary"
	"sync/atomic"
	"unsafe"

	bolt "go.etcd.io/bbolt"

	"github.com/idemstore/idemstore/internal/files"
)

// A Map is a read transaction's pages, as they lie in memory. It finds keys that are
// six-byte numbers. Those of a store are spread evenly, so a guess comes close, where
// bbolt's bisection would miss the processor's cache at each step.
//
// The zero Map finds nothing.
type Map struct {
	bytes    []byte
	pageSize uint64
	passed   *atomic.Int64 // the file's
}

// MapOf returns the pages of a read transaction, which are valid until it ends.
func (f *File) MapOf(tx *bolt.Tx) Map {
	start := (*byte)(unsafe.Add(nil, f.Bolt.Info().Data))
	return Map{unsafe.Slice(start, tx.Size()), uint64(f.PageSize), &f.passed}
}

// maxPassed is how many bytes are passed before the process gives up its pages.
const maxPassed = 16 << 20

// Pass says that size bytes have been read on a way through the file, and will hardly
// be read again. Every page that has been touched counts as the process's memory, so
// now and then Pass gives them all up. They stay in the system's cache.
func (m Map) Pass(size int) {
	if m.passed != nil && m.passed.Add(int64(size)) >= maxPassed {
		m.passed.Store(0)
		files.ReleasePages(m.bytes)
	}
}

const (
	numberSize = 6
	maxDepth   = 16 // more than any sound tree has
)

// Seek returns the first entry of b whose key is n or more. limit is an estimate of
// the greatest key. It returns a nil key for anything out of the ordinary, such as a
// nested bucket, a malformed page or the end of b. bbolt must then be asked.
func (m Map) Seek(b *bolt.Bucket, n, limit uint64) (key, value []byte) {
	return m.seek(uint64(b.Root()), n, limit)
}

// A span is where a page's keys lie: from low, which is its first, up to high.
type span struct{ low, high uint64 }

// share returns how far into s the number n lies, from 0 to 1.
func (s span) share(n uint64) float64 {
	if n <= s.low {
		return 0
	}
	return float64(int64(n-s.low)) / float64(int64(max(s.high, n+1)-s.low))
}

func (m Map) seek(id, n, limit uint64) (key, value []byte) {
	p, ok := m.page(id)
	if !ok {
		return nil, nil
	}
	keys := span{p.number(0), limit}
	var following uint64 // the page whose keys come after those of p
	for depth := 0; ok && depth < 2*maxDepth; depth++ {
		var i int
		i, keys = p.search(n, keys)
		if p.isLeaf && p.number(i) < n {
			i++
		}
		switch {
		case p.isLeaf && i < p.count:
			return p.entry(i)
		case p.isLeaf:
			id, following, keys = following, 0, span{keys.high, keys.high}
		case i+1 < p.count:
			id, following = p.child(i), p.child(i+1)
		default:
			id = p.child(i)
		}
		m.preload(id, keys.share(n))
		p, ok = m.page(id)
	}
	return nil, nil
}

// preload reads the start of a page, and the part that lies at that share of it. The
// processor then waits for them together, where a search would wait for each in turn.
//
//go:noinline // or the reads would be dropped with the result
func (m Map) preload(id uint64, share float64) (sum byte) {
	const cacheLine = 64
	if id >= uint64(len(m.bytes))/m.pageSize {
		return 0
	}
	page := m.bytes[id*m.pageSize:][:m.pageSize]
	for i := 0; i < min(3*cacheLine, len(page)); i += cacheLine {
		sum += page[i]
	}
	guess := int(share * float64(len(page)))
	for i := max(guess-4*cacheLine, 0); i < min(guess+8*cacheLine, len(page)); i += cacheLine {
		sum += page[i]
	}
	return sum
}

// A numberedPage is a branch or a leaf. Its bytes run on to the end of the map.
type numberedPage struct {
	bytes  []byte
	count  int
	isLeaf bool
}

func (m Map) page(id uint64) (numberedPage, bool) {
	if id == 0 || m.bytes == nil || id >= uint64(len(m.bytes))/m.pageSize {
		return numberedPage{}, false
	}
	b := m.bytes[id*m.pageSize:]
	flags, count := native.Uint16(b[8:]), int(native.Uint16(b[10:]))
	sound := native.Uint64(b) == id && (flags == leafPage || flags == branchPage) &&
		count > 0 && pageHeaderSize+count*elementSize <= len(b)
	return numberedPage{b, count, flags == leafPage}, sound
}

func (p *numberedPage) element(i int) []byte { return p.bytes[pageHeaderSize+i*elementSize:] }

func (p *numberedPage) child(i int) uint64 { return native.Uint64(p.element(i)[8:]) }

// number returns the key of element i, or zero if that is out of bounds.
func (p *numberedPage) number(i int) uint64 {
	e := p.element(i)
	offset := uint64(native.Uint32(e))
	if p.isLeaf {
		offset = uint64(native.Uint32(e[4:]))
	}
	if offset+8 > uint64(len(e)) {
		return 0
	}
	return binary.BigEndian.Uint64(e[offset:]) >> (8 * (8 - numberSize))
}

func (p *numberedPage) entry(i int) (key, value []byte) {
	e := p.element(i)
	offset, valueSize := uint64(native.Uint32(e[4:])), uint64(native.Uint32(e[12:]))
	if native.Uint32(e) != 0 || native.Uint32(e[8:]) != numberSize || offset+numberSize+valueSize > uint64(len(e)) {
		return nil, nil
	}
	return e[offset:][:numberSize], e[offset+numberSize:][:valueSize]
}

// maxGuesses is how often search guesses before it falls back to bisection.
const maxGuesses = 5

// search returns the last element whose key is at most n, or else the first, and the
// span from that key to the next.
func (p *numberedPage) search(n uint64, keys span) (int, span) {
	low, high := 0, p.count
	for guesses := 0; high-low > 1 && keys.low != n; guesses++ {
		i := (low + high) / 2
		if guesses < maxGuesses {
			i = min(max(low+int(keys.share(n)*float64(high-low)+0.01), low+1), high-1)
		}
		if key := p.number(i); key <= n {
			low, keys.low = i, key
		} else {
			high, keys.high = i, key
		}
	}
	return low, keys
}
