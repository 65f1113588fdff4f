package idemhttp_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idemhttp"
)

func flush(w http.ResponseWriter) { _ = http.NewResponseController(w).Flush() }

// withTimeout answers 504 once the handler has returned, if the deadline has passed.
func withTimeout(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), time.Second)
		next.ServeHTTP(w, r.WithContext(ctx))
		cancel()
		if ctx.Err() == context.DeadlineExceeded {
			w.WriteHeader(http.StatusGatewayTimeout)
		}
	})
}

func TestDeadlinePassesInTheHandler(t *testing.T) {
	nothing := func(http.ResponseWriter) {}
	stream := func(w http.ResponseWriter) { fmt.Fprint(w, "part"); flush(w) }
	for name, c := range map[string]struct {
		before, after func(http.ResponseWriter)
		status        int
		stored        bool
	}{
		"silence":          {nothing, nothing, 504, false},
		"headers only":     {func(w http.ResponseWriter) { w.Header().Set("Content-Length", "9") }, nothing, 504, false},
		"flush only":       {nothing, flush, 200, false},
		"stream cut short": {stream, nothing, 200, false},
		"late status":      {nothing, func(w http.ResponseWriter) { w.WriteHeader(http.StatusOK) }, 200, true},
		"late body":        {nothing, func(w http.ResponseWriter) { fmt.Fprint(w, "paid") }, 200, true},
		"early answer":     {func(w http.ResponseWriter) { w.WriteHeader(http.StatusCreated) }, nothing, 201, true},
		"stream finished":  {stream, stream, 200, true},
		"stream at length": {func(w http.ResponseWriter) { w.Header().Set("Content-Length", "4"); stream(w) }, nothing, 200, true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := setup{outer: withTimeout, handler: func(w http.ResponseWriter, r *http.Request) {
					w.Header().Set("Content-Type", "text/plain")
					c.before(w)
					<-r.Context().Done()
					c.after(w)
				}}.start(t, direct)
				first, again := s.post(), s.post()
				assert.Equal(t, c.status, first.status)
				if c.stored {
					assertReplay(t, first, again)
				} else {
					assertProblem(t, again, http.StatusInternalServerError, "outcome-unknown")
				}
				s.assertRuns(1)
			})
		})
	}
}

// Outer middleware does not answer for a request that was cancelled, though its client may be listening.
func TestGivingUpAfterADisconnectIsNoSuccess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, hangUp := context.WithCancel(t.Context())
		s := setup{outer: withTimeout, handler: func(_ http.ResponseWriter, r *http.Request) {
			hangUp()
			<-r.Context().Done()
		}}.start(t, direct)
		assertProblem(t, s.do(s.order().WithContext(ctx)), http.StatusInternalServerError, "outcome-unknown")
	})
}

func TestServerErrorOfAResumedAttemptIsNotFinal(t *testing.T) {
	s := setup{opts: idemhttp.Options{Resume: true}, handler: answerAsAsked}.start(t, direct)
	assert.Panics(t, func() { s.post("Status", "0") })
	assert.Equal(t, http.StatusBadGateway, s.post("Status", "502").status)
	assert.Equal(t, idemstore.Interrupted, s.record().State)
}

// opaqueContext hides its parent.
type opaqueContext struct{ parent context.Context }

func (c opaqueContext) Deadline() (time.Time, bool) { return c.parent.Deadline() }
func (c opaqueContext) Done() <-chan struct{}       { return c.parent.Done() }
func (c opaqueContext) Err() error                  { return c.parent.Err() }
func (c opaqueContext) Value(key any) any           { return c.parent.Value(key) }

func TestStoppingReachesTheHandler(t *testing.T) {
	for name, outer := range map[string]func(http.Handler) http.Handler{
		"alone":         nil,
		"timeout":       func(next http.Handler) http.Handler { return withDeadline(next, time.Hour) },
		"applied twice": idemhttp.Middleware(openStore(t, nil), func(r *http.Request) string { return r.Proto }, nil),
		"opaque context": func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				next.ServeHTTP(w, r.WithContext(opaqueContext{r.Context()}))
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			overBothProtocols(t, func(t *testing.T, p protocol) {
				base, stop := context.WithCancel(t.Context())
				var baseCalls atomic.Int64
				s := setup{
					outer: outer,
					server: func(s *http.Server) {
						s.BaseContext = func(l net.Listener) context.Context {
							assert.NotNil(t, l.Addr())
							baseCalls.Add(1)
							return base
						}
					},
					handler: func(_ http.ResponseWriter, r *http.Request) {
						stop()
						<-r.Context().Done()
					},
				}.start(t, p)
				assertProblem(t, s.post(), http.StatusInternalServerError, "outcome-unknown")
				assert.Equal(t, idemstore.Interrupted, s.record().State)
				if name != "opaque context" {
					assert.EqualValues(t, 1, baseCalls.Load())
				}
			})
		})
	}
}

func withDeadline(next http.Handler, d time.Duration) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), d)
		defer cancel()
		next.ServeHTTP(w, r.WithContext(ctx))
	})
}

