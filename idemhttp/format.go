package idemhttp

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
)

// The stored form, which docs/format-http.md specifies. Every later version must read it.
//
//	response = "idemhttp" version status acceptEncoding list(change) list(change) body
//	change   = name list(outer value) list(value) deleted
const (
	formatMagic   = "idemhttp"
	formatVersion = 1
)

var (
	errNotAResponse = errors.New("the result is not a stored response")
	errMalformed    = errors.New("the stored response is malformed")
)

func (resp response) encode() []byte {
	b := make([]byte, 0, 256+len(resp.body))
	b = append(append(b, formatMagic...), formatVersion)
	b = binary.AppendUvarint(b, uint64(resp.status))
	b = appendStrings(b, resp.acceptEncoding)
	b = appendChanges(appendChanges(b, resp.header), resp.trailer)
	return append(binary.AppendUvarint(b, uint64(len(resp.body))), resp.body...)
}

func appendChanges(b []byte, changes []change) []byte {
	b = binary.AppendUvarint(b, uint64(len(changes)))
	for _, c := range changes {
		b = appendList(appendList(appendStrings(b, c.name), c.outer), c.values)
		if c.deleted {
			b = append(b, 1)
		} else {
			b = append(b, 0)
		}
	}
	return b
}

// decodeResponse reverses encode. The body is a part of stored.
func decodeResponse(stored []byte) (response, error) {
	rest, ok := bytes.CutPrefix(stored, []byte(formatMagic))
	if !ok || len(rest) == 0 {
		return response{}, errNotAResponse
	}
	if rest[0] != formatVersion {
		return response{}, fmt.Errorf("the stored response has format %d, and this version reads format %d", rest[0], formatVersion)
	}
	d := decoder{rest: rest[1:]}
	resp := response{
		status:         d.number(999),
		acceptEncoding: string(d.bytes()),
		header:         d.changes(),
		trailer:        d.changes(),
		body:           d.bytes(),
	}
	if d.failed || len(d.rest) > 0 || !isFinalStatus(resp.status) {
		return response{}, errMalformed
	}
	return resp, nil
}

// A decoder allocates only for what it has read, never for what a length claims. After a failure
// it returns zero values.
type decoder struct {
	rest   []byte
	failed bool
}

func (d *decoder) number(limit int) int {
	n, size := binary.Uvarint(d.rest)
	if size <= 0 || n > uint64(limit) {
		*d = decoder{failed: true}
		return 0
	}
	d.rest = d.rest[size:]
	return int(n)
}

func (d *decoder) bytes() []byte {
	n := d.number(len(d.rest))
	if n > len(d.rest) {
		*d = decoder{failed: true}
		return nil
	}
	b := d.rest[:n]
	d.rest = d.rest[n:]
	return b
}

func (d *decoder) list() []string {
	var values []string
	for n := d.number(len(d.rest)); n > 0 && !d.failed; n-- {
		values = append(values, string(d.bytes()))
	}
	return values
}

func (d *decoder) changes() []change {
	var changes []change
	for n := d.number(len(d.rest)); n > 0 && !d.failed; n-- {
		changes = append(changes, change{name: string(d.bytes()), outer: d.list(), values: d.list(), deleted: d.number(1) == 1})
	}
	return changes
}
