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
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idemhttp"
)

var accountOf = idemhttp.Global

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

func TestDocsShowThisRecipe(t *testing.T) {
	source, err := os.ReadFile("proxy_test.go")
	require.NoError(t, err)
	docs, err := os.ReadFile("../../docs/http.md")
	require.NoError(t, err)
	_, recipe, _ := strings.Cut(string(source), "func guardBackend")
	recipe, _, _ = strings.Cut(recipe, "\nfunc ")
	assert.True(t, strings.Contains(string(docs), "func guardBackend"+recipe))
}

func startBackend(t *testing.T, handler http.HandlerFunc) (*httptest.Server, *url.URL) {
	backend := httptest.NewServer(handler)
	t.Cleanup(backend.Close)
	address, err := url.Parse(backend.URL)
	require.NoError(t, err)
	return backend, address
}

func TestBackendDropsTheConnectionAfterCharging(t *testing.T) {
	for _, header := range []string{keyHeader, "X-Idempotency-Key"} {
		s := newShop(t)
		_, address := startBackend(t, func(_ http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPost {
				s.charge()
				panic(http.ErrAbortHandler)
			}
		})
		s.serve(guardBackend(s.store, address))
		_, err := s.client.R().Get("/") // leaves an idle connection to the backend
		require.NoError(t, err)
		assert.Equal(t, http.StatusBadGateway, s.send(s.client.R().SetHeader(header, theKey)).StatusCode())
		assertUnknown(t, s.pay())
		s.assertCharges(1)
	}
}

func TestBackendIsDown(t *testing.T) {
	s := newShop(t)
	backend, address := startBackend(t, nil)
	backend.Close()
	s.serve(guardBackend(s.store, address))
	assert.Equal(t, http.StatusBadGateway, s.pay().StatusCode())

	_, address = startBackend(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, s.charge()) })
	s.serve(guardBackend(s.store, address))
	assertReplay(t, s.pay(), s.pay())
	s.assertCharges(1)
}

func TestExpectDoesNotCostAProxiedResponseItsOuterHeaders(t *testing.T) {
	s := newShop(t)
	_, address := startBackend(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		_, _ = io.WriteString(w, s.charge())
	})
	guarded := guardBackend(s.store, address)
	s.serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Frame-Options", "DENY")
		guarded.ServeHTTP(w, r)
	}))
	for range 2 {
		resp := s.send(s.request().SetHeader("Expect", "100-continue").SetBody("tea"))
		assert.Equal(t, "receipt 1", resp.String())
		assert.Equal(t, "DENY", resp.Header().Get("X-Frame-Options"))
	}
	s.assertCharges(1)
}
