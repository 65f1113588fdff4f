package idemhttp

import (
	"context"
	"encoding/hex"
	"net/http"
	"slices"
	"strings"

	"github.com/idemstore/idemstore/idemkey"
)

// Global is the scope for a service with one client: all requests share one key space, so anyone
// who knows a key and its request can read the response.
func Global(*http.Request) string {
	return "\x00global" // unlike any account's name
}

// StoreKey returns the key under which [Middleware] records a client's key, for use with the
// store's Get, Resolve and Forget. With an empty key it returns the prefix of all the keys in
// that scope, for List.
//
// It looks like "http/acme/order-17/". Different arguments give different results, which fit
// the store's limit however long the arguments are, and do not change between versions.
func StoreKey(scope, key string) string {
	prefix := "http/" + keyPart(scope)
	if key == "" {
		return prefix
	}
	return prefix + keyPart(key)
}

// maxKeyPart lets two parts and the prefix fit in idemstore.MaxKeySize.
const maxKeyPart = 500

// keyPart hashes text that is too long to spell out. Join writes only upper-case hex digits after
// a percent sign, so no text is spelled like a hashed part or a derived key.
func keyPart(text string) string {
	if len(text) < maxKeyPart {
		if part := idemkey.Join(text); len(part) <= maxKeyPart {
			return part
		}
	}
	return "%sha256-" + idemkey.Hash([]byte(text)) + "/"
}

// derivedStoreKey is the store key of a request that came without a key.
func derivedStoreKey(scope string, fingerprint []byte) string {
	return StoreKey(scope, "") + "%payload-" + hex.EncodeToString(fingerprint) + "/"
}

var keyFieldNames = []string{"Idempotency-Key", "X-Idempotency-Key"}

func hasKeyField(h http.Header) bool {
	return slices.ContainsFunc(keyFieldNames, func(name string) bool { return h[name] != nil })
}

// unstrippedHeader is the context key of a request's header as it was before StripKey.
type unstrippedHeader struct{}

// withoutKey returns a copy of r that lacks the key's fields.
func withoutKey(r *http.Request) *http.Request {
	inner := r.WithContext(context.WithValue(r.Context(), unstrippedHeader{}, r.Header))
	inner.Header = r.Header.Clone()
	for _, name := range keyFieldNames {
		inner.Header.Del(name)
	}
	return inner
}

// keyFields returns the header in which to look for r's key. What an enclosing middleware hides
// from the handler must not make this one take the request for one without a key.
func keyFields(r *http.Request) http.Header {
	if hasKeyField(r.Header) {
		return r.Header
	}
	unstripped, _ := r.Context().Value(unstrippedHeader{}).(http.Header)
	return unstripped
}

// headerKey returns the key that the client sent, or "" if it sent none.
func headerKey(h http.Header, maxSize int) (string, *Problem) {
	var key string
	for _, name := range keyFieldNames {
		for _, value := range h[name] {
			next, p := parseKey(value, maxSize)
			if p != nil {
				return "", p
			}
			if key != "" && key != next {
				return "", keyInvalid.because("The request has more than one key.")
			}
			key = next
		}
	}
	return key, nil
}

// parseKey reads a key that is bare or is a structured-field string (RFC 8941, section 3.3.3).
// It stops at the first byte past maxSize.
func parseKey(value string, maxSize int) (string, *Problem) {
	rest, quoted := strings.CutPrefix(strings.Trim(value, " \t"), `"`)
	if quoted {
		var closed bool
		rest, closed = strings.CutSuffix(rest, `"`)
		if !closed {
			return "", keyInvalid.because("The key starts with a quotation mark but does not end with one.")
		}
	}
	if rest == "" {
		return "", keyInvalid.because("The key is empty.")
	}
	var key strings.Builder
	key.Grow(min(len(rest), maxSize))
	for i := 0; i < len(rest); i++ {
		switch c := rest[i]; {
		case key.Len() == maxSize:
			return "", keyInvalid.because("The key is longer than %d bytes.", maxSize)
		case c < ' ' || c > '~':
			return "", keyInvalid.because("The key has a character that is not printable ASCII.")
		case c == '"':
			return "", keyInvalid.because("The key has a stray quotation mark.")
		case c == ',' && !quoted:
			// A proxy may join two header lines with a comma, and that must not make a new key.
			return "", keyInvalid.because("The request has more than one key, or a key with a comma is not quoted.")
		case c == '\\' && quoted:
			i++
			if i == len(rest) || rest[i] != '"' && rest[i] != '\\' {
				return "", keyInvalid.because("In a quoted key, a backslash can only escape a quotation mark or a backslash.")
			}
		}
		key.WriteByte(rest[i])
	}
	return key.String(), nil
}
