package idemhttp_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idemhttp"
	"github.com/idemstore/idemstore/internal/httpcases"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	keyHeader = "Idempotency-Key"
	replayed  = "Idempotent-Replayed"
	theKey    = "k-7f3a9c"
)

func openStore(t testing.TB, opts *idemstore.Options) *idemstore.Store {
	t.Helper()
	s, err := idemstore.Open(filepath.Join(t.TempDir(), "idem.db"), opts)
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.Close() }) // some tests have closed it
	return s
}

func account(r *http.Request) string { return r.Header.Get("Account") }

// A protocol is how a test's client reaches the handler.
type protocol string

const (
	http1    protocol = "HTTP/1.1"
	http2    protocol = "HTTP/2.0"
	direct   protocol = "direct"    // a function call, which works in a synctest bubble
	inMemory protocol = "in memory" // HTTP/1.1 without a socket, which works there too
)

func overBothProtocols(t *testing.T, test func(*testing.T, protocol)) {
	for _, p := range []protocol{http1, http2} {
		t.Run(strings.ReplaceAll(string(p), "/", ""), func(t *testing.T) { test(t, p) })
	}
}

// A setup describes a service. The zero value has a handler that answers 201 with the request's body.
type setup struct {
	store   *idemstore.Store
	opts    idemhttp.Options
	outer   func(http.Handler) http.Handler
	handler http.HandlerFunc
	server  func(*http.Server) // changes the server before it starts
}

// A service is a guarded handler that counts its runs.
type service struct {
	t       *testing.T
	proto   protocol
	store   *idemstore.Store
	handler http.Handler
	server  *httptest.Server
	runs    atomic.Int64
	log     lockedBuffer
}

func (c setup) start(t *testing.T, proto protocol) *service {
	t.Helper()
	s := &service{t: t, proto: proto, store: c.store}
	if s.store == nil {
		s.store = openStore(t, nil)
	}
	c.opts.Logger = slog.New(slog.NewTextHandler(&s.log, nil))
	s.handler = idemhttp.Middleware(s.store, account, &c.opts)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		run := s.runs.Add(1)
		if c.handler != nil {
			c.handler(w, r)
			return
		}
		body, err := io.ReadAll(r.Body)
		assert.NoError(t, err)
		w.WriteHeader(http.StatusCreated)
		fmt.Fprintf(w, "run %d: %s", run, body)
	}))
	if c.outer != nil {
		s.handler = c.outer(s.handler)
	}
	if proto == direct {
		return s
	}
	s.server = httptest.NewUnstartedServer(s.handler)
	s.server.Config.ErrorLog = log.New(&s.log, "", 0)
	if c.server != nil {
		c.server(s.server.Config)
	}
	s.server.EnableHTTP2 = proto == http2
	switch proto {
	case http2:
		s.server.StartTLS()
	case inMemory:
		s.proto = http1
		httpcases.StartInMemory(s.server)
	default:
		s.server.Start()
	}
	s.server.Client().Transport.(*http.Transport).DisableCompression = true
	t.Cleanup(s.server.Close)
	return s
}

// request returns a request from the account "acme" with theKey. The header, given as names and
// values in turn, replaces those; an empty value removes a field.
func (s *service) request(method, target, body string, header ...string) *http.Request {
	var r *http.Request
	if s.proto == direct {
		r = httptest.NewRequest(method, target, strings.NewReader(body))
	} else {
		var err error
		r, err = http.NewRequest(method, s.server.URL+target, strings.NewReader(body))
		require.NoError(s.t, err)
		r.GetBody = nil // or the transport itself retries a request with a key
	}
	r.Header.Set("Account", "acme")
	r.Header.Set(keyHeader, theKey)
	for i := 0; i < len(header); i += 2 {
		r.Header.Set(header[i], header[i+1])
		if header[i+1] == "" {
			r.Header.Del(header[i])
		}
	}
	return r
}

func (s *service) order(header ...string) *http.Request {
	return s.request(http.MethodPost, "/orders", "tea", header...)
}

// post sends the usual request.
func (s *service) post(header ...string) reply { return s.do(s.order(header...)) }

type reply struct {
	status          int
	header, trailer http.Header
	body            string
}

