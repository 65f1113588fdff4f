package rows

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var (
	errTooLong      = fmt.Errorf("the row is longer than %d bytes (1 MiB), the limit", MaxRowSize)
	errInvalidUTF16 = errors.New("the text is not valid UTF-16")
)

// A line is valid UTF-8 without NUL. Its slices last until the next line is read.
type line struct {
	number int
	text   []byte
	ending []byte // LF, CRLF, CR, or nothing at the end of the file
}

func (l line) endsInCR() bool { return string(l.ending) == "\r" }

// A lineReader decodes a file and splits it into lines.
type lineReader struct {
	scanner  *bufio.Scanner
	format   Format
	order    binary.AppendByteOrder // nil unless the file is UTF-16
	number   int                    // of the last line returned
	searched int                    // how much of the unfinished line is known to have no ending
	sawWide  bool                   // an earlier line of UTF-16 had a character that could be two of ASCII
}

func newLineReader(list List) (*lineReader, error) {
	text, order, err := decode(list.Source)
	if err != nil {
		return nil, err
	}
	r := &lineReader{scanner: bufio.NewScanner(text), format: list.Format, order: order}
	r.scanner.Buffer(make([]byte, 64<<10), MaxRowSize+len("\r\n"))
	r.scanner.Split(r.split)
	return r, nil
}

// next returns the next line, or io.EOF.
func (r *lineReader) next() (line, error) {
	if !r.scanner.Scan() {
		return line{}, r.explainEnd(r.scanner.Err())
	}
	r.number++
	whole := r.scanner.Bytes()
	text := bytes.TrimRight(whole, "\r\n")
	switch {
	case bytes.IndexByte(text, 0) >= 0:
		return line{}, errorAt(r.number, "there is a NUL byte, so this is not UTF-8 text; %s", r.encodingAdvice())
	case !utf8.Valid(text):
		return line{}, errorAt(r.number, "the text is not UTF-8; %s", r.encodingAdvice())
	case r.order != nil && r.hasASCIIAdded(whole):
		return line{}, errorAt(r.number, "%w: ASCII seems to have been added to it; if the line is right, give it a line end, or %s", errInvalidUTF16, r.encodingAdvice())
	case len(text) > MaxRowSize:
		return line{}, &Error{r.number, errTooLong}
	}
	return line{r.number, text, whole[len(text):]}, nil
}

// hasASCIIAdded reports whether a line of UTF-16, given with its ending, holds the end of an ASCII
// line. An even number of bytes, as from `echo abc >>list`, is well-formed, and reads as Chinese.
func (r *lineReader) hasASCIIAdded(whole []byte) bool {
	const misreadCRLF = "\u0A0D" // which is no character
	last, _ := utf8.DecodeLastRune(whole)
	saved := r.order.AppendUint16(nil, uint16(last))
	endsAsASCIILine := last <= math.MaxUint16 && saved[1] == '\n' && (saved[0] >= ' ' || saved[0] == '\r' || saved[0] == '\n')
	return endsAsASCIILine || bytes.Contains(whole, []byte(misreadCRLF)) || r.isFirstOfASCIIPairs(whole)
}

// isFirstOfASCIIPairs reports whether a line is all printable ASCII as it was saved, as from
// `printf abcd >>list`, and no earlier line has such characters.
func (r *lineReader) isFirstOfASCIIPairs(whole []byte) bool {
	if r.sawWide {
		return false
	}
	isPrintable := func(b rune) bool { return b >= ' ' && b <= '~' }
	isPair := func(c rune) bool { return isPrintable(c>>8) && isPrintable(c&0xFF) }
	r.sawWide = bytes.ContainsFunc(whole, isPair)
	return r.number > 1 && r.sawWide && !bytes.ContainsFunc(whole, func(c rune) bool { return !isPair(c) })
}

func (r *lineReader) explainEnd(err error) error {
	switch {
	case err == nil:
		return io.EOF
	case errors.Is(err, bufio.ErrTooLong):
		return &Error{r.number + 1, errTooLong}
	case errors.Is(err, errInvalidUTF16):
		return errorAt(r.number+1, "%w; %s", err, r.encodingAdvice())
	}
	return &Error{r.number + 1, err}
}

func (r *lineReader) encodingAdvice() string {
	if r.format == CSV {
		return "save the file as CSV UTF-8"
	}
	return "save the file as UTF-8"
}

// split is a bufio.SplitFunc whose tokens are lines with their endings.
func (r *lineReader) split(data []byte, atEOF bool) (int, []byte, error) {
	end := r.searched
	for end < len(data) && data[end] != '\n' && data[end] != '\r' {
		end++
	}
	rest := data[end:]
	switch {
	case len(rest) == 0:
		// After a failed read, what is left may be half a line.
		if !atEOF || len(data) == 0 || r.scanner.Err() != nil {
			r.searched = end
			return 0, nil, nil
		}
	case string(rest) == "\r" && !atEOF: // An LF may follow.
		r.searched = end
		return 0, nil, nil
	case bytes.HasPrefix(rest, []byte("\r\n")):
		end += 2
	default:
		end++
	}
	r.searched = 0
	return end, data[:end], nil
}

// decode returns the source as UTF-8, without its byte order mark, and its order if it is UTF-16.
func decode(source io.ReaderAt) (text io.Reader, order binary.AppendByteOrder, err error) {
	var mark [2]byte
	if _, err := source.ReadAt(mark[:], 0); err != nil && !errors.Is(err, io.EOF) {
		return nil, nil, err
	}
	var raw io.Reader = bufio.NewReaderSize(io.NewSectionReader(source, 0, math.MaxInt64), 64<<10)
	switch string(mark[:]) {
	case "\xFF\xFE":
		order = binary.LittleEndian
		raw = transform.NewReader(raw, utf16Validator{order: binary.LittleEndian})
	case "\xFE\xFF":
		order = binary.BigEndian
		raw = transform.NewReader(raw, utf16Validator{order: binary.BigEndian})
	}
	return transform.NewReader(raw, unicode.BOMOverride(transform.Nop)), order, nil
}

// A utf16Validator copies UTF-16 up to its first fault. The decoder would put U+FFFD there and go
// on, which changes an id without a word.
type utf16Validator struct {
	transform.NopResetter
	order binary.ByteOrder
}

func (v utf16Validator) Transform(dst, src []byte, atEOF bool) (nDst, nSrc int, err error) {
	n := 0
	for n < len(src) {
		rest := src[n:]
		size := 2
		if len(rest) >= 2 && utf16.IsSurrogate(v.unit(rest)) {
			size = 4
		}
		switch {
		case len(rest) < size && !atEOF:
			return n, n, transform.ErrShortSrc
		case len(rest) < size, size == 4 && utf16.DecodeRune(v.unit(rest), v.unit(rest[2:])) == utf8.RuneError:
			return n, n, errInvalidUTF16
		case len(dst)-n < size:
			return n, n, transform.ErrShortDst
		}
		n += copy(dst[n:], rest[:size])
	}
	return n, n, nil
}

func (v utf16Validator) unit(data []byte) rune { return rune(v.order.Uint16(data)) }
