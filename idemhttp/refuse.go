package idemhttp

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"
)

func writeProblemJSON(w http.ResponseWriter, _ *http.Request, p Problem) {
	w.Header().Set("Content-Type", "application/problem+json")
	_ = json.NewEncoder(w).Encode(p) // it has only strings and a number, and w is a buffer
}

// A draft takes what WriteError writes, so that its length is known before it is sent.
type draft struct {
	header http.Header
	status int
	bytes.Buffer
}

func (d *draft) Header() http.Header { return d.header }

func (d *draft) WriteHeader(status int) {
	if isFinalStatus(status) && d.Len() == 0 {
		d.status = status
	}
}

func (d *draft) sendTo(w http.ResponseWriter) {
	w.WriteHeader(d.status)
	_, _ = w.Write(d.Bytes()) // fails only if the client has left
}

// draft sets w's header for p, and returns the rest of the answer.
func (g *guard) draft(w http.ResponseWriter, r *http.Request, p *Problem) *draft {
	d := &draft{header: w.Header(), status: p.Status}
	d.header.Set("Cache-Control", "no-store")
	if p.temporary {
		d.header.Set("Retry-After", "1")
	}
	g.opts.WriteError(d, r, *p)
	return d
}

func (g *guard) send(w http.ResponseWriter, r *http.Request, p *Problem) {
	g.draft(w, r, p).sendTo(w)
}

// sendNow is send for when the handler will not return soon, or not at all. With its length
// declared, the problem is whole to the client from the flush on.
func (g *guard) sendNow(w http.ResponseWriter, r *http.Request, p *Problem) error {
	d := g.draft(w, r, p)
	if d.header.Get("Content-Encoding") == "" { // or else outer middleware will change the length
		d.header.Set("Content-Length", strconv.Itoa(d.Len()))
	}
	d.sendTo(w)
	return http.NewResponseController(w).Flush()
}

// The rest of a refused body is discarded until it pauses for drainPause, and for drainLimit at most.
const (
	drainPause = time.Second
	drainLimit = 3 * time.Second
	drainChunk = 32 << 10
)

// refuseUnread sends p to a client that may still be sending its body.
//
// Closing a TCP connection with unread data resets it, and the reset can overtake the answer.
// So over HTTP/1 the answer goes first, and then the body is discarded. By then net/http no longer
// sends 100 Continue, so a client that waits for that is not invited to upload.
func (g *guard) refuseUnread(w http.ResponseWriter, r *http.Request, p *Problem) {
	readByEnclosing := ClaimFrom(r.Context()) != nil
	if r.ProtoMajor != 1 || r.ContentLength == 0 || r.Body == nil || readByEnclosing || p == bodyTimeout || p == bodyConsumed {
		g.send(w, r, p)
		return
	}
	control := http.NewResponseController(w)
	if err := control.SetReadDeadline(time.Now().Add(drainPause)); err != nil {
		g.drainThenSend(w, r, p)
		return
	}
	if err := g.sendNow(w, r, p); err != nil && !errors.Is(err, http.ErrNotSupported) {
		return
	}
	buffer := make([]byte, drainChunk)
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

// drainThenSend is refuseUnread behind a writer that hides the connection, as http.TimeoutHandler's
// does. There the answer cannot go first, and reading would invite a client that waits to upload.
func (g *guard) drainThenSend(w http.ResponseWriter, r *http.Request, p *Problem) {
	if isFromServer(r) && r.Header.Get("Expect") == "" && !drainWithoutDeadline(r) {
		w.Header().Set("Connection", "close") // or net/http would wait for the read that is pending
	}
	g.send(w, r, p)
}

// drainWithoutDeadline reports whether it reached the end of the body. If not, it leaves a read
// pending, which net/http breaks off when the request is over.
func drainWithoutDeadline(r *http.Request) bool {
	limit := drainLimit
	if deadline, ok := r.Context().Deadline(); ok {
		limit = min(limit, time.Until(deadline)/2) // the refusal must come before the timeout's answer
	}
	expired := time.After(limit)
	body, buffer := r.Body, make([]byte, drainChunk)
	read := make(chan error, 1)
	for {
		go func() {
			_, err := body.Read(buffer)
			read <- err
		}()
		select {
		case err := <-read:
			if err != nil {
				return errors.Is(err, io.EOF)
			}
		case <-time.After(drainPause):
			return false
		case <-expired:
			return false
		}
	}
}
