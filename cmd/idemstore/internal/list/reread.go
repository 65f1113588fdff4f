package list

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"os"
)

// A file is read twice: once to check it, and once to run it. Another program may rewrite it in
// between, so the second reading hands on no byte until its block has proved to be as it was.
// Unlike a copy, that needs no room on a disk.
const blockSize = 1 << 20

var errChanged = errors.New("the list changed while it was being read; repeat the command once it is complete")

// A block is what the first reading remembers of a stretch of the file.
type block struct {
	size int
	sum  [sha256.Size]byte
}

// A blockReader reads the blocks that next returns.
type blockReader struct {
	next   func() ([]byte, error)
	unread []byte
}

func (r *blockReader) Read(p []byte) (int, error) {
	if len(r.unread) == 0 {
		data, err := r.next()
		if err != nil {
			return 0, err
		}
		r.unread = data
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

// A firstReading reads a regular file from its present offset to its end.
type firstReading struct {
	blockReader
	file   *os.File
	before fs.FileInfo
	start  int64
	buf    bytes.Buffer
	blocks []block
}

func newFirstReading(file *os.File) (*firstReading, error) {
	before, err := file.Stat()
	if err != nil {
		return nil, err
	}
	start, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil, err
	}
	r := &firstReading{file: file, before: before, start: start}
	r.next = r.rememberBlock
	return r, nil
}

func (r *firstReading) readUpTo(size int) ([]byte, error) {
	r.buf.Reset()
	_, err := r.buf.ReadFrom(io.LimitReader(r.file, int64(size)))
	return r.buf.Bytes(), err
}

func (r *firstReading) rememberBlock() ([]byte, error) {
	data, err := r.readUpTo(blockSize)
	if err != nil {
		return nil, err
	}
	if len(data) == 0 {
		return nil, io.EOF
	}
	r.blocks = append(r.blocks, block{len(data), sha256.Sum256(data)})
	return data, nil
}

// again returns a reader that gives the same bytes as r did, or fails with errChanged.
func (r *firstReading) again() (io.Reader, error) {
	if err := checkUnchanged(r.file, r.before); err != nil {
		return nil, err
	}
	if _, err := r.file.Seek(r.start, io.SeekStart); err != nil {
		return nil, err
	}
	return &blockReader{next: r.verifyBlock}, nil
}

func (r *firstReading) verifyBlock() ([]byte, error) {
	if len(r.blocks) == 0 {
		return nil, r.verifyEnd()
	}
	want := r.blocks[0]
	r.blocks = r.blocks[1:]
	data, err := r.readUpTo(want.size)
	if err != nil {
		return nil, err
	}
	if sha256.Sum256(data) != want.sum {
		return nil, errChanged
	}
	return data, nil
}

// verifyEnd returns io.EOF unless the file has grown. If it has, there are items that were never
// checked, and a last line without a line end may have been only the start of one.
func (r *firstReading) verifyEnd() error {
	more, err := r.readUpTo(1)
	if err != nil {
		return err
	}
	if len(more) > 0 {
		return errChanged
	}
	return io.EOF
}

// checkUnchanged fails if a regular file has been written since it was as before says.
func checkUnchanged(file *os.File, before fs.FileInfo) error {
	after, err := file.Stat()
	if err != nil {
		return err
	}
	if after.Size() != before.Size() || !after.ModTime().Equal(before.ModTime()) {
		return errChanged
	}
	return nil
}
