package idemhttp

import (
	"errors"
	"io"
	"net"
	"net/http"
	"time"
)

// readBody reads the whole body, or as little as it takes to know that it is over the limit.
// It returns bodyConsumed if something else has read the body first.
func readBody(w http.ResponseWriter, r *http.Request, limit int64) ([]byte, *problem) {
	const tooLarge = "The limit is %d bytes."
	if r.ContentLength > limit {
		return nil, bodyTooLarge.because(tooLarge, limit)
	}
	if r.Body == nil {
		return nil, nil
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, limit))
	if over, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, bodyTooLarge.because(tooLarge, over.Limit)
	}
	switch {
	case errors.Is(err, http.ErrBodyReadAfterClose), err == nil && len(body) == 0 && hadBody(r):
		return nil, bodyConsumed
	case isTimeout(err):
		return nil, bodyTimeout
	case err != nil:
		return nil, bodyUnreadable
	}
	return body, nil
}

// hadBody reports whether r is known to have come with a body.
func hadBody(r *http.Request) bool {
	return r.ContentLength > 0 || len(r.PostForm) > 0 || r.MultipartForm != nil
}

func isTimeout(err error) bool {
	netErr, ok := errors.AsType[net.Error](err)
	return ok && netErr.Timeout()
}

// The rest of a refused body is discarded until it pauses for drainPause, and for drainLimit at most.
const (
	drainPause = time.Second
	drainLimit = 3 * time.Second
)

// refuseUnread sends p to a client that may still be sending its body.
//
// Closing a TCP connection with unread data resets it, and the reset can overtake the answer.
// So over HTTP/1 the answer goes first, and then the body is discarded. By then net/http no longer
// sends 100 Continue, so a client that waits for that is not invited to upload.
func refuseUnread(w http.ResponseWriter, r *http.Request, p *problem) {
	readByEnclosing := ClaimFrom(r.Context()) != nil
	if r.ProtoMajor != 1 || r.ContentLength == 0 || r.Body == nil || readByEnclosing || p == bodyTimeout || p == bodyConsumed {
		p.send(w)
		return
	}
	control := http.NewResponseController(w)
	if err := control.SetReadDeadline(time.Now().Add(drainPause)); err != nil {
		p.send(w) // without a deadline, a client could hold the handler for ever
		return
	}
	if err := p.sendNow(w); err != nil {
		return
	}
	buffer := make([]byte, 32<<10)
	for limit := time.Now().Add(drainLimit); ; {
		pause := min(drainPause, time.Until(limit))
		if err := control.SetReadDeadline(time.Now().Add(pause)); err != nil || pause <= 0 {
			return
		}
		_, err := r.Body.Read(buffer)
		if errors.Is(err, io.EOF) || errors.Is(err, http.ErrBodyReadAfterClose) {
			// net/http now watches the connection, and would take a timeout for a disconnect.
			_ = control.SetReadDeadline(time.Time{})
		}
		if err != nil {
			return
		}
	}
}