func TestOnlyStoppingEndsAStream(t *testing.T) {
	overBothProtocols(t, func(t *testing.T, p protocol) {
		base, stop := context.WithCancel(t.Context())
		defer stop()
		requests, handlers := make(chan context.Context, 1), make(chan context.Context, 1)
		s := setup{
			server: func(s *http.Server) { s.BaseContext = func(net.Listener) context.Context { return base } },
			outer:  before(func(_ http.ResponseWriter, r *http.Request) { requests <- r.Context() }),
			handler: func(w http.ResponseWriter, r *http.Request) {
				handlers <- r.Context()
				flush(w)
				<-r.Context().Done()
				fmt.Fprint(w, "goodbye")
			},
		}.start(t, p)
		resp, err := s.server.Client().Do(s.order())
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
		<-(<-requests).Done()

		shuttingDown, shutDown := make(chan struct{}), make(chan error, 1)
		s.server.Config.RegisterOnShutdown(func() { close(shuttingDown) })
		go func() { shutDown <- s.server.Config.Shutdown(t.Context()) }()
		<-shuttingDown
		assert.NoError(t, (<-handlers).Err())

		stop()
		require.NoError(t, <-shutDown)
		s.settle()
		assert.Equal(t, idemstore.Interrupted, s.record().State)
	})
}

func TestAnswerWrittenWhileStoppingIsStored(t *testing.T) {
	base, stop := context.WithCancel(t.Context())
	s := setup{
		server: func(s *http.Server) { s.BaseContext = func(net.Listener) context.Context { return base } },
		handler: func(w http.ResponseWriter, r *http.Request) {
			stop()
			<-r.Context().Done()
			fmt.Fprint(w, "paid")
		},
	}.start(t, http1)
	assertReplay(t, s.post(), setup{store: s.store}.start(t, http1).post())
}

func TestPanicWithResumeRunsOncePerCall(t *testing.T) {
	const idle = 8
	for name, wrap := range map[string]func(http.Handler) http.Handler{
		"alone":          func(next http.Handler) http.Handler { return next },
		"TimeoutHandler": func(next http.Handler) http.Handler { return http.TimeoutHandler(next, time.Hour, "") },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g := newGate(t)
				var attempts, charges atomic.Int64
				panics := make(chan any, 2*idle)
				s := setup{
					opts: idemhttp.Options{Resume: true},
					outer: func(next http.Handler) http.Handler {
						return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
							defer func() {
								if v := recover(); v != nil {
									panics <- v
									panic(http.ErrAbortHandler)
								}
							}()
							time.Sleep(time.Second) // A resend takes time to arrive.
							wrap(next).ServeHTTP(w, r)
						})
					},
					handler: func(w http.ResponseWriter, r *http.Request) {
						if r.Method == http.MethodGet {
							g.pass()
							return
						}
						attempts.Add(1)
						step(t, r, "charge", &charges)
						answerAsAsked(w, r)
					},
				}.start(t, inMemory)
				s.server.Client().Transport.(*http.Transport).MaxIdleConnsPerHost = idle
				var warming []<-chan reply
				for range idle {
					warming = append(warming, s.background(s.request(http.MethodGet, "/", "")))
					<-g.reached
				}
				g.open()
				for _, done := range warming {
					<-done
				}

				send := func(status string) reply { return s.do(s.request(http.MethodPost, "/", "", "Status", status)) }
				assertProblem(t, send("0"), http.StatusInternalServerError, "outcome-unknown")
				assert.Equal(t, "invalid WriteHeader code 0", <-panics)
				assert.EqualValues(t, 1, attempts.Load())
				assert.Equal(t, http.StatusCreated, send("201").status)
				assert.EqualValues(t, 1, charges.Load())
			})
		})
	}
}

func TestHandlerCannotWaitForItsOwnKey(t *testing.T) {
	store := openStore(t, nil)
	s := setup{store: store, handler: func(w http.ResponseWriter, r *http.Request) {
		_, _, err := store.Begin(r.Context(), idemhttp.StoreKey("acme", theKey), idemstore.WithWait())
		assert.ErrorIs(t, err, idemstore.ErrInProgress)
	}}.start(t, direct)
	assert.Equal(t, http.StatusOK, s.post().status)
}

func TestHandlerCompletesItsClaimWithAResult(t *testing.T) {
	overBothProtocols(t, func(t *testing.T, p protocol) {
		header := http.Header{"location": {"/orders/1"}, "Content-Type": {"text/tea"}, "Set-Cookie": {"secret"}, "Content-Length": {"99"}}
		s := setup{handler: func(w http.ResponseWriter, r *http.Request) {
			assert.NoError(t, idemhttp.ClaimFrom(r.Context()).Complete(idemhttp.Result(http.StatusCreated, header, []byte("stored"))))
			w.WriteHeader(http.StatusAccepted)
			_, _ = io.WriteString(w, "first")
		}}.start(t, p)
		first := s.post()
		assert.Equal(t, http.StatusAccepted, first.status)
		assert.Equal(t, "first", first.body)
		want := reply{status: http.StatusCreated, header: http.Header{"Location": {"/orders/1"}, "Content-Type": {"text/tea"}}, body: "stored"}
		assertReplay(t, want, s.post())
		assert.Len(t, header, 4)
		assert.NotContains(t, string(s.record().Result), "secret")
		assert.Empty(t, s.log.String())
		s.assertRuns(1)
	})
}

func TestResult(t *testing.T) {
	assert.Panics(t, func() { idemhttp.Result(0, nil, nil) })
	assert.Equal(t, idemhttp.Result(http.StatusNoContent, nil, nil), idemhttp.Result(http.StatusNoContent, nil, []byte("body")))

	s := setup{}.start(t, direct)
	claim, _, err := s.store.Begin(t.Context(), idemhttp.StoreKey("acme", theKey))
	require.NoError(t, err)
	compressed := compress(t, "gzip", "tea")
	require.NoError(t, claim.Complete(idemhttp.Result(http.StatusOK, http.Header{"Content-Encoding": {"gzip"}}, []byte(compressed))))
	assert.Equal(t, "tea", s.post().body)
	assert.Equal(t, compressed, s.post("Accept-Encoding", "br, gzip").body)
}
