// Package list reads the items that `idemstore each` works through, and puts them into its command.
package list

import (
	"context"
	"fmt"
	"io"
	"iter"
	"os"
	"unicode/utf8"

	"github.com/idemstore/idemstore/cmd/idemstore/internal/console"
)

// An Item is one entry of a list.
type Item struct {
	Text     string
	Position int // its line, or its number in a list of NUL-terminated items
}

// String quotes the item for a message, cut short if it is long.
func (it Item) String() string {
	const most = 200
	if utf8.RuneCountInString(it.Text) > most {
		return fmt.Sprintf("%.*q...", most, it.Text)
	}
	return fmt.Sprintf("%q", it.Text)
}

// A Format is a way to write a list.
type Format int

// The formats.
const (
	Lines         Format = iota // text, with an item on each line
	NulTerminated               // any bytes, with a NUL after each item
)

// UnknownLength is the length of a list that is still arriving.
const UnknownLength = -1

// A List is an open list of items for one template.
type List struct {
	Format Format
	Length int // counting repeats, or UnknownLength

	name     string
	template Template
	file     *os.File
	content  io.Reader
}

// Open opens the list at path, or stdin if path is "-". A regular file is read through, so that a
// bad one is refused before anything runs. A pipe is worked on as it comes.
//
// An item that the template can't take is a fault of the whole list: the cure is another command,
// which would run again whatever this one had done.
func Open(path string, format Format, template Template) (*List, error) {
	l := &List{Format: format, Length: UnknownLength, name: "stdin", template: template, file: os.Stdin, content: console.Stdin}
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, fmt.Errorf("the list of items: %w", err)
		}
		l.name = path
		l.file = file
		l.content = file
	}
	if err := l.check(); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

// check counts the items of a regular file, and arranges for just those to be read again.
func (l *List) check() error {
	info, err := l.file.Stat()
	switch {
	case err != nil:
		return fmt.Errorf("the list of items: %w", err)
	case info.IsDir():
		return fmt.Errorf("%s is a folder; give a file with one item a line, or - for stdin", l.name)
	case !info.Mode().IsRegular():
		return nil
	}

	first, err := newFirstReading(l.file)
	if err != nil {
		return fmt.Errorf("the list of items: %w", err)
	}
	l.Length = 0
	for _, err := range l.parse(first) {
		if err != nil {
			return fmt.Errorf("%w; nothing was run", err)
		}
		l.Length++
	}
	l.content, err = first.again()
	if err != nil {
		return fmt.Errorf("%s: %w; nothing was run", l.name, err)
	}
	return nil
}

// Items yields the items until ctx is done, even if a read is blocked then. Call it once.
func (l *List) Items(ctx context.Context) iter.Seq2[Item, error] {
	if l.Length != UnknownLength {
		return l.parse(l.content)
	}
	r, w := io.Pipe()
	go func() {
		_, err := io.Copy(w, l.content)
		w.CloseWithError(err)
	}()
	context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })
	return l.parse(r)
}

// IsTyped reports whether someone is typing the list at a terminal.
func (l *List) IsTyped() bool { return console.IsTerminal(l.file) }

// Close closes the list's file, unless that is stdin.
func (l *List) Close() {
	if l.file != os.Stdin {
		_ = l.file.Close() // It was only read.
	}
}

// parse yields the items in r. An error says where it was met, and ends the sequence.
func (l *List) parse(r io.Reader) iter.Seq2[Item, error] {
	read, unit := readLines, "line"
	if l.Format == NulTerminated {
		read, unit = readNulTerminated, "item"
	}
	return func(yield func(Item, error) bool) {
		position := 0
		for text, err := range read(r) {
			position++
			if err == nil && text == "" {
				continue
			}
			item := Item{text, position}
			if err == nil {
				err = l.template.check(item)
			}
			if err != nil {
				yield(Item{}, fmt.Errorf("%s, %s %d: %w", l.name, unit, position, err))
				return
			}
			if !yield(item, nil) {
				return
			}
		}
	}
}
