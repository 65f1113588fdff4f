package idemhttp

import (
	"crypto/sha256"
	"encoding/binary"
	"net/http"
	"net/url"
	"strings"

	"github.com/idemstore/idemstore/internal/spool"
)

// Fingerprints lie in users' stores and in derived keys, and docs/format-http.md specifies them.
// Any change to them makes a retry that straddles an upgrade look like another request.
const fingerprintDomain = "idemhttp-request-1"

// fingerprints returns two digests of a request.
//
// The normal one is equal for two requests if one is a retry of the other. The literal one also
// depends on the order of fields and on compression, and is what the first release recorded.
// The normal fingerprint is the literal one of the request with its fields sorted and its body
// inflated, so for most requests the two are equal.
func fingerprints(r *http.Request, body spool.Content, o *Options) (normal, literal []byte, err error) {
	content, err := bodyDigests(r, body, o)
	if err != nil {
		return nil, nil, err
	}
	query := r.URL.RawQuery
	sortedQuery := string(sortFields([]byte(query)))
	normal = hashRequest(r, sortedQuery, content.normal)
	if sortedQuery == query && content.normal == content.literal {
		return normal, normal, nil
	}
	return normal, hashRequest(r, query, content.literal), nil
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
