package idemhttp

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
)

// Result returns a result that the middleware replays as the given response. Pass it to a claim's
// Complete, to the store's Resolve, or to a transaction that completes the claim.
//
// A handler that completes its own claim, from [ClaimFrom], still writes its answer to the first
// client. Retries get the result.
//
// As in any stored response, cookies and hop-by-hop fields are left out. So is Content-Length,
// which the server works out. header may be nil. Result panics if status is not from 200 to 999.
func Result(status int, header http.Header, body []byte) []byte {
	if !isFinalStatus(status) {
		panic(fmt.Sprintf("idemhttp: %d is not the status of a final response", status))
	}
	fields := make(http.Header, len(header))
	for _, name := range slices.Sorted(maps.Keys(header)) {
		canonical := http.CanonicalHeaderKey(name)
		fields[canonical] = append(fields[canonical], header[name]...)
	}
	fields.Del("Content-Length")

	resp := response{status: status, header: changesBetween(nil, fields)}
	if allowsBody(status) {
		resp.body = body
	}
	// Left empty, this would say that the body's coding suits a client that accepts none.
	resp.acceptEncoding = strings.Join(fields["Content-Encoding"], ",")
	return resp.storable(nil).encode()
}