func (s *service) try(r *http.Request) (reply, error) {
	if s.proto == direct {
		w := httptest.NewRecorder()
		s.handler.ServeHTTP(w, r)
		return reply{status: w.Code, header: w.Header(), body: w.Body.String()}, nil
	}
	resp, err := s.server.Client().Do(r)
	if err != nil {
		return reply{}, err
	}
	defer resp.Body.Close()
	assert.EqualValues(s.t, s.proto, resp.Proto)
	body, err := io.ReadAll(resp.Body)
	return reply{status: resp.StatusCode, header: resp.Header, trailer: resp.Trailer, body: string(body)}, err
}

func (s *service) do(r *http.Request) reply {
	s.t.Helper()
	got, err := s.try(r)
	assert.NoError(s.t, err)
	return got
}

// background sends r without waiting for the reply.
func (s *service) background(r *http.Request) <-chan reply {
	done := make(chan reply, 1)
	go func() { done <- s.do(r) }()
	return done
}

func (s *service) record() idemstore.Record {
	s.t.Helper()
	record, err := s.store.Get(s.t.Context(), idemhttp.StoreKey("acme", theKey))
	require.NoError(s.t, err)
	return record
}

// settle waits until no request holds theKey, which must be done or interrupted by then.
func (s *service) settle() {
	s.t.Helper()
	_, _, err := s.store.Begin(s.t.Context(), idemhttp.StoreKey("acme", theKey), idemstore.WithWait())
	require.Error(s.t, err)
}

func (s *service) assertRuns(want int) {
	s.t.Helper()
	assert.EqualValues(s.t, want, s.runs.Load(), "runs of the handler")
}

func (s *service) assertNothingClaimed() {
	s.t.Helper()
	stats, err := s.store.Stats(s.t.Context())
	require.NoError(s.t, err)
	assert.Zero(s.t, stats.Begins)
}

// assertReplay checks that again is first with the replay header, apart from what the server adds.
func assertReplay(t *testing.T, first, again reply) {
	t.Helper()
	assert.Empty(t, first.header.Values(replayed))
	assert.Equal(t, []string{"true"}, again.header.Values(replayed))
	for _, r := range []*reply{&first, &again} {
		r.header = r.header.Clone()
		for _, name := range []string{replayed, "Date", "Content-Length"} {
			r.header.Del(name)
		}
	}
	assert.Equal(t, first, again)
}

// assertProblem checks the rules that hold for all of the middleware's errors, and returns the members.
func assertProblem(t *testing.T, got reply, status int, name string) map[string]any {
	t.Helper()
	require.Equal(t, status, got.status, got.body)
	assert.Equal(t, "application/problem+json", got.header.Get("Content-Type"))
	assert.Equal(t, "no-store", got.header.Get("Cache-Control"))
	assert.Empty(t, got.header.Get(replayed))
	var members map[string]any
	require.NoError(t, json.Unmarshal([]byte(got.body), &members))
	assert.Equal(t, "urn:idemstore:problem:"+name, members["type"])
	assert.EqualValues(t, status, members["status"])
	assert.NotEmpty(t, members["title"])
	assert.NotEmpty(t, members["detail"])
	assert.NotContains(t, members, "error")
	assert.NotContains(t, got.body, theKey)
	assert.NotContains(t, got.body, "idemstore: ")
	assert.Equal(t, name == "in-progress" || name == "store-unavailable", got.header.Get("Retry-After") == "1")
	return members
}

// A gate holds handlers until the test opens it.
type gate struct {
	reached chan struct{}
	opened  chan struct{}
	open    func()
}

// newGate returns a gate that opens by itself when the test ends, before its server closes.
func newGate(t *testing.T) *gate {
	g := &gate{reached: make(chan struct{}, 100), opened: make(chan struct{})}
	g.open = sync.OnceFunc(func() { close(g.opened) })
	go func() {
		<-t.Context().Done()
		g.open()
	}()
	return g
}

func (g *gate) pass() {
	g.reached <- struct{}{}
	<-g.opened
}

// handler answers "done" once the gate is open.
func (g *gate) handler(w http.ResponseWriter, _ *http.Request) {
	g.pass()
	fmt.Fprint(w, "done")
}

type lockedBuffer struct {
	mu sync.Mutex
	b  bytes.Buffer
}

func (l *lockedBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.b.Write(p)
}

func (l *lockedBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.b.String()
}

// before makes outer middleware that calls f first.
func before(f http.HandlerFunc) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			f(w, r)
			next.ServeHTTP(w, r)
		})
	}
}
