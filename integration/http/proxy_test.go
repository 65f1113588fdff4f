package integration

import (
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idemhttp"
	"github.com/idemstore/idemstore/internal/httpcases"
)

func guardBackend(store *idemstore.Store, backend *url.URL) http.Handler {
	proxy := httputil.NewSingleHostReverseProxy(backend)
	proxy.ErrorHandler = func(w http.ResponseWriter, r *http.Request, err error) {
		if claim := idemhttp.ClaimFrom(r.Context()); claim != nil {
			end := claim.Abandon // the backend may have done the work
			if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
				end = claim.Abort // it was never reached, so a retry may run
			}
			err = errors.Join(err, end())
		}
		log.Print(err)
		w.WriteHeader(http.StatusBadGateway)
	}
	return idemhttp.Middleware(store, accountOf, &idemhttp.Options{StripKey: true})(proxy)
}

func startBackend(t *testing.T, handler http.HandlerFunc) *url.URL {
	backend := httptest.NewServer(handler)
	t.Cleanup(backend.Close)
	address, err := url.Parse(backend.URL)
	require.NoError(t, err)
	return address
}

func TestBackendDropsTheConnectionAfterCharging(t *testing.T) {
	for _, header := range []string{httpcases.KeyHeader, "X-Idempotency-Key"} {
		s := httpcases.NewShop(t)
		address := startBackend(t, func(_ http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPost {
				s.Charge()
				panic(http.ErrAbortHandler)
			}
		})
		s.Serve(guardBackend(s.Store, address))
		r := s.Request("/pay", "")
		r.Method, r.Header = http.MethodGet, http.Header{}
		s.Send(r) // leaves an idle connection to the backend
		r = s.Request("/pay", "")
		r.Header = http.Header{header: {httpcases.Key}}
		assert.Equal(t, http.StatusBadGateway, s.Send(r).Status)
		httpcases.AssertUnknown(t, s.Pay())
		s.AssertCharges(1)
	}
}

// refusingAddress returns the near end of an open connection. Nothing listens there, and unlike a
// closed server's port it cannot be given to the next server that starts.
func refusingAddress(t *testing.T) *url.URL {
	conn, err := net.Dial("tcp", startBackend(t, nil).Host)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, conn.Close()) })
	return &url.URL{Scheme: "http", Host: conn.LocalAddr().String()}
}

func TestBackendIsDown(t *testing.T) {
	s := httpcases.NewShop(t)
	s.Serve(guardBackend(s.Store, refusingAddress(t)))
	assert.Equal(t, http.StatusBadGateway, s.Pay().Status)

	address := startBackend(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, s.Charge()) })
	s.Serve(guardBackend(s.Store, address))
	httpcases.AssertReplay(t, s.Pay(), s.Pay())
	s.AssertCharges(1)
}

func TestExpectDoesNotCostAProxiedResponseItsOuterHeaders(t *testing.T) {
	s := httpcases.NewShop(t)
	address := startBackend(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		_, _ = io.WriteString(w, s.Charge())
	})
	guarded := guardBackend(s.Store, address)
	s.Serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Frame-Options", "DENY")
		guarded.ServeHTTP(w, r)
	}))
	for range 2 {
		r := s.Request("/pay", "tea")
		r.Header.Set("Expect", "100-continue")
		resp := s.Send(r)
		assert.Equal(t, "receipt 1", resp.Body)
		assert.Equal(t, "DENY", resp.Header.Get("X-Frame-Options"))
	}
	s.AssertCharges(1)
}
