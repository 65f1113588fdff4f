package idemhttp

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"net/http"
	"slices"
	"strings"

	"github.com/idemstore/idemstore/idemkey"
	"github.com/idemstore/idemstore/internal/spool"
)

// A digest is the hash of a body, and says how the body was read.
type digest struct{ kind, hex string }

const bytesKind = "bytes"

// digests are what a body adds to the normal and to the literal fingerprint.
type digests struct{ normal, literal digest }

func alike(d digest) digests { return digests{normal: d, literal: d} }

func bytesDigest(body io.Reader) (digest, error) {
	hash := sha256.New()
	_, err := io.Copy(hash, body)
	return digest{bytesKind, hex.EncodeToString(hash.Sum(nil))}, err
}

// bodyDigests fails only if a temporary file does.
func bodyDigests(r *http.Request, body spool.Content, o *Options) (digests, error) {
	if o.Fingerprint != nil {
		return customDigests(r, body, o.Fingerprint)
	}
	contentType := r.Header.Get("Content-Type")
	sent, err := contentDigests(contentType, body, o.IgnoreFields)
	if err != nil || !isGzip(r.Header["Content-Encoding"]) {
		return sent, err
	}
	content, err := inflate(body, o)
	_, tooLarge := errors.AsType[*http.MaxBytesError](err)
	switch {
	case tooLarge:
		normal, err := digestWithoutTimestamp(body.Reader())
		return digests{normal: normal, literal: sent.literal}, err
	case errors.Is(err, spool.ErrFile):
		return digests{}, err
	case err != nil: // the stream is damaged
		return sent, nil
	}
	defer content.Close()
	inflated, err := contentDigests(contentType, content, o.IgnoreFields)
	return digests{normal: inflated.normal, literal: sent.literal}, err
}

func customDigests(r *http.Request, body spool.Content, fingerprint func(*http.Request, []byte) []byte) (digests, error) {
	data, err := body.Bytes()
	if err != nil {
		return digests{}, err
	}
	inner := withBody(r.Context(), r, body)
	defer removeUploads(r, inner)
	return alike(digest{"custom", idemkey.Hash(fingerprint(inner, data))}), nil
}

// contentDigests hashes what a body of the given type means.
func contentDigests(contentType string, body spool.Content, ignore []string) (digests, error) {
	mediaType, params, _ := mime.ParseMediaType(contentType) // a bad header leaves the body unlabelled
	whole, err := mustBeReadWhole(mediaType, body)
	if err != nil {
		return digests{}, err
	}
	if !whole {
		return partsOrBytes(mediaType, params["boundary"], body)
	}
	data, err := body.Bytes()
	if err != nil {
		return digests{}, err
	}
	switch {
	case mayBeJSON(mediaType, data):
		if hex, err := idemkey.JSON(data, ignore...); err == nil {
			return alike(digest{"json", hex}), nil
		}
	case mediaType == formMediaType:
		if sorted := sortFields(data); !bytes.Equal(sorted, data) {
			return digests{normal: digest{bytesKind, idemkey.Hash(sorted)}, literal: digest{bytesKind, idemkey.Hash(data)}}, nil
		}
	}
	return partsOrBytes(mediaType, params["boundary"], body)
}

func partsOrBytes(mediaType, boundary string, body spool.Content) (digests, error) {
	source := &watchedReader{Reader: body.Reader()}
	parts, err := multipartDigests(mediaType, boundary, source, maxMultipartDepth)
	if source.failure != nil {
		return digests{}, source.failure
	}
	if err == nil || errors.Is(err, spool.ErrFile) {
		return parts, err
	}
	d, err := bytesDigest(body.Reader())
	return alike(d), err
}

// A watchedReader tells a file that cannot be read from a body that cannot be parsed.
type watchedReader struct {
	io.Reader
	failure error
}

func (w *watchedReader) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if errors.Is(err, spool.ErrFile) {
		w.failure = err
	}
	return n, err
}

// mustBeReadWhole reports false for a body in a file that is neither JSON nor a form to be sorted.
// The label does not settle that: curl calls every upload a form, and some clients give no label.
func mustBeReadWhole(mediaType string, body spool.Content) (bool, error) {
	if body.InMemory() {
		return true, nil
	}
	head := make([]byte, 4096)
	if _, err := io.ReadFull(body.Reader(), head); err != nil {
		return false, err
	}
	isBlank := len(bytes.TrimLeft(head, beforeJSON)) < len("\uFEFF") // which head may end in the middle of
	switch {
	case isBlank:
		return mayBeJSON(mediaType, []byte("{")), nil
	case mayBeJSON(mediaType, head):
		return canStartJSON(head), nil
	case mediaType == formMediaType:
		return hasFieldsToSort(body.Reader())
	}
	return false, nil
}

// canStartJSON reports whether some JSON document starts with head. A log whose lines start with a
// bracket does not, nor does a file with a document on each line.
func canStartJSON(head []byte) bool {
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimLeft(head, beforeJSON)))
	var document json.RawMessage
	if err := decoder.Decode(&document); err != nil {
		return errors.Is(err, io.ErrUnexpectedEOF)
	}
	return errors.Is(decoder.Decode(&document), io.EOF)
}

// beforeJSON are the characters that may come before a JSON document.
const beforeJSON = "\uFEFF \t\r\n"

func mayBeJSON(mediaType string, body []byte) bool {
	switch mediaType {
	case "application/json", "text/json":
		return true
	case "", formMediaType: // the latter is what curl -d calls everything
		text := bytes.TrimLeft(body, beforeJSON)
		return len(text) > 0 && (text[0] == '{' || text[0] == '[')
	}
	return strings.HasSuffix(mediaType, "+json")
}

// isGzip reports whether a Content-Encoding field names gzip and nothing else.
func isGzip(field []string) bool {
	var codings []string
	for coding := range elements(field) {
		if name := codingName(coding); name != "identity" {
			codings = append(codings, name)
		}
	}
	return slices.Equal(codings, []string{"gzip"})
}

// inflate fails with *http.MaxBytesError if the content is over the limit.
func inflate(compressed spool.Content, o *Options) (spool.Content, error) {
	content, err := gzip.NewReader(compressed.Reader())
	if err != nil {
		return spool.Content{}, err
	}
	return keepContent(http.MaxBytesReader(nil, content, o.MaxBodySize), o.Logger)
}

// digestWithoutTimestamp hashes a gzip stream as if its header had no time (RFC 1952, section 2.3).
func digestWithoutTimestamp(compressed io.Reader) (digest, error) {
	head := make([]byte, 8)
	if _, err := io.ReadFull(compressed, head); err != nil {
		return digest{}, err
	}
	clear(head[4:])
	return bytesDigest(io.MultiReader(bytes.NewReader(head), compressed))
}
