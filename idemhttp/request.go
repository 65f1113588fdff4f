package idemhttp

import (
	"context"
	"io"
	"net/http"
	"strings"

	"github.com/idemstore/idemstore/internal/spool"
)

// withBody returns a copy of r from which body can be read again.
func withBody(ctx context.Context, r *http.Request, body spool.Content) *http.Request {
	inner := r.WithContext(ctx)
	inner.Body = http.NoBody
	if body.Size() > 0 {
		inner.Body = io.NopCloser(body.Reader())
	}
	return inner
}

// removeUploads removes the temporary files of a form that was parsed from inner, a copy of r.
// The server does that for its own request only.
func removeUploads(r, inner *http.Request) {
	if inner.MultipartForm != nil && inner.MultipartForm != r.MultipartForm {
		_ = inner.MultipartForm.RemoveAll()
	}
}

// copyBack gives r what routing and parsing have added to its copy, since outer middleware reads
// that for its logs and metrics. It writes only the fields that the handler would have written.
func copyBack(r, inner *http.Request) {
	if inner.Pattern != r.Pattern {
		r.Pattern = inner.Pattern
		for segment := range strings.SplitSeq(inner.Pattern, "/") {
			if wildcard, ok := strings.CutPrefix(segment, "{"); ok && wildcard != "$}" {
				name := strings.TrimRight(wildcard, ".}")
				r.SetPathValue(name, inner.PathValue(name))
			}
		}
	}
	if r.Form == nil && inner.Form != nil {
		r.Form = inner.Form
	}
	if r.PostForm == nil && inner.PostForm != nil {
		r.PostForm = inner.PostForm
	}
	if r.MultipartForm == nil && inner.MultipartForm != nil {
		r.MultipartForm = inner.MultipartForm
	}
}
