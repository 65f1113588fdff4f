package idemhttp

import (
	"bytes"
	"crypto/sha256"
	"io"
	"maps"
	"mime"
	"mime/multipart"
	"net/textproto"
	"slices"
	"strings"

	"github.com/idemstore/idemstore/idemkey"
)

// maxMultipartDepth bounds how often one byte is parsed. Deeper parts are compared by bytes.
const maxMultipartDepth = 3

// multipartDigests hashes the headers and content of each part in turn. The literal digest takes
// the parts as they came. So does the normal one, unless they are the named fields of a form: those
// it takes in order of name. It reports false for anything but a well-formed multipart body.
func multipartDigests(mediaType, boundary string, body []byte, depth int) (normal, literal digest, ok bool) {
	if depth == 0 || !strings.HasPrefix(mediaType, "multipart/") {
		return digest{}, digest{}, false
	}
	var (
		parts                 = newPartReader(body, boundary)
		normalSum, literalSum partSum
		content               bytes.Buffer
		isForm                = mediaType == "multipart/form-data"
		fields                []formField
	)
	for {
		part, err := parts.NextRawPart()
		if err == io.EOF {
			break
		}
		if err != nil {
			return digest{}, digest{}, false
		}
		content.Reset()
		if _, err := content.ReadFrom(part); err != nil {
			return digest{}, digest{}, false
		}
		normalPart, literalPart := encodePart(part.Header, content.Bytes(), depth)
		normalSum = normalSum.add(normalPart)
		literalSum = literalSum.add(literalPart)
		isForm = isForm && part.FormName() != ""
		if isForm {
			fields = append(fields, formField{part.FormName(), normalPart})
		}
	}
	if isForm {
		normalSum = sumByName(fields)
	}
	return digest{mediaType, idemkey.Hash(normalSum[:])}, digest{mediaType, idemkey.Hash(literalSum[:])}, true
}

func newPartReader(body []byte, boundary string) *multipart.Reader {
	// The parser would take io.EOF within a part's headers for the closing boundary, so it is never
	// given one. It then needs the line break after that boundary, which a sender may leave out.
	lineBreak := "\r\n"
	if bytes.Contains(body, []byte("--"+boundary+"\n")) {
		lineBreak = "\n"
	}
	source := io.MultiReader(bytes.NewReader(body), strings.NewReader(lineBreak), failingReader{})
	return multipart.NewReader(source, boundary)
}

// failingReader ends a stream that should not have been read this far.
type failingReader struct{}

func (failingReader) Read([]byte) (int, error) { return 0, io.ErrUnexpectedEOF }

// encodePart returns what a part adds to the normal and the literal sum.
func encodePart(header textproto.MIMEHeader, content []byte, depth int) (normal, literal []byte) {
	mediaType, params, _ := mime.ParseMediaType(header.Get("Content-Type"))
	normalDigest, literalDigest, nested := multipartDigests(mediaType, params["boundary"], content, depth-1)
	if !nested {
		literalDigest = bytesDigest(content)
		normalDigest = literalDigest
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
	literal = encode(literalDigest)
	if normalDigest == literalDigest {
		return literal, literal
	}
	return encode(normalDigest), literal
}

// A partSum is the running hash of the parts so far.
type partSum [sha256.Size]byte

func (sum partSum) add(encodedPart []byte) partSum {
	return sha256.Sum256(slices.Concat(sum[:], encodedPart))
}

type formField struct {
	name    string
	encoded []byte
}

func sumByName(fields []formField) partSum {
	slices.SortStableFunc(fields, func(a, b formField) int { return strings.Compare(a.name, b.name) })
	var sum partSum
	for _, field := range fields {
		sum = sum.add(field.encoded)
	}
	return sum
}
