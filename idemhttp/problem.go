package idemhttp

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
)

// A problem is an answer of the middleware's own, in the form of RFC 9457. It holds nothing that
// the client sent and no text of an internal error.
//
// It must not gain a member called "error": stripe-go would take that for its own error object,
// and no longer retry a 409.
type problem struct {
	Type     string `json:"type"`
	Title    string `json:"title"`
	Status   int    `json:"status"`
	Detail   string `json:"detail"`
	LastStep string `json:"last_step,omitempty"`

	temporary bool // the same request may succeed soon
}

const problemPrefix = "urn:idemstore:problem:"

var (
	keyMissing = &problem{
		Type: problemPrefix + "key-missing", Status: http.StatusBadRequest,
		Title:  "Idempotency-Key is missing",
		Detail: "Send a unique Idempotency-Key header, and the same one with every retry.",
	}
	keyInvalid = &problem{
		Type: problemPrefix + "key-invalid", Status: http.StatusBadRequest,
		Title: "Idempotency-Key is not valid",
	}
	keyRefused = &problem{
		Type: problemPrefix + "key-refused", Status: http.StatusBadRequest,
		Title:  "Idempotency-Key is not accepted",
		Detail: "The key has expired or is not one that this server accepts from this caller.",
	}
	ttlInvalid = &problem{
		Type: problemPrefix + "ttl-invalid", Status: http.StatusBadRequest,
		Title:  "Idempotency-TTL is not valid",
		Detail: "Send one positive whole number of seconds.",
	}
	bodyUnreadable = &problem{
		Type: problemPrefix + "body-unreadable", Status: http.StatusBadRequest,
		Title:  "The request body could not be read",
		Detail: "The body was cut short or badly framed. This attempt did nothing.",
	}
	scopeMissing = &problem{
		Type: problemPrefix + "scope-missing", Status: http.StatusForbidden,
		Title:  "The caller is not known",
		Detail: "Only an identified caller can make an idempotent request.",
	}
	encodingUnacceptable = &problem{
		Type: problemPrefix + "encoding-unacceptable", Status: http.StatusNotAcceptable,
		Title:  "The request was done, but its response is in another encoding",
		Detail: "Retry with the Accept-Encoding header of the first request.",
	}
	bodyTimeout = &problem{
		Type: problemPrefix + "body-timeout", Status: http.StatusRequestTimeout,
		Title:  "The request body did not arrive in time",
		Detail: "This attempt did nothing. Retry with the same key.",
	}
	inProgress = &problem{
		Type: problemPrefix + "in-progress", Status: http.StatusConflict, temporary: true,
		Title:  "The request is still running",
		Detail: "Retry with the same key to get its response.",
	}
	duplicate = &problem{
		Type: problemPrefix + "duplicate", Status: http.StatusConflict,
		Title:  "The request was already done",
		Detail: "This server does not repeat its responses.",
	}
	responseNotKept = &problem{
		Type: problemPrefix + "response-not-kept", Status: http.StatusGone,
		Title:  "The request was done, but its response was not kept",
		Detail: "Sending it with a new key would do it a second time.",
	}
	bodyTooLarge = &problem{
		Type: problemPrefix + "body-too-large", Status: http.StatusRequestEntityTooLarge,
		Title: "The request body is too large",
	}
	keyReused = &problem{
		Type: problemPrefix + "key-reused", Status: http.StatusUnprocessableEntity,
		Title:  "Idempotency-Key belongs to another request",
		Detail: "The key was first used with another method, path, query or body.",
	}
	outcomeUnknown = &problem{
		Type: problemPrefix + "outcome-unknown", Status: http.StatusInternalServerError,
		Title:  "The outcome of the request is unknown",
		Detail: "It was started and may have taken effect. Find out before sending it with a new key.",
	}
	bodyConsumed = &problem{
		Type: problemPrefix + "body-consumed", Status: http.StatusInternalServerError,
		Title:  "The server cannot compare this request with earlier ones",
		Detail: "The server is set up wrongly. This attempt did nothing.",
	}
	storeUnavailable = &problem{
		Type: problemPrefix + "store-unavailable", Status: http.StatusServiceUnavailable, temporary: true,
		Title:  "The request cannot be recorded",
		Detail: "This attempt did nothing. Retry with the same key.",
	}
)

// because returns a copy of p with the given detail.
func (p problem) because(format string, args ...any) *problem {
	p.Detail = fmt.Sprintf(format, args...)
	return &p
}

// after returns a copy of p that names the last of the finished steps.
func (p problem) after(steps []string) *problem {
	if len(steps) > 0 {
		p.LastStep = steps[len(steps)-1]
	}
	return &p
}

func (p *problem) encode() []byte {
	body, _ := json.Marshal(p) // it has only strings and a number
	return append(body, '\n')
}

// sendNow is send for when the handler will not return soon, or not at all. With its length
// declared, the problem is whole to the client from the flush on.
func (p *problem) sendNow(w http.ResponseWriter) error {
	if w.Header().Get("Content-Encoding") == "" { // or else outer middleware will change the length
		w.Header().Set("Content-Length", strconv.Itoa(len(p.encode())))
	}
	p.send(w)
	return http.NewResponseController(w).Flush()
}

func (p *problem) send(w http.ResponseWriter) {
	h := w.Header()
	h.Set("Content-Type", "application/problem+json")
	h.Set("Cache-Control", "no-store")
	if p.temporary {
		h.Set("Retry-After", "1")
	}
	w.WriteHeader(p.Status)
	_, _ = w.Write(p.encode()) // fails only if the client has left
}
