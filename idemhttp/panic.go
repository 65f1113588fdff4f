package idemhttp

import (
	"errors"
	"net/http"
	"sync"
	"time"
)

// afterPanic runs while the handler's panic, or its Goexit, is on its way to outer middleware.
//
// If nothing recovers it, net/http closes the connection without an answer, and Go's transport
// sends the request again on each idle connection that it has. With Resume, each of those would
// run the handler. So with Resume the client is answered here, which ends its call.
func (x *run) afterPanic() {
	_ = x.end(interrupt)
	rec := x.rec
	rec.afterReturn = x.w // for a recovering middleware that writes through the handler's writer
	switch {
	case rec.hijacked:
	case x.guard.opts.Resume:
		if err := x.answerBeforePanic(); errors.Is(err, http.ErrNotSupported) && isFromServer(x.r) {
			expectResend(x.recordKey(), x.r)
		}
	case rec.resp.status != 0 && !rec.streaming && echoResponseOf(x.w) != nil:
		// echo believes that the status has been sent, and adds none. The client would get a 200.
		x.answerUnknown()
	}
}

func (x *run) answerBeforePanic() error {
	if !canFlush(x.w) {
		if !x.rec.streaming {
			x.answerUnknown() // which arrives if the panic is recovered
		}
		return http.ErrNotSupported
	}
	if x.rec.streaming {
		return http.NewResponseController(x.w).Flush()
	}
	if x.r.ProtoMajor == 1 {
		x.w.Header().Set("Connection", "close")
	}
	x.rec.afterReturn = discardingWriter{x.rec.header}
	return x.guard.sendNow(x.w, x.r, outcomeUnknown)
}

// canFlush asks the innermost writer. A wrapper's Flush proves nothing: where the writer under it
// has none, gin's and chi's do nothing, and echo's panics.
func canFlush(w http.ResponseWriter) bool {
	for {
		switch writer := w.(type) {
		case interface{ Unwrap() http.ResponseWriter }:
			w = writer.Unwrap()
		case http.Flusher, interface{ FlushError() error }:
			return true
		default:
			return false
		}
	}
}

// unansweredPanics maps a recordKey to the *http.Request whose handler has just panicked behind a
// writer that cannot flush, such as http.TimeoutHandler's. The resend is answered in its place.
var unansweredPanics sync.Map

// resendWindow is how soon after such a panic a request counts as the resend.
const resendWindow = 2 * time.Second

func expectResend(key recordKey, r *http.Request) {
	unansweredPanics.Store(key, r)
	time.AfterFunc(resendWindow, func() { unansweredPanics.CompareAndDelete(key, r) })
}

// isResendAfterPanic reports true at most once for each panic. A request on the panic's own
// connection is a new call: that connection would be closed unless something had answered.
func isResendAfterPanic(key recordKey, r *http.Request) bool {
	panicked, ok := unansweredPanics.LoadAndDelete(key)
	return ok && panicked.(*http.Request).RemoteAddr != r.RemoteAddr
}
