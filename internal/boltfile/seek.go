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

func (m Map) seek(id, n, limit uint64) (key, value []byte) {
	var following uint64 // the page whose keys come after those of page id
	for range 2 * maxDepth {
		p, ok := m.page(id)
		if !ok {
			return nil, nil
		}
		i, next := p.search(n, limit)
		if !p.isLeaf {
			i = max(i, 0)
			if i+1 < p.count {
				following, limit = p.child(i+1), next
			}
			id = p.child(i)
			continue
		}
		if i < 0 || p.number(i) != n {
			i++
		}
		if i < p.count {
			return p.entry(i)
		}
		id, following = following, 0
	}
	return nil, nil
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

// search returns the last element whose key is at most n, or -1, and an upper bound
// for the keys under it. limit is such a bound for the page.
func (p *numberedPage) search(n, limit uint64) (index int, next uint64) {
	low, lowKey := 0, p.number(0)
	if n < lowKey {
		return -1, limit
	}
	high, highKey := p.count, max(limit, n+1)
	for guesses := 0; high-low > 1 && lowKey != n; guesses++ {
		i := (low + high) / 2
		if guesses < maxGuesses {
			share := float64(int64(n-lowKey)) / float64(int64(highKey-lowKey))
			i = min(max(low+int(share*float64(high-low)+0.01), low+1), high-1)
		}
		if key := p.number(i); key <= n {
			low, lowKey = i, key
		} else {
			high, highKey = i, key
		}
	}
	return low, highKey
}
