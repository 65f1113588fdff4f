// Package spool keeps a stream so that it can be read more than once: in memory if it is short,
// and otherwise in a private temporary file that the system removes even if the process is killed.
package spool

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
)

// MaxInMemory is the size of the longest stream that needs no file.
const MaxInMemory = 1 << 20

// ErrFile marks a failure of the temporary file, as opposed to one of the stream.
var ErrFile = errors.New("temporary file")

// Content is what a stream held. The zero value is empty.
type Content struct {
	memory []byte
	file   *os.File
	size   int64
}

// Of returns content that is in memory already.
func Of(data []byte) Content {
	return Content{memory: data, size: int64(len(data))}
}

// Read reads source to its end. Where no file can be made, as on a read-only file system, it tells
// noFile why and keeps everything in memory. After an error there is nothing to close.
func Read(source io.Reader, noFile func(error)) (Content, error) {
	head, err := io.ReadAll(io.LimitReader(source, MaxInMemory+1))
	if err != nil {
		return Content{}, err
	}
	if len(head) <= MaxInMemory {
		return Of(head), nil
	}
	whole := io.MultiReader(bytes.NewReader(head), source)
	file, err := createNameless()
	if err != nil {
		noFile(err)
		data, err := io.ReadAll(whole)
		return Of(data), err
	}
	content := Content{file: file}
	content.size, err = io.Copy(markingFile{file}, whole)
	if err != nil {
		content.Close()
		return Content{}, err
	}
	return content, nil
}

// Size returns the number of bytes.
func (c Content) Size() int64 { return c.size }

// InMemory reports whether Bytes costs nothing.
func (c Content) InMemory() bool { return c.file == nil }

// Reader returns a new reader, which is at the start.
func (c Content) Reader() io.Reader {
	if c.InMemory() {
		return bytes.NewReader(c.memory)
	}
	return io.NewSectionReader(markingFile{c.file}, 0, c.size)
}

// Bytes returns all of the content. The caller must not change it.
func (c Content) Bytes() ([]byte, error) {
	if c.InMemory() {
		return c.memory, nil
	}
	data := make([]byte, c.size)
	_, err := io.ReadFull(c.Reader(), data)
	return data, err
}

// Close removes the file, if there is one. Its readers fail from then on.
func (c Content) Close() {
	if c.file != nil {
		_ = c.file.Close() // nothing in it is wanted any more
	}
}

// A markingFile marks its errors with ErrFile.
type markingFile struct{ file *os.File }

func (m markingFile) Write(p []byte) (int, error) {
	n, err := m.file.Write(p)
	return n, mark(err)
}

func (m markingFile) ReadAt(p []byte, offset int64) (int, error) {
	n, err := m.file.ReadAt(p, offset)
	return n, mark(err)
}

func mark(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrFile, err)
}
