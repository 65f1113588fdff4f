package list

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"regexp"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A decodedText reads a list as UTF-8.
type decodedText struct {
	io.Reader
	utf16Order binary.AppendByteOrder // nil unless the list was saved as UTF-16

	sawLine, sawWideText bool // in the lines so far
}

// decode reads r in the encoding that its byte order mark names, or else as it is.
func decode(r io.Reader) (*decodedText, error) {
	buffered := bufio.NewReader(r)
	// Looking for a mark takes three bytes, which would hold up a shorter first line on a pipe.
	start, err := buffered.Peek(1)
	if err == nil && start[0] < utf8.RuneSelf {
		return &decodedText{Reader: buffered}, nil
	}
	if err == nil {
		start, err = buffered.Peek(2)
	}
	if errors.Is(err, io.EOF) { // Don't read on: a terminal reports its end only once.
		return &decodedText{Reader: strings.NewReader(string(start))}, nil
	}
	if err != nil {
		return nil, err
	}

	text := &decodedText{Reader: transform.NewReader(buffered, unicode.BOMOverride(transform.Nop))}
	switch string(start) {
	case "\xff\xfe":
		text.utf16Order = binary.LittleEndian
	case "\xfe\xff":
		text.utf16Order = binary.BigEndian
	}
	return text, nil
}

// misreadCRLF is an ASCII line end read as little-endian UTF-16. Unicode has no such character.
const misreadCRLF = "\u0A0D"

// firstWideRune is the least character whose two bytes can both be printable ASCII.
const firstWideRune = 0x2020

var (
	endsAsASCIILine = regexp.MustCompile(`[^\x00-\x08\x0b\x0c\x0e-\x1f]\n\z`)
	allASCII        = regexp.MustCompile(`\A[\t\n\r -~]+\z`)
)

// checkUTF16 refuses a line that the decoder has made up.
//
// The decoder turns what is broken into U+FFFD. But an even number of appended ASCII bytes, as from
// `echo abc >>list`, is well-formed: it reads as Chinese or Punjabi, and never has a line end. So a
// last line without one is refused if its bytes end as an ASCII line does, or if they are all ASCII
// and nothing earlier in the list looks like it.
func (t *decodedText) checkUTF16(line string) error {
	if strings.ContainsAny(line, string(utf8.RuneError)+misreadCRLF) {
		return errors.New("it is not valid UTF-16, or has U+FFFD: the list may be cut short, or have text in another encoding added; mend it and save it as UTF-8")
	}
	if strings.ContainsAny(line, "\r\n") {
		t.sawLine = true
		t.sawWideText = t.sawWideText || strings.ContainsFunc(line, func(r rune) bool { return r >= firstWideRune })
		return nil
	}

	var saved []byte
	for _, unit := range utf16.Encode([]rune(line)) {
		saved = t.utf16Order.AppendUint16(saved, unit)
	}
	if endsAsASCIILine.Match(saved) || t.sawLine && !t.sawWideText && allASCII.Match(saved) {
		return errors.New("it looks like ASCII that was added to a UTF-16 list; mend it, or end it with a line end if it is right")
	}
	return nil
}
