package idemhttp

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/idemstore/idemstore/idemkey"
)

// Options changes what [Middleware] does. The zero value gives the defaults.
type Options struct {
	// Methods are the methods to guard. The default is POST and PATCH.
	Methods []string

	// ReleaseStatuses are the statuses by which the handler says that it did nothing. They are
	// not stored, and a retry runs. Nil means 401, 403, 407, 408, 425, 426 and 429; an empty
	// slice, none.
	ReleaseStatuses []int

	// RequireKey answers 400 to a request of a guarded method that has no key.
	RequireKey bool

	// DeriveKey gives a request without a key one made from its method, path, query and body.
	// A second order of the same thing is then taken for a retry until the first one expires,
	// so set a short TTL. It cannot be combined with RequireKey.
	DeriveKey bool

	// StripKey hides Idempotency-Key and X-Idempotency-Key from the handler, whatever the method.
	// Set it when the handler is a proxy: Go's transport takes either header as leave to send a
	// request again when a connection drops, and the backend would run twice under one claim.
	StripKey bool

	// CheckKey decides whether a key that a client sent may run the handler; use
	// [idemkey.Issuer.Verify] for tokens. A key that it refuses gets 400, unless the store
	// has an answer for it: a retry that arrives after its token has expired is still replayed.
	//
	// If expires is not zero, the record is kept beyond it, by the TTL below or 24 hours if that
	// is longer, whatever the store's TTL is or the client asks for. A key therefore never outlives
	// its record.
	CheckKey func(key, scope string) (expires time.Time, err error)

	// IgnoreFields names the values in a JSON body that may differ between retries, such as
	// "meta.sent_at". See [idemkey.ValidatePaths] for the syntax.
	IgnoreFields []string

	// Fingerprint replaces the built-in comparison of bodies. Two requests are the same if their
	// method, path and query are, and it returns the same bytes for both. It gets the body as it was
	// sent, and must not change it. It cannot be combined with IgnoreFields.
	Fingerprint func(r *http.Request, body []byte) []byte

	// Note returns what a reconciler will need if the request is interrupted, such as the order's
	// id: up to 4,096 bytes, which are kept with the claim. See [idemstore.WithNote]. It may read
	// the request's body. It is called for retries too, so it must do no work.
	Note func(r *http.Request) []byte

	// Wait is how long a duplicate waits for the running request, to be answered with its result.
	// After that it gets 409. The default is not to wait.
	Wait time.Duration

	// RejectDuplicates answers 409 to a request that has been done, instead of replaying it.
	RejectDuplicates bool

	// Resume runs the handler again for a request whose outcome is unknown, instead of answering
	// 500. Finished steps are skipped; everything else that the handler does may happen twice.
	Resume bool

	// AnswerAtDeadline answers 500 when a handler returns after its deadline without having written.
	// By default that is left to the middleware that set the deadline. Set it if that middleware
	// writes nothing, or net/http will send a 200.
	AnswerAtDeadline bool

	// TTL is how long a response is kept. The default is the store's.
	TTL time.Duration

	// MaxClientTTL, if positive, lets a client choose the TTL up to this cap, in seconds, with the
	// header Idempotency-TTL. The response's header of that name says what was granted.
	// It must be at least a second. By default the header is ignored.
	MaxClientTTL time.Duration

	// MaxKeySize is the length of the longest key, in bytes without quoting. The default is 255.
	MaxKeySize int

	// MaxBodySize is the size of the largest body in a request with a key, in bytes. It is also
	// the most that a gzip body is inflated to. The default is 1 MiB. A larger body is kept in a
	// private temporary file, and is read into memory only if it is JSON or a URL-encoded form, or
	// if Fingerprint is set.
	MaxBodySize int64

	// MaxResponseSize is the size of the largest response to keep, in bytes, headers included.
	// The default, and the most that takes effect, is the store's MaxResultSize.
	MaxResponseSize int

	// WriteError writes the middleware's own errors, in place of application/problem+json. The
	// status is p.Status unless it writes another. Cache-Control is set already, and so is
	// Retry-After where it applies. It must not read the request's body.
	WriteError func(w http.ResponseWriter, r *http.Request, p Problem)

	// Logger gets the errors that clients are not shown. The default is [slog.Default].
	Logger *slog.Logger
}

func (o *Options) validate() error {
	for _, limit := range []struct {
		name  string
		value int64
	}{
		{"Wait", int64(o.Wait)},
		{"TTL", int64(o.TTL)},
		{"MaxKeySize", int64(o.MaxKeySize)},
		{"MaxBodySize", o.MaxBodySize},
		{"MaxResponseSize", int64(o.MaxResponseSize)},
	} {
		if limit.value < 0 {
			return fmt.Errorf("%s is negative", limit.name)
		}
	}
	for _, method := range o.Methods {
		if method == "" || strings.ContainsAny(method, ", \t") {
			return fmt.Errorf("%q in Methods is not one method", method)
		}
	}
	for _, status := range o.ReleaseStatuses {
		if !isFinalStatus(status) {
			return fmt.Errorf("%d in ReleaseStatuses is not the status of a final response", status)
		}
	}
	switch {
	case o.MaxClientTTL != 0 && o.MaxClientTTL < time.Second:
		return errors.New("MaxClientTTL is less than a second")
	case o.RequireKey && o.DeriveKey:
		return errors.New("RequireKey and DeriveKey are both set")
	case o.Fingerprint != nil && len(o.IgnoreFields) > 0:
		return errors.New("IgnoreFields has no effect when Fingerprint is set")
	}
	if err := idemkey.ValidatePaths(o.IgnoreFields...); err != nil {
		return fmt.Errorf("IgnoreFields: %w", err)
	}
	return nil
}

// withDefaults returns options that have every default filled in and share no slice with o.
func (o Options) withDefaults(maxResultSize int) Options {
	methods := []string{http.MethodPost, http.MethodPatch}
	if len(o.Methods) > 0 {
		methods = nil
		for _, method := range o.Methods {
			methods = append(methods, strings.ToUpper(method))
		}
	}
	o.Methods = methods
	o.ReleaseStatuses = slices.Clone(o.ReleaseStatuses)
	if o.ReleaseStatuses == nil {
		o.ReleaseStatuses = []int{
			http.StatusUnauthorized, http.StatusForbidden, http.StatusProxyAuthRequired,
			http.StatusRequestTimeout, http.StatusTooEarly, http.StatusUpgradeRequired, http.StatusTooManyRequests,
		}
	}
	o.IgnoreFields = slices.Clone(o.IgnoreFields)
	o.MaxKeySize = cmp.Or(o.MaxKeySize, 255)
	o.MaxBodySize = cmp.Or(o.MaxBodySize, 1<<20)
	o.MaxResponseSize = min(cmp.Or(o.MaxResponseSize, maxResultSize), maxResultSize)
	if o.WriteError == nil {
		o.WriteError = writeProblemJSON
	}
	o.Logger = cmp.Or(o.Logger, slog.Default())
	return o
}
