package list

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/idemstore/idemstore/cmd/idemstore/internal/console"
)

// A Copy is a list that can be read many times, and is the same each time, whether it came through a
// pipe or its file is saved again meanwhile. It is kept in a temporary file, and only as far as it has
// been read, so a bad list is refused without being read to its end.
type Copy struct {
	Name string

	original *os.File
	before   fs.FileInfo // of the original
	unread   io.Reader   // nil once it has ended
	file     *os.File
	size     int64
}

// OpenCopy opens the list at path, or stdin if path is "-".
func OpenCopy(path string) (*Copy, error) {
	c := &Copy{Name: "stdin", original: os.Stdin, unread: console.Stdin}
	if path != "-" {
		original, err := os.Open(path)
		if err != nil {
			return nil, fmt.Errorf("the list of items: %w", err)
		}
		c = &Copy{Name: path, original: original, unread: original}
	}
	if err := c.create(); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Copy) create() (err error) {
	c.before, err = c.original.Stat()
	if err != nil {
		return fmt.Errorf("the list of items: %w", err)
	}
	if c.before.IsDir() {
		return fmt.Errorf("%s is a folder; give a file of rows, or - for stdin", c.Name)
	}
	c.file, err = os.CreateTemp("", "idemstore-list-")
	if err != nil {
		return fmt.Errorf("making a copy of %s: %w; set TMPDIR to a folder with room for it", c.Name, err)
	}
	_ = os.Remove(c.file.Name()) // So that a kill leaves nothing. On Windows, Close has to do it.
	return nil
}

// ReadAt implements [io.ReaderAt], for one goroutine at a time until the list has been read to its end.
func (c *Copy) ReadAt(p []byte, offset int64) (int, error) {
	if missing := offset + int64(len(p)) - c.size; missing > 0 && c.unread != nil {
		n, err := io.CopyN(c.file, c.unread, missing)
		c.size += n
		if errors.Is(err, io.EOF) {
			c.unread = nil
		} else if err != nil {
			return 0, fmt.Errorf("making a copy of the list: %w", err)
		}
	}
	return c.file.ReadAt(p, offset)
}

// CheckWhole fails if the list's file was written while it was being copied.
func (c *Copy) CheckWhole() error {
	if !c.before.Mode().IsRegular() {
		return nil
	}
	return checkUnchanged(c.original, c.before)
}

// Close removes the copy.
func (c *Copy) Close() {
	if c.original != os.Stdin {
		_ = c.original.Close() // It was only read.
	}
	if c.file != nil {
		_ = c.file.Close()
		_ = os.Remove(c.file.Name())
	}
}
