package boltfile

import (
	"unsafe"

	"github.com/idemstore/idemstore/internal/files"
)

// A ReadAhead serves one pass over much of a file. bbolt maps the file for random
// access, so on its own such a pass would wait for the disk at every page. Pages
// that were written together lie together, so a ReadAhead asks for the whole region
// around each one that is touched. It asks for no region twice.
type ReadAhead struct {
	file  *File
	asked map[int64]bool
	last  int64
}

const regionSize = 1 << 20

// NewReadAhead returns a ReadAhead that has asked for nothing.
func NewReadAhead(f *File) *ReadAhead {
	return &ReadAhead{file: f, asked: map[int64]bool{}, last: -1}
}

// Serves reports whether r is for f.
func (r *ReadAhead) Serves(f *File) bool { return r != nil && r.file == f }

func (r *ReadAhead) around(offset int64) {
	region := offset / regionSize
	if region == r.last {
		return
	}
	r.last = region
	for _, wanted := range [...]int64{region, region + 1} {
		if !r.asked[wanted] {
			r.asked[wanted] = true
			files.WillRead(r.file.OS, wanted*regionSize, regionSize)
		}
	}
}

// Touch says that the pass has come to b, which an open transaction has returned.
func (r *ReadAhead) Touch(b []byte) {
	if len(b) == 0 {
		return
	}
	// For bytes that are not in the map this is nonsense, but harmless.
	offset := uintptr(unsafe.Pointer(&b[0])) - r.file.Bolt.Info().Data
	r.around(int64(offset))
}

// ReadAt reads the file as part of the pass.
func (r *ReadAhead) ReadAt(p []byte, offset int64) (int, error) {
	r.around(offset)
	return r.file.OS.ReadAt(p, offset)
}
