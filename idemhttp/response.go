package idemhttp

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// A response is what a handler answered.
type response struct {
	status int
	// acceptEncoding is the request's Accept-Encoding, if the handler encoded the body.
	acceptEncoding  string
	header, trailer []change
	body            []byte
}

func isFinalStatus(status int) bool {
	return 200 <= status && status <= 999
}

func allowsBody(status int) bool {
	return status != http.StatusNoContent && status != http.StatusNotModified
}

// storable returns resp without the fields that belong to one session or connection. Those include
// the ones that the handler named in Connection, and that outer middleware named in outerConnection.
func (resp response) storable(outerConnection []string) response {
	connection := append(valuesOf(resp.header, "Connection"), outerConnection...)
	names := slices.AppendSeq(slices.Clone(neverReplayed), elements(connection))
	if mandatory, ok := mandatoryFields[resp.status]; ok {
		names = slices.DeleteFunc(names, func(name string) bool { return strings.EqualFold(name, mandatory) })
	}
	return resp.without(names)
}

// mandatoryFields are the hop-by-hop fields without which a status is not valid (RFC 9110, section 15.5).
var mandatoryFields = map[int]string{
	http.StatusProxyAuthRequired: "Proxy-Authenticate",
	http.StatusUpgradeRequired:   "Upgrade",
}

func (resp response) without(names []string) response {
	resp.header = without(resp.header, names)
	resp.trailer = without(resp.trailer, names)
	return resp
}

// matchesItsLength reports whether the body is as long as the handler's Content-Length says, in an
// answer to the given method.
func (resp response) matchesItsLength(method string) bool {
	if method == http.MethodHead || !allowsBody(resp.status) {
		return true
	}
	for _, value := range valuesOf(resp.header, "Content-Length") {
		length, err := strconv.Atoi(strings.TrimSpace(value))
		if value != "" && (err != nil || length != len(resp.body)) {
			return false
		}
	}
	return true
}

// resultFor returns what to store when resp has answered r, or nil if resp cannot be kept.
func (resp response) resultFor(r *http.Request, outerConnection []string, limit int) []byte {
	if !resp.matchesItsLength(r.Method) {
		return nil
	}
	resp = resp.storable(outerConnection)
	if len(valuesOf(resp.header, "Content-Encoding")) > 0 {
		resp.acceptEncoding = acceptEncoding(r)
	}
	if stored := resp.encode(); len(stored) <= limit {
		return stored
	}
	return nil
}

// send writes the whole response. The first client and those who retry get it by this same path.
func (resp response) send(w http.ResponseWriter) {
	resp.sendHeader(w)
	if len(resp.body) > 0 {
		_, _ = w.Write(resp.body) // a client that has left can retry
	}
	resp.sendTrailer(w)
}

func (resp response) sendHeader(w http.ResponseWriter) {
	resp.setHeader(w.Header())
	w.WriteHeader(resp.status)
}

func (resp response) setHeader(h http.Header) {
	for _, c := range resp.header {
		c.apply(h)
	}
	// Unless it hears of undeclared trailers now, net/http sends a short body in a form that has none.
	for _, c := range resp.trailer {
		if strings.HasPrefix(c.name, http.TrailerPrefix) {
			c.overwrite(h)
		}
	}
}

func (resp response) sendTrailer(w http.ResponseWriter) {
	for _, c := range resp.trailer {
		c.overwrite(w.Header())
	}
}
