package idemhttp

import (
	"fmt"
	"net/http"
)

// A Problem is an error of the middleware's own. By default it is sent as application/problem+json
// (RFC 9457); see [Options.WriteError]. It holds nothing that the client sent and no text of an
// internal error.
type Problem struct {
	// Type names the problem for programs, as in "urn:idemstore:problem:in-progress".
	Type string `json:"type"`
	// Title is a summary for people, which is the same for each Type.
	Title string `json:"title"`
	// Status is the HTTP status.
	Status int `json:"status"`
	// Detail tells people what to do.
	Detail string `json:"detail"`
	// LastStep is the last step that the first request has finished. Only a 409 has it.
	LastStep string `json:"last_step,omitempty"`

	// No member may be called "error": stripe-go would take that for its own error object, and no
	// longer retry a 409.

	temporary bool // the same request may succeed soon
}

const problemPrefix = "urn:idemstore:problem:"

var (
	keyMissing = &Problem{
		Type: problemPrefix + "key-missing", Status: http.StatusBadRequest,
		Title:  "Idempotency-Key is missing",
		Detail: "Send a unique Idempotency-Key header, and the same one with every retry.",
	}
	keyInvalid = &Problem{
		Type: problemPrefix + "key-invalid", Status: http.StatusBadRequest,
		Title: "Idempotency-Key is not valid",
	}
	keyRefused = &Problem{
		Type: problemPrefix + "key-refused", Status: http.StatusBadRequest,
		Title:  "Idempotency-Key is not accepted",
		Detail: "The key has expired or is not one that this server accepts from this caller.",
	}
	ttlInvalid = &Problem{
		Type: problemPrefix + "ttl-invalid", Status: http.StatusBadRequest,
		Title:  "Idempotency-TTL is not valid",
		Detail: "Send one positive whole number of seconds.",
	}
	bodyUnreadable = &Problem{
		Type: problemPrefix + "body-unreadable", Status: http.StatusBadRequest,
		Title:  "The request body could not be read",
		Detail: "The body was cut short or badly framed. This attempt did nothing.",
	}
	scopeMissing = &Problem{
		Type: problemPrefix + "scope-missing", Status: http.StatusForbidden,
		Title:  "The caller is not known",
		Detail: "Only an identified caller can make an idempotent request.",
	}
	encodingUnacceptable = &Problem{
		Type: problemPrefix + "encoding-unacceptable", Status: http.StatusNotAcceptable,
		Title:  "The request was done, but its response is in another encoding",
		Detail: "Retry with the Accept-Encoding header of the first request.",
	}
	bodyTimeout = &Problem{
		Type: problemPrefix + "body-timeout", Status: http.StatusRequestTimeout,
		Title:  "The request body did not arrive in time",
		Detail: "This attempt did nothing. Retry with the same key.",
	}
	inProgress = &Problem{
		Type: problemPrefix + "in-progress", Status: http.StatusConflict, temporary: true,
		Title:  "The request is still running",
		Detail: "Retry with the same key to get its response.",
	}
	duplicate = &Problem{
		Type: problemPrefix + "duplicate", Status: http.StatusConflict,
		Title:  "The request was already done",
		Detail: "This server does not repeat its responses.",
	}
	responseNotKept = &Problem{
		Type: problemPrefix + "response-not-kept", Status: http.StatusGone,
		Title:  "The request was done, but its response was not kept",
		Detail: "Sending it with a new key would do it a second time.",
	}
	bodyTooLarge = &Problem{
		Type: problemPrefix + "body-too-large", Status: http.StatusRequestEntityTooLarge,
		Title: "The request body is too large",
	}
	keyReused = &Problem{
		Type: problemPrefix + "key-reused", Status: http.StatusUnprocessableEntity,
		Title:  "Idempotency-Key belongs to another request",
		Detail: "The key was first used with another method, path, query or body.",
	}
	outcomeUnknown = &Problem{
		Type: problemPrefix + "outcome-unknown", Status: http.StatusInternalServerError,
		Title:  "The outcome of the request is unknown",
		Detail: "It was started and may have taken effect. Find out before sending it with a new key.",
	}
	bodyConsumed = &Problem{
		Type: problemPrefix + "body-consumed", Status: http.StatusInternalServerError,
		Title:  "The server cannot compare this request with earlier ones",
		Detail: "The server is set up wrongly. This attempt did nothing.",
	}
	noteTooLarge = &Problem{
		Type: problemPrefix + "note-too-large", Status: http.StatusInternalServerError,
		Title:  "The server cannot keep its note on this request",
		Detail: "The server is set up wrongly. This attempt did nothing.",
	}
	storeUnavailable = &Problem{
		Type: problemPrefix + "store-unavailable", Status: http.StatusServiceUnavailable, temporary: true,
		Title:  "The request cannot be recorded",
		Detail: "This attempt did nothing. Retry with the same key.",
	}
)

// because returns a copy of p with the given detail.
func (p Problem) because(format string, args ...any) *Problem {
	p.Detail = fmt.Sprintf(format, args...)
	return &p
}

// after returns a copy of p that names the last of the finished steps.
func (p Problem) after(steps []string) *Problem {
	if len(steps) > 0 {
		p.LastStep = steps[len(steps)-1]
	}
	return &p
}
