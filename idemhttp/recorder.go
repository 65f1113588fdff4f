package idemhttp

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/idemstore/idemstore/internal/adapter"
)

// A recorder is the handler's ResponseWriter. It holds the response back so that it can be stored
// first, until the handler flushes, hijacks the connection or writes more than can be stored.
//
// While the response can still be stored, the handler is not told that the client has left: it
// would stop half-way, and the retry would be given half a response.
type recorder struct {
	w      http.ResponseWriter
	ctx    context.Context // the handler's
	limit  int
	outer  http.Header // w's header when the handler started
	header http.Header // the handler's own copy
	resp   response    // its status is 0 until the handler has chosen one

	declared int64 // the Content-Length, or -1
	offered  int64 // what the handler has tried to write

	defaulted     bool // the status is a 200 that the handler did not ask for
	wroteAfterEnd bool // the handler has written since ctx ended
	streaming     bool // w has been given the header and the body so far
	dropped       bool // resp is not the whole response
	hijacked      bool

	// What a framework's adapter has said; see adapter.Recorder.
	succeeded, postponed, decided, bodyFollows bool

	closeNotice *closeNotice

	// afterReturn gets what is written once the handler is over. It is nil until then.
	afterReturn http.ResponseWriter
}

func newRecorder(ctx context.Context, w http.ResponseWriter, limit int, notice *closeNotice) *recorder {
	return &recorder{
		w: w, ctx: ctx, limit: limit, declared: -1, closeNotice: notice,
		outer: w.Header().Clone(), header: w.Header().Clone(),
	}
}

func (rec *recorder) Header() http.Header {
	if rec.afterReturn != nil {
		return rec.afterReturn.Header()
	}
	return rec.header
}

// Unwrap lets http.ResponseController reach the connection's deadlines.
func (rec *recorder) Unwrap() http.ResponseWriter { return rec.w }

var _ adapter.Recorder = (*recorder)(nil)

func (rec *recorder) Succeed() { rec.succeeded = true }

func (rec *recorder) Postpone(decided bool) {
	if rec.resp.status == 0 && !rec.hijacked {
		rec.postponed, rec.decided = true, decided
	}
}

func (rec *recorder) ExpectBody() { rec.bodyFollows = true }

func (rec *recorder) Awaiting() bool {
	_, late := rec.afterReturn.(*lateWriter)
	return late
}

func (rec *recorder) LeaveUnrendered() {
	late, ok := rec.afterReturn.(*lateWriter)
	if ok && late.inDoubt {
		late.conclude(interrupt, nil)
	}
}

func (rec *recorder) Divert(w http.ResponseWriter) {
	if late, ok := rec.afterReturn.(*lateWriter); ok {
		late.w, late.diverted = w, true
	}
}

func (rec *recorder) WriteHeader(status int) {
	switch {
	case rec.afterReturn != nil:
		rec.afterReturn.WriteHeader(status)
	case rec.resp.status != 0 || rec.hijacked:
	case isFinalStatus(status), status == http.StatusSwitchingProtocols:
		rec.setStatus(status)
		if hasEnded(rec.ctx) {
			rec.defaulted = status == http.StatusOK && calledByGin()
			rec.wroteAfterEnd = !rec.defaulted
		}
	case 100 <= status && status <= 199:
		h := rec.w.Header()
		saved := h.Clone()
		response{status: status, header: changesBetween(rec.outer, rec.header)}.sendHeader(rec.w)
		clear(h)
		maps.Copy(h, saved)
	default:
		panic(fmt.Sprintf("invalid WriteHeader code %d", status)) // as net/http does
	}
}

func (rec *recorder) setStatus(status int) {
	rec.resp.status = status
	rec.resp.header = changesBetween(rec.outer, rec.header)
	if status == http.StatusSwitchingProtocols {
		rec.drop()
	}
	if length, err := strconv.ParseInt(rec.header.Get("Content-Length"), 10, 64); err == nil && length >= 0 {
		rec.declared = length
	}
}

// defaultStatus sets the status that net/http would, unless there is one.
func (rec *recorder) defaultStatus() {
	if rec.resp.status == 0 {
		rec.setStatus(http.StatusOK)
		rec.defaulted = true
	}
}

