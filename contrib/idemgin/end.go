package idemgin

import (
	"net/http"
	"reflect"

	"github.com/gin-gonic/gin"
)

// When its last middleware has returned, gin sends the status of a response that has no body. That
// is the moment to store such a response, and gin has no hook for it. So a watcher takes the place
// of the server's writer inside gin's own, where it is an exported field of an unexported type.

// watchForEnd does nothing if outer middleware hides gin's writer. An answer without a body is then
// never seen, and its key becomes interrupted.
func watchForEnd(c *gin.Context, above *writer) {
	slot := serverWriterIn(above.ResponseWriter) //nolint:bodyclose // it takes *http.ResponseWriter for *http.Response
	if slot != nil {
		*slot = &watcher{ResponseWriter: *slot, slot: slot, c: c, above: above}
	}
}

// serverWriterIn finds the field in which gin's writer keeps the server's. w is gin's writer, or a
// wrapper that embeds it.
func serverWriterIn(w gin.ResponseWriter) *http.ResponseWriter {
	for {
		value := reflect.Indirect(reflect.ValueOf(w))
		if value.Kind() != reflect.Struct {
			return nil
		}
		field := value.FieldByName("ResponseWriter")
		if !field.IsValid() || !field.CanInterface() {
			return nil
		}
		if field.CanAddr() && field.Type() == reflect.TypeFor[http.ResponseWriter]() {
			return field.Addr().Interface().(*http.ResponseWriter)
		}
		next, ok := reflect.TypeAssert[gin.ResponseWriter](field)
		if !ok {
			return nil
		}
		w = next
	}
}

// A watcher waits under gin's writer for the status, which gin writes before anything else.
type watcher struct {
	http.ResponseWriter
	slot  *http.ResponseWriter
	c     *gin.Context
	above *writer
}

func (w *watcher) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *watcher) WriteHeader(status int) {
	*w.slot = w.ResponseWriter
	if w.above.sent { // it has come through the recorder
		w.ResponseWriter.WriteHeader(status)
		return
	}
	recorder := w.above.recorder
	recorder.Divert(w.ResponseWriter)
	if len(w.c.Errors) > 0 {
		w.above.noteStatusOfError(status)
	}
	recorder.WriteHeader(status)
	// Outer middleware that has put its own writer back may go on to write a body. What a compressor
	// writes is not recorded, since a replay passes through the compressor again.
	if w.c.Writer != w.above && w.Header().Get("Content-Encoding") == "" {
		*w.slot = recorder
	}
}
