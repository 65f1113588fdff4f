package idemkey

import (
	"bytes"
	"errors"
	"fmt"
	"math"
)

// ErrInvalidJSON is wrapped by every error that [JSON] returns about its payload.
var ErrInvalidJSON = errors.New("idemkey: invalid JSON")

const (
	maxDepth   = 1000
	jsonDomain = "idemkey-json-1:"
)

// JSON returns a hash of a JSON document's meaning, as 64 lower-case hexadecimal digits.
//
// Member order, white space, string escapes, a leading byte order mark and the spelling of
// a number (1, 1.0, 10e-1; 0, -0) do not change the hash. Array order and every significant
// digit do.
//
// Each ignore path names values to leave out, such as "meta.sent_at" or "items.*.uuid";
// [ValidatePaths] gives the syntax. The hash is that of the document with those values
// deleted, so a path that matches nothing changes nothing.
//
// A bad path gives [ErrInvalidPath], whatever the payload. Malformed JSON, a repeated member
// name, broken Unicode, and objects or arrays nested more than 1,000 deep give
// [ErrInvalidJSON], even within an ignored value.
func JSON(payload []byte, ignore ...string) (string, error) {
	paths, err := compilePaths(ignore)
	if err != nil {
		return "", err
	}
	payload = bytes.TrimPrefix(payload, []byte("\uFEFF"))
	hashDocument := hashJSON[int]
	if len(payload) <= math.MaxInt32/2 { // which leaves room for offsets into unescaped names
		hashDocument = hashJSON[int32]
	}
	digest, err := hashDocument(payload, paths)
	if err != nil {
		return "", fmt.Errorf("%w: %w", ErrInvalidJSON, err)
	}
	return digest, nil
}

// An offset is a position in a document. Offsets are nearly all the memory that hashing takes,
// so the narrow type is used wherever it fits.
type offset interface{ int32 | int }

// hashJSON reads the document twice: once to check it and find where its containers end, and once
// to hash it.
//
// An object is hashed with its members sorted. Holding their encodings until the object closes
// would take one pass, but eleven times the document's size, since "{}," encodes as 33 bytes.
// So only the names are sorted, and each value is then read from the document itself.
func hashJSON[O offset](doc []byte, paths pathSet) (string, error) {
	outline, err := outlineOf[O](doc)
	if err != nil {
		return "", err
	}
	return newEncoder(doc, outline).hash(paths)
}