func (rec *recorder) Write(p []byte) (int, error) {
	if rec.afterReturn != nil {
		return rec.afterReturn.Write(p)
	}
	if rec.hijacked {
		return 0, http.ErrHijacked
	}
	rec.defaultStatus()
	rec.defaulted = false
	rec.wroteAfterEnd = hasEnded(rec.ctx)
	if len(p) > 0 && !allowsBody(rec.resp.status) {
		return 0, http.ErrBodyNotAllowed
	}
	// Refuse the excess now, as net/http does. Later it would refuse the whole body, in every replay.
	rec.offered += int64(len(p))
	if rec.declared >= 0 && rec.offered > rec.declared {
		return 0, http.ErrContentLength
	}
	if rec.dropped || len(p) > rec.limit-len(rec.resp.body) {
		rec.stream()
		rec.drop()
		return rec.w.Write(p)
	}
	rec.resp.body = append(rec.resp.body, p...)
	if rec.streaming {
		_, _ = rec.w.Write(p)
	}
	return len(p), nil
}

func (rec *recorder) WriteString(s string) (int, error) { return rec.Write([]byte(s)) }

func (rec *recorder) ReadFrom(source io.Reader) (int64, error) {
	return io.Copy(struct{ io.Writer }{rec}, source) // hidden, or Copy would call this method
}

func (rec *recorder) Push(target string, opts *http.PushOptions) error {
	if pusher, ok := rec.w.(http.Pusher); ok {
		return pusher.Push(target, opts)
	}
	return http.ErrNotSupported
}

// CloseNotify is deprecated in net/http, but gin's streams assume it.
func (rec *recorder) CloseNotify() <-chan bool { return rec.closeNotice.channel() }

func (rec *recorder) Flush() { _ = rec.FlushError() }

func (rec *recorder) FlushError() error {
	if rec.afterReturn != nil {
		return http.NewResponseController(rec.afterReturn).Flush()
	}
	if rec.hijacked {
		return http.ErrHijacked
	}
	rec.defaultStatus()
	rec.stream()
	err := http.NewResponseController(rec.w).Flush()
	if rec.dropped || errors.Is(err, http.ErrNotSupported) {
		return err
	}
	rec.pinContentType()
	return nil
}

// pinContentType records the type that net/http guesses from the body up to the first flush.
// From the whole body, a replay might get another. Later flushes find it recorded.
func (rec *recorder) pinContentType() {
	for _, c := range rec.resp.header {
		if !c.deleted && (c.is("Content-Type") || c.is("Content-Encoding")) {
			return
		}
	}
	guess := change{name: "Content-Type"}
	if len(rec.resp.body) > 0 {
		guess.values = []string{http.DetectContentType(rec.resp.body)}
	}
	rec.resp.header = append(rec.resp.header, guess)
}

func (rec *recorder) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if rec.afterReturn != nil {
		return http.NewResponseController(rec.afterReturn).Hijack()
	}
	if rec.resp.status != 0 {
		rec.stream()
	}
	conn, rw, err := http.NewResponseController(rec.w).Hijack()
	if err == nil {
		rec.hijacked = true
		rec.streaming = true
		rec.drop()
	}
	return conn, rw, err
}

// stream stops holding the response back.
func (rec *recorder) stream() {
	if !rec.streaming {
		rec.streaming = true
		rec.resp.send(rec.w)
	}
}

// drop gives up storing the response.
func (rec *recorder) drop() {
	if !rec.dropped {
		rec.dropped = true
		rec.resp.body = nil
		rec.closeNotice.allowDisconnect()
	}
}

// hasOpenStream reports whether the client has had part of a response whose end nothing marks.
func (rec *recorder) hasOpenStream() bool {
	reachedLength := rec.declared >= 0 && rec.offered >= rec.declared
	return rec.streaming && allowsBody(rec.resp.status) && !reachedLength
}

// finish completes the response when the handler has returned.
func (rec *recorder) finish() {
	rec.defaultStatus()
	declared := slices.Collect(elements(append(valuesOf(rec.resp.header, "Trailer"), rec.outer["Trailer"]...)))
	for name, values := range rec.header {
		c := change{name: name, values: values}
		isTrailer := strings.HasPrefix(name, http.TrailerPrefix) || slices.ContainsFunc(declared, c.is)
		if isTrailer && !slices.Equal(values, rec.outer[name]) {
			rec.resp.trailer = append(rec.resp.trailer, c)
		}
	}
}

// result returns what to store for r: the response, or nothing if it cannot be kept.
func (rec *recorder) result(r *http.Request) []byte {
	if rec.dropped {
		return nil
	}
	outerConnection := slices.Concat(rec.outer["Connection"], rec.w.Header()["Connection"])
	return rec.resp.resultFor(r, outerConnection, rec.limit)
}

// deliver gives the client whatever it has not had yet.
func (rec *recorder) deliver() {
	if rec.streaming {
		rec.resp.sendTrailer(rec.w)
	} else {
		rec.resp.send(rec.w)
	}
}
