package idemhttp

import (
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"

	"github.com/idemstore/idemstore/internal/spool"
)

// readBody reads the whole body, or as little as it takes to know that it is over the limit.
// It returns bodyConsumed if something else has read the body first.
func (g *guard) readBody(w http.ResponseWriter, r *http.Request) (spool.Content, *Problem) {
	const tooLarge = "The limit is %d bytes."
	limit := g.opts.MaxBodySize
	if r.ContentLength > limit {
		return spool.Content{}, bodyTooLarge.because(tooLarge, limit)
	}
	if r.Body == nil {
		return spool.Content{}, nil
	}
	body, err := keepContent(http.MaxBytesReader(w, r.Body, limit), g.opts.Logger)
	if over, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return spool.Content{}, bodyTooLarge.because(tooLarge, over.Limit)
	}
	switch {
	case errors.Is(err, spool.ErrFile):
		return spool.Content{}, g.spoolFailed(r, err)
	case errors.Is(err, http.ErrBodyReadAfterClose), err == nil && body.Size() == 0 && hadBody(r):
		return spool.Content{}, bodyConsumed
	case isTimeout(err):
		return spool.Content{}, bodyTimeout
	case err != nil:
		return spool.Content{}, bodyUnreadable
	}
	return body, nil
}

func keepContent(source io.Reader, logger *slog.Logger) (spool.Content, error) {
	return spool.Read(source, func(err error) {
		logger.Warn("idemhttp: holding a large body in memory, for want of a temporary file", "error", err)
	})
}

func (g *guard) spoolFailed(r *http.Request, err error) *Problem {
	g.opts.Logger.ErrorContext(r.Context(), "idemhttp: cannot keep a request's body", "path", r.URL.Path, "error", err)
	return storeUnavailable
}

// hadBody reports whether r is known to have come with a body.
func hadBody(r *http.Request) bool {
	return r.ContentLength > 0 || len(r.PostForm) > 0 || r.MultipartForm != nil
}

func isTimeout(err error) bool {
	netErr, ok := errors.AsType[net.Error](err)
	return ok && netErr.Timeout()
}
