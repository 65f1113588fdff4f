package idemgin

import (
	"bufio"
	"net"
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/idemstore/idemstore/internal/adapter"
)

// notWritten is the size of a gin response whose header has not been written.
const notWritten = -1

// A writer is the gin.ResponseWriter of guarded handlers. It passes the status on only with the
// body, because until then outer middleware may change the one or add the other.
type writer struct {
	gin.ResponseWriter // the outer one, which the recorder writes to
	recorder           adapter.Recorder

	status int
	size   int
	chosen bool // a handler has set the status
	failed bool // the handlers have returned with an error, and without an answer
	sent   bool // the recorder has been given it
}

func newWriter(outer gin.ResponseWriter, recorder adapter.Recorder) *writer {
	return &writer{ResponseWriter: outer, recorder: recorder, status: outer.Status(), size: notWritten}
}

func (w *writer) Header() http.Header { return w.recorder.Header() }
func (w *writer) Status() int         { return w.status }
func (w *writer) Size() int           { return w.size }
func (w *writer) Written() bool       { return w.size != notWritten }

// Unwrap lets http.ResponseController reach the connection's deadlines.
func (w *writer) Unwrap() http.ResponseWriter { return w.recorder }

func (w *writer) WriteHeader(status int) {
	if status <= 0 || w.Written() {
		return
	}
	w.status, w.chosen = status, true
	if w.recorder.Awaiting() {
		w.ResponseWriter.WriteHeader(status) // gin sends it last of all, unless a body comes first
	}
}

func (w *writer) WriteHeaderNow() { w.size = max(w.size, 0) }

func (w *writer) sendStatus() {
	w.WriteHeaderNow()
	if !w.sent {
		w.sent = true
		if w.failed {
			w.noteStatusOfError(w.status)
		}
		w.recorder.WriteHeader(w.status)
	}
}

// noteStatusOfError is given the status that is about to be sent for a handler's error. That is
// gin's default of success if nothing renders the error, or only gin.ErrorLogger does.
func (w *writer) noteStatusOfError(status int) {
	if status == http.StatusOK && !w.chosen {
		w.recorder.LeaveUnrendered()
	}
}

func (w *writer) Write(p []byte) (int, error) {
	w.recorder.ExpectBody()
	w.sendStatus()
	n, err := w.recorder.Write(p)
	w.size += n
	return n, err
}

func (w *writer) WriteString(s string) (int, error) { return w.Write([]byte(s)) }

func (w *writer) Flush() {
	w.sendStatus()
	_ = http.NewResponseController(w.recorder).Flush() // gin's Flush reports no error
}

func (w *writer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if w.Written() { // as by a WebSocket library, with 101
		w.Flush()
	}
	w.WriteHeaderNow()
	w.sent = true
	return http.NewResponseController(w.recorder).Hijack()
}

func (w *writer) CloseNotify() <-chan bool { return w.recorder.CloseNotify() }

// handOver prepares c for outer middleware, once idemhttp has returned.
func (w *writer) handOver(c *gin.Context) {
	if w.recorder.Awaiting() {
		w.failed = len(c.Errors) > 0
		w.ResponseWriter.WriteHeader(w.status)
		watchForEnd(c, w)
		return
	}
	w.ResponseWriter.WriteHeaderNow()
	w.status, w.size, w.sent = w.ResponseWriter.Status(), w.ResponseWriter.Size(), true
	// An error that is rendered after the answer would reach only the first client. w discards it.
	if len(c.Errors) == 0 {
		c.Writer = w.ResponseWriter
	}
}
