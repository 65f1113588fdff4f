package idemhttp

import (
	"fmt"
	"net/http"
	"runtime"
	"strings"
)

// Two frameworks hide from a ResponseWriter something on which a false 200 depends. They are known
// by name so that they need not be imported. The module integration/http tests both.

// calledByGin reports whether gin is sending the status that it holds. It does that after every
// handler, so its 200 is no sign that the handler answered.
func calledByGin() bool {
	var callers [32]uintptr
	count := runtime.Callers(1, callers[:])
	frames := runtime.CallersFrames(callers[:count])
	for {
		frame, more := frames.Next()
		if strings.HasSuffix(frame.Function, "/gin.(*responseWriter).WriteHeaderNow") {
			return true
		}
		if !more {
			return false
		}
	}
}

// An echoResponse is echo's writer. Before adds a function to call before a status is written.
type echoResponse interface{ Before(func()) }

// echoResponseOf returns nil unless the middleware runs inside echo.
func echoResponseOf(w http.ResponseWriter) echoResponse {
	for {
		if response, ok := w.(echoResponse); ok && fmt.Sprintf("%T", w) == "*echo.Response" {
			return response
		}
		wrapper, ok := w.(interface{ Unwrap() http.ResponseWriter })
		if !ok {
			return nil
		}
		w = wrapper.Unwrap()
	}
}
