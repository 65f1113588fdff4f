package httpcases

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
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idemhttp"
)

// The key that a Shop's client sends, and the scope that its router must give to every request.
const (
	KeyHeader = "Idempotency-Key"
	Key       = "order-17"
	Account   = "acme"
)

// A Shop is a service with a store, which charges through a gateway, and a client of that service.
type Shop struct {
	Store  *idemstore.Store
	Server *httptest.Server   // set by Serve
	Stop   context.CancelFunc // cancels the server's BaseContext

	t       *testing.T
	start   func(*httptest.Server)
	base    context.Context
	gateway *httptest.Server
	ledger  atomic.Int64 // the charges that the gateway has made
}

// NewShop returns a shop on loopback that closes when the test ends.
func NewShop(t *testing.T) *Shop { return newShop(t, (*httptest.Server).Start) }

// Simulate runs test in a synctest bubble, with a shop whose servers are in memory. It is for a test
// whose outcome depends on a time limit, which a slow machine then cannot reach too early.
func Simulate(t *testing.T, test func(*testing.T, *Shop)) {
	synctest.Test(t, func(t *testing.T) { test(t, newShop(t, StartInMemory)) })
}

func newShop(t *testing.T, start func(*httptest.Server)) *Shop {
	store, err := idemstore.Open(filepath.Join(t.TempDir(), "idem.db"), nil)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close()) })
	s := &Shop{t: t, Store: store, start: start}
	s.base, s.Stop = context.WithCancel(t.Context())
	s.gateway = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "receipt ", s.ledger.Add(1))
	}))
	start(s.gateway)
	t.Cleanup(s.gateway.Close)
	return s
}

// Serve starts a server, to which the shop's requests go from now on.
func (s *Shop) Serve(handler http.Handler) {
	s.Server = httptest.NewUnstartedServer(handler)
	s.Server.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.Server.Config.BaseContext = func(net.Listener) context.Context { return s.base }
	s.start(s.Server)
	s.t.Cleanup(s.Server.Close)
}

// Charge adds to the ledger, and returns the receipt.
func (s *Shop) Charge() string {
	r, err := http.NewRequest(http.MethodPost, s.gateway.URL, nil)
	assert.NoError(s.t, err)
	return s.do(s.gateway.Client(), r).Body
}

// ChargeInStep charges in a step, which then fails with failure if that is not nil.
func (s *Shop) ChargeInStep(ctx context.Context, failure error) (string, error) {
	return idemstore.Step(ctx, idemhttp.ClaimFrom(ctx), "charge", func(context.Context) (string, error) {
		return s.Charge(), failure
	})
}

// A Reply is what a client got.
type Reply struct {
	Status int
	Header http.Header
	Body   string
}

// Request returns a POST with Key.
func (s *Shop) Request(path, body string) *http.Request {
	r, err := http.NewRequest(http.MethodPost, s.Server.URL+path, strings.NewReader(body))
	assert.NoError(s.t, err)
	r.Header.Set(KeyHeader, Key)
	return r
}

// Send sends r to the server.
func (s *Shop) Send(r *http.Request) Reply { return s.do(s.Server.Client(), r) }

// Pay sends POST /pay with Key and no body.
func (s *Shop) Pay() Reply { return s.Send(s.Request("/pay", "")) }

// PayWithoutKey is Pay for a request that the middleware passes through.
func (s *Shop) PayWithoutKey() Reply {
	r := s.Request("/pay", "")
	r.Header.Del(KeyHeader)
	return s.Send(r)
}

func (s *Shop) do(client *http.Client, r *http.Request) Reply {
	resp, err := client.Do(r)
	if !assert.NoError(s.t, err) {
		return Reply{}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	assert.NoError(s.t, err)
	return Reply{Status: resp.StatusCode, Header: resp.Header, Body: string(body)}
}

// AssertCharges checks the gateway's ledger.
func (s *Shop) AssertCharges(want int) {
	s.t.Helper()
	assert.EqualValues(s.t, want, s.ledger.Load(), "charges in the ledger")
}

// Settled waits until no request holds Key, and returns its record.
func (s *Shop) Settled() idemstore.Record {
	_, record, err := s.Store.Begin(s.t.Context(), idemhttp.StoreKey(Account, Key), idemstore.WithWait())
	assert.True(s.t, errors.Is(err, idemstore.ErrCompleted) || errors.Is(err, idemstore.ErrInterrupted), "%v", err)
	return record
}

// AssertSame checks that two replies have the same status, type and body.
func AssertSame(t *testing.T, want, got Reply) {
	t.Helper()
	assert.Equal(t, want.Status, got.Status)
	assert.Equal(t, want.Header.Get("Content-Type"), got.Header.Get("Content-Type"))
	assert.Equal(t, want.Body, got.Body)
}

// AssertReplay checks that again is a replay of first.
func AssertReplay(t *testing.T, first, again Reply) {
	t.Helper()
	assert.Equal(t, "true", again.Header.Get("Idempotent-Replayed"))
	AssertSame(t, first, again)
}

// AssertUnknown checks that got is the problem outcome-unknown.
func AssertUnknown(t *testing.T, got Reply) {
	t.Helper()
	assert.Equal(t, http.StatusInternalServerError, got.Status)
	assert.Contains(t, got.Body, "urn:idemstore:problem:outcome-unknown")
}
