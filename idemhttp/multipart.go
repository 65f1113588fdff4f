package idemhttp

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"maps"
	"mime"
	"mime/multipart"
	"net/textproto"
	"slices"
	"strings"

	"github.com/idemstore/idemstore/idemkey"
	"github.com/idemstore/idemstore/internal/spool"
)

// maxMultipartDepth bounds how often one byte is parsed. Deeper parts are compared by bytes.
const maxMultipartDepth = 3

var errNotMultipart = errors.New("not a multipart body")

// multipartDigests hashes the headers and content of each part in turn. The literal digest takes
// the parts as they came. So does the normal one, unless they are the named fields of a form: those
// it takes in order of name. Any error but spool.ErrFile means that the body is not well-formed.
func multipartDigests(mediaType, boundary string, body io.Reader, depth int) (digests, error) {
	if depth == 0 || !strings.HasPrefix(mediaType, "multipart/") {
		return digests{}, errNotMultipart
	}
	var (
		parts                 = newPartReader(body, boundary)
		normalSum, literalSum partSum
		buffer                = make([]byte, 4096) // the parser yields no more at a time
		isForm                = mediaType == "multipart/form-data"
		fields                spool.Sorter
	)
	defer fields.Close()
	for {
		part, err := parts.NextRawPart()
		if errors.Is(err, io.EOF) { // the closing boundary; see newPartReader
			break
		}
		if err != nil {
			return digests{}, err
		}
		normalPart, literalPart, err := encodePart(part.Header, part, depth, buffer)
		if err != nil {
			return digests{}, err
		}
		normalSum = normalSum.add(normalPart)
		literalSum = literalSum.add(literalPart)
		isForm = isForm && part.FormName() != ""
		if !isForm {
			continue
		}
		if err := fields.Add(part.FormName(), normalPart); err != nil {
			return digests{}, err
		}
	}
	if isForm {
		normalSum = partSum{}
		err := fields.Drain(func(field []byte) { normalSum = normalSum.add(field) })
		if err != nil {
			return digests{}, err
		}
	}
	return digests{
		normal:  digest{mediaType, idemkey.Hash(normalSum[:])},
		literal: digest{mediaType, idemkey.Hash(literalSum[:])},
	}, nil
}

func newPartReader(body io.Reader, boundary string) *multipart.Reader {
	// The parser would take io.EOF within a part's headers for the closing boundary, so it is never
	// given one. It then needs the line break after that boundary, which a sender may leave out.
	lineBreak := newFinalLineBreak(boundary)
	source := io.MultiReader(io.TeeReader(body, lineBreak), lineBreak, failingReader{})
	return multipart.NewReader(source, boundary)
}

// A finalLineBreak is written a body, and then reads as a line break of the kind that the body has.
type finalLineBreak struct {
	bareBoundary []byte // a boundary that ends in LF alone
	recent       []byte // the end of what has been written, in which a boundary may have begun
	text         []byte
}

func newFinalLineBreak(boundary string) *finalLineBreak {
	return &finalLineBreak{bareBoundary: []byte("--" + boundary + "\n"), text: []byte("\r\n")}
}

func (f *finalLineBreak) Write(p []byte) (int, error) {
	f.recent = append(f.recent, p...)
	if bytes.Contains(f.recent, f.bareBoundary) {
		f.text = f.text[len(f.text)-1:]
	}
	passed := max(len(f.recent)-len(f.bareBoundary), 0)
	f.recent = slices.Delete(f.recent, 0, passed)
	return len(p), nil
}

func (f *finalLineBreak) Read(p []byte) (int, error) {
	if len(f.text) == 0 {
		return 0, io.EOF
	}
	n := copy(p, f.text)
	f.text = f.text[n:]
	return n, nil
}

// failingReader ends a stream that should not have been read this far.
type failingReader struct{}

func (failingReader) Read([]byte) (int, error) { return 0, io.ErrUnexpectedEOF }

// encodePart returns what a part adds to the normal and the literal sum.
func encodePart(header textproto.MIMEHeader, content io.Reader, depth int, buffer []byte) (normal, literal []byte, err error) {
	mediaType, params, _ := mime.ParseMediaType(header.Get("Content-Type"))
	// The bytes are hashed on the way, in case what is labelled multipart turns out not to be.
	hash := sha256.New()
	part, err := multipartDigests(mediaType, params["boundary"], io.TeeReader(content, hash), depth-1)
	if errors.Is(err, spool.ErrFile) {
		return nil, nil, err
	}
	nested := err == nil
	if _, err := io.CopyBuffer(hash, content, buffer); err != nil {
		return nil, nil, err
	}
	if !nested {
		part = alike(digest{bytesKind, hex.EncodeToString(hash.Sum(nil))})
	}
	encode := func(d digest) []byte {
		b := appendStrings(nil, d.kind, d.hex)
		for _, name := range slices.Sorted(maps.Keys(header)) {
			if nested && name == "Content-Type" { // it holds the boundary
				continue
			}
			b = appendStrings(b, name)
			b = appendList(b, header[name])
		}
		return b
	}
	literal = encode(part.literal)
	if part.normal == part.literal {
		return literal, literal, nil
	}
	return encode(part.normal), literal, nil
}

// A partSum is the running hash of the parts so far.
type partSum [sha256.Size]byte

func (sum partSum) add(encodedPart []byte) partSum {
	return sha256.Sum256(slices.Concat(sum[:], encodedPart))
}
