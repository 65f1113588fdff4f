package idemhttp

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/idemstore/idemstore/idemkey"
)

// Fingerprints lie in users' stores and in derived keys, and docs/format-http.md specifies them.
// Any change to them makes a retry that straddles an upgrade look like another request.
const fingerprintDomain = "idemhttp-request-1"

const formMediaType = "application/x-www-form-urlencoded"

// fingerprints returns two digests of a request.
//
// The normal one is equal for two requests if one is a retry of the other. The literal one also
// depends on the order of fields and on compression, and is what the first release recorded.
// The normal fingerprint is the literal one of the request with its fields sorted and its body
// inflated, so for most requests the two are equal.
func fingerprints(r *http.Request, body []byte, o *Options) (normal, literal []byte) {
	var normalBody, literalBody digest
	if o.Fingerprint != nil {
		normalBody = customDigest(r, body, o.Fingerprint)
		literalBody = normalBody
	} else {
		normalBody, literalBody = bodyDigests(r.Header, body, o)
	}
	query := r.URL.RawQuery
	sortedQuery := string(sortFields([]byte(query)))
	normal = hashRequest(r, sortedQuery, normalBody)
	if sortedQuery == query && normalBody == literalBody {
		return normal, normal
	}
	return normal, hashRequest(r, query, literalBody)
}

func hashRequest(r *http.Request, query string, body digest) []byte {
	b := make([]byte, 0, 256)
	b = appendStrings(b, fingerprintDomain, r.Method, sentPath(r), query, body.kind, body.hex)
	sum := sha256.Sum256(b)
	return sum[:]
}

// sentPath returns the path as the client sent it. Behind http.StripPrefix, r.URL no longer tells
// /v1/orders from /v2/orders.
func sentPath(r *http.Request) string {
	if strings.HasPrefix(r.RequestURI, "/") {
		path, _, _ := strings.Cut(r.RequestURI, "?")
		return path
	}
	if absolute, err := url.ParseRequestURI(r.RequestURI); err == nil {
		return absolute.EscapedPath()
	}
	return r.URL.EscapedPath()
}

// A digest is the hash of a body, and says how the body was read.
type digest struct{ kind, hex string }

func bytesDigest(body []byte) digest {
	return digest{"bytes", idemkey.Hash(body)}
}

func customDigest(r *http.Request, body []byte, fingerprint func(*http.Request, []byte) []byte) digest {
	inner := withBody(r.Context(), r, body)
	defer removeUploads(r, inner)
	return digest{"custom", idemkey.Hash(fingerprint(inner, body))}
}

func bodyDigests(h http.Header, body []byte, o *Options) (normal, literal digest) {
	contentType := h.Get("Content-Type")
	normal, literal = contentDigests(contentType, body, o.IgnoreFields)
	if !isGzip(h["Content-Encoding"]) {
		return normal, literal
	}
	content, err := inflate(body, o.MaxBodySize)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return bytesDigest(withoutTimestamp(body)), literal
	}
	if err == nil {
		normal, _ = contentDigests(contentType, content, o.IgnoreFields)
	}
	return normal, literal
}

// contentDigests hashes what a body of the given type means.
func contentDigests(contentType string, body []byte, ignore []string) (normal, literal digest) {
	mediaType, params, _ := mime.ParseMediaType(contentType) // a bad header leaves the body unlabelled
	switch {
	case mayBeJSON(mediaType, body):
		if hex, err := idemkey.JSON(body, ignore...); err == nil {
			return digest{"json", hex}, digest{"json", hex}
		}
	case mediaType == formMediaType:
		if sorted := sortFields(body); !bytes.Equal(sorted, body) {
			return bytesDigest(sorted), bytesDigest(body)
		}
	}
	if normal, literal, ok := multipartDigests(mediaType, params["boundary"], body, maxMultipartDepth); ok {
		return normal, literal
	}
	literal = bytesDigest(body)
	return literal, literal
}

func mayBeJSON(mediaType string, body []byte) bool {
	switch mediaType {
	case "application/json", "text/json":
		return true
	case "", formMediaType: // the latter is what curl -d calls everything
		text := bytes.TrimLeft(body, "\uFEFF \t\r\n")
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
func inflate(compressed []byte, limit int64) ([]byte, error) {
	content, err := gzip.NewReader(bytes.NewReader(compressed))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(http.MaxBytesReader(nil, content, limit))
}

// withoutTimestamp returns a copy of a gzip stream whose header has no time (RFC 1952, section 2.3).
func withoutTimestamp(compressed []byte) []byte {
	compressed = bytes.Clone(compressed)
	clear(compressed[4:8])
	return compressed
}

// appendStrings appends each string after its length.
func appendStrings(b []byte, values ...string) []byte {
	for _, v := range values {
		b = append(binary.AppendUvarint(b, uint64(len(v))), v...)
	}
	return b
}

// appendList appends the number of values and then the values.
func appendList(b []byte, values []string) []byte {
	return appendStrings(binary.AppendUvarint(b, uint64(len(values))), values...)
}
