package idemhttp

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

const replayedHeader = "Idempotent-Replayed"

// describeEncodedBody are the fields that stop being true when a body is decompressed.
var describeEncodedBody = []string{
	"Content-Encoding", "Content-Length", "Content-Digest", "Content-MD5", "Repr-Digest", "Digest", "ETag",
}

// replay answers a retry, decompressing the body if this client cannot. If the response
// cannot be sent, it returns what to send instead.
func (resp response) replay(w http.ResponseWriter, r *http.Request) *Problem {
	if !resp.matchesItsLength(r.Method) { // the first release stored such responses
		return responseNotKept
	}
	resp = resp.forRetry(r, w.Header()["Connection"])
	codings := slices.Collect(elements(valuesOf(resp.header, "Content-Encoding")))
	if resp.readableBy(r, codings) {
		resp.send(w)
		return nil
	}
	if !accepts(r, "identity") {
		return encodingUnacceptable
	}
	// A trial run finds a damaged stream while there is still time to say so, and holds no output.
	if err := decompress(io.Discard, resp.body, codings); err != nil {
		return encodingUnacceptable
	}
	resp = resp.without(describeEncodedBody)
	resp.sendHeader(w)
	_ = decompress(w, resp.body, codings) // a client that has left can retry
	resp.sendTrailer(w)
	return nil
}

// forRetry returns resp with the fields that are true of a replay to r. This is done at each replay
// rather than once, so that it also holds for what earlier versions stored.
func (resp response) forRetry(r *http.Request, outerConnection []string) response {
	stale := []string{replayedHeader, "Date"}
	stale = slices.AppendSeq(stale, elements(outerConnection))
	if resp.status >= http.StatusBadRequest {
		// Trying again brings this same error. After a 202 or a redirect, the field is about another URL.
		stale = append(stale, "Retry-After")
	}
	if r.ProtoMajor > 1 {
		stale = append(stale, "Upgrade") // it would make the response malformed
	}
	resp = resp.without(stale)
	if len(valuesOf(resp.header, "Upgrade")) > 0 {
		resp.header = append(resp.header, change{name: "Connection", values: []string{"Upgrade"}})
	}
	resp.header = append(resp.header, change{name: replayedHeader, values: []string{"true"}})
	return resp
}

// readableBy reports whether r accepts the body as it is stored. A request that accepts just what
// the first one did is given what the first one got.
func (resp response) readableBy(r *http.Request, codings []string) bool {
	return len(resp.body) == 0 || acceptEncoding(r) == resp.acceptEncoding ||
		!slices.ContainsFunc(codings, func(coding string) bool { return !accepts(r, coding) })
}

func acceptEncoding(r *http.Request) string {
	return strings.Join(r.Header["Accept-Encoding"], ",")
}

// accepts reports whether r's Accept-Encoding allows a coding. RFC 9110 lets a request without the
// header be sent any coding, but such clients, curl among them, decode none.
func accepts(r *http.Request, coding string) bool {
	coding = codingName(coding)
	byDefault := coding == "identity"
	for item := range elements(r.Header["Accept-Encoding"]) {
		name, weight, weighted := strings.Cut(item, ";")
		q, _ := strconv.ParseFloat(strings.TrimLeft(weight, " \tqQ="), 64) // a bad weight counts as 0
		switch allowed := !weighted || q > 0; codingName(name) {
		case coding:
			return allowed
		case "*":
			byDefault = allowed
		}
	}
	return byDefault
}

// codingName folds case, and the old spellings x-gzip and x-compress.
func codingName(coding string) string {
	return strings.TrimPrefix(strings.ToLower(strings.TrimSpace(coding)), "x-")
}

func decompress(w io.Writer, body []byte, codings []string) (err error) {
	var r io.Reader = bytes.NewReader(body)
	for _, coding := range slices.Backward(codings) {
		switch codingName(coding) {
		case "identity":
		case "gzip":
			r, err = gzip.NewReader(r)
		case "deflate":
			r, err = zlib.NewReader(r)
		default:
			err = errors.ErrUnsupported
		}
		if err != nil {
			return err
		}
	}
	_, err = io.Copy(w, r)
	return err
}
