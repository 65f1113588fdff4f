package list

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"
	"unicode/utf8"
)

// maxItemSize is the longest argument that Linux passes to a program.
const maxItemSize = 128<<10 - 1

// splitAfter yields the pieces of r, each with the byte of terminators that ends it. Only the last
// can lack one. It never reads further than it must, so a piece on a pipe is yielded as it arrives.
func splitAfter(r io.Reader, terminators string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		scanner := bufio.NewScanner(r)
		scanner.Buffer(nil, maxItemSize+1)
		scanner.Split(func(data []byte, atEOF bool) (int, []byte, error) {
			if i := bytes.IndexAny(data, terminators); i >= 0 {
				return i + 1, data[:i+1], nil
			}
			// After a failed read, what is left may be half an item.
			if atEOF && len(data) > 0 && scanner.Err() == nil {
				return len(data), data, nil
			}
			return 0, nil, nil
		})
		for scanner.Scan() {
			if !yield(scanner.Text(), nil) {
				return
			}
		}
		if err := scanner.Err(); errors.Is(err, bufio.ErrTooLong) {
			yield("", fmt.Errorf("it is longer than %d bytes, the limit for an item", maxItemSize))
		} else if err != nil {
			yield("", err)
		}
	}
}

// readNulTerminated yields what stands before each NUL, which may be nothing.
func readNulTerminated(r io.Reader) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for piece, err := range splitAfter(r, "\x00") {
			if !yield(strings.TrimSuffix(piece, "\x00"), err) {
				return
			}
		}
	}
}

// readLines yields the item on each line, or "" if the line is blank.
func readLines(r io.Reader) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		text, err := decode(r)
		if err != nil {
			yield("", err)
			return
		}
		afterCR := false
		for line, err := range splitAfter(text, "\r\n") {
			restOfCRLF := afterCR && line == "\n"
			afterCR = strings.HasSuffix(line, "\r")
			if restOfCRLF {
				continue
			}
			if err == nil {
				err = text.checkLine(line)
			}
			if !yield(itemOn(line), err) {
				return
			}
		}
	}
}

func itemOn(line string) string {
	line = strings.TrimRight(line, "\r\n")
	line = strings.TrimPrefix(line, "\uFEFF") // where two lists were joined
	if strings.TrimSpace(line) == "" {
		return ""
	}
	return line
}

// checkLine refuses a line, given with its line end, that is not the text that its author saved.
func (t *decodedText) checkLine(line string) error {
	switch {
	case strings.Contains(line, "\x00"):
		return errors.New("it has a NUL byte; add -0 if NULs separate the items, or save the list as UTF-8")
	case !utf8.ValidString(line):
		return errors.New("it is not UTF-8; save the list as UTF-8, or separate raw file names with NULs and add -0")
	case t.utf16Order != nil:
		return t.checkUTF16(line)
	}
	return nil
}
