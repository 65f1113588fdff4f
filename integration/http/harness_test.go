package integration

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/go-resty/resty/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idemhttp"
)

const (
	keyHeader = "Idempotency-Key"
	theKey    = "order-17"
)

type middleware = func(http.Handler) http.Handler

// A shop is a service with a store, which charges through a gateway.
type shop struct {
	t       *testing.T
	store   *idemstore.Store
	gateway *httptest.Server
	ledger  atomic.Int64 // the charges that the gateway has made
	client  *resty.Client

	base context.Context // the server's
	stop context.CancelFunc
}

func newShop(t *testing.T) *shop {
	store, err := idemstore.Open(filepath.Join(t.TempDir(), "idem.db"), nil)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close()) })
	s := &shop{t: t, store: store}
	s.base, s.stop = context.WithCancel(t.Context())
	s.gateway = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "receipt ", s.ledger.Add(1))
	}))
	t.Cleanup(s.gateway.Close)
	return s
}

func (s *shop) guard(opts *idemhttp.Options) middleware {
	return idemhttp.Middleware(s.store, idemhttp.Global, opts)
}

func (s *shop) serve(handler http.Handler) {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.Config.BaseContext = func(net.Listener) context.Context { return s.base }
	server.Start()
	s.t.Cleanup(server.Close)
	s.client = resty.NewWithClient(server.Client()).SetBaseURL(server.URL)
}

// charge adds to the ledger, and returns the receipt.
func (s *shop) charge() string {
	resp, err := resty.NewWithClient(s.gateway.Client()).R().Post(s.gateway.URL)
	assert.NoError(s.t, err)
	return resp.String()
}

// chargeInStep charges in a step, which then fails with failure if that is not nil.
func (s *shop) chargeInStep(ctx context.Context, name string, failure error) (string, error) {
	return idemstore.Step(ctx, idemhttp.ClaimFrom(ctx), name, func(context.Context) (string, error) {
		return s.charge(), failure
	})
}

func (s *shop) request() *resty.Request { return s.client.R().SetHeader(keyHeader, theKey) }

func (s *shop) send(r *resty.Request) *resty.Response {
	resp, err := r.Post("/pay")
	assert.NoError(s.t, err)
	return resp
}

func (s *shop) pay() *resty.Response { return s.send(s.request()) }

func (s *shop) assertCharges(want int) {
	s.t.Helper()
	assert.EqualValues(s.t, want, s.ledger.Load(), "charges in the ledger")
}

// settledState waits until no request holds theKey, and returns its state.
func (s *shop) settledState() idemstore.State {
	_, record, err := s.store.Begin(s.t.Context(), idemhttp.StoreKey(idemhttp.Global(nil), theKey), idemstore.WithWait())
	require.True(s.t, errors.Is(err, idemstore.ErrCompleted) || errors.Is(err, idemstore.ErrInterrupted), "%v", err)
	return record.State
}

func assertReplay(t *testing.T, first, again *resty.Response) {
	t.Helper()
	assert.Equal(t, "true", again.Header().Get("Idempotent-Replayed"))
	assert.Equal(t, first.StatusCode(), again.StatusCode())
	assert.Equal(t, first.Header().Get("Content-Type"), again.Header().Get("Content-Type"))
	assert.Equal(t, string(first.Body()), string(again.Body()))
}

func assertUnknown(t *testing.T, resp *resty.Response) {
	t.Helper()
	assert.Equal(t, http.StatusInternalServerError, resp.StatusCode())
	assert.Contains(t, resp.String(), "urn:idemstore:problem:outcome-unknown")
}
