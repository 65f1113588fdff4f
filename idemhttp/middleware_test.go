package idemhttp_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idemhttp"
)

func TestPassesThrough(t *testing.T) {
	overBothProtocols(t, func(t *testing.T, p protocol) {
		s := setup{handler: func(w http.ResponseWriter, r *http.Request) {
			assert.Nil(t, idemhttp.ClaimFrom(r.Context()))
			n, _ := io.Copy(io.Discard, r.Body)
			fmt.Fprint(w, n)
		}}.start(t, p)
		for range 2 {
			for _, method := range []string{http.MethodGet, http.MethodPut, http.MethodDelete, http.MethodOptions} {
				assert.Equal(t, "3", s.do(s.request(method, "/", "tea")).body)
			}
			assert.Equal(t, "3", s.do(s.request(http.MethodPut, "/", "tea", keyHeader, `"malformed`)).body)
			// Neither the scope nor the limit on bodies applies.
			assert.Equal(t, "2097152", s.do(s.request(http.MethodPost, "/", strings.Repeat("x", 2<<20), keyHeader, "", "Account", "")).body)
		}
		s.assertRuns(12)
		s.assertNothingClaimed()
	})
}

func TestRunsOnceAndReplays(t *testing.T) {
	var everyByte []byte
	for i := range 256 * 40 {
		everyByte = append(everyByte, byte(i))
	}
	overBothProtocols(t, func(t *testing.T, p protocol) {
		s := setup{handler: func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Location", "/orders/1")
			w.Header()["Link"] = []string{"<b>", "<a>", "<b>"}
			w.WriteHeader(http.StatusCreated)
			w.WriteHeader(http.StatusTeapot)
			w.Header().Set("Too-Late", "1")
			_, _ = io.Copy(w, r.Body)
		}}.start(t, p)
		for _, method := range []string{http.MethodPost, http.MethodPatch} {
			send := func() reply { return s.do(s.request(method, "/orders", string(everyByte), keyHeader, method)) }
			first := send()
			assert.Equal(t, http.StatusCreated, first.status)
			assert.Equal(t, string(everyByte), first.body)
			assert.Equal(t, []string{"<b>", "<a>", "<b>"}, first.header["Link"])
			assert.NotContains(t, first.header, "Too-Late")
			assertReplay(t, first, send())
			assertReplay(t, first, send())
		}
		s.assertRuns(2)
		assert.Empty(t, s.log.String())
	})
}

func TestNilOptionsAndGlobalScope(t *testing.T) {
	runs := 0
	s := &service{t: t, proto: direct}
	s.handler = idemhttp.Middleware(openStore(t, nil), idemhttp.Global, nil)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { runs++ }))
	first := s.post("Account", "")
	assert.Equal(t, http.StatusOK, first.status)
	assertReplay(t, first, s.post("Account", "globex"))
	assert.Equal(t, 1, runs)
}

func TestSpellingsOfOneKey(t *testing.T) {
	overBothProtocols(t, func(t *testing.T, p protocol) {
		s := setup{}.start(t, p)
		first := s.post()
		quoted := strconv.Quote(theKey)
		assertReplay(t, first, s.post(keyHeader, quoted))
		assertReplay(t, first, s.post(keyHeader, "", "X-Idempotency-Key", theKey))
		assertReplay(t, first, s.post(keyHeader, "", "X-Idempotency-Key", quoted))
		assertReplay(t, first, s.post("X-Idempotency-Key", quoted))
		s.assertRuns(1)
		assert.Equal(t, "run 2: tea", s.post(keyHeader, strings.ToUpper(theKey)).body)
		assert.Equal(t, "run 3: tea", s.post(keyHeader, strings.Repeat("%", 255)).body)
	})
}

func TestBadKeys(t *testing.T) {
	overBothProtocols(t, func(t *testing.T, p protocol) {
		s := setup{}.start(t, p)
		for cause, header := range map[string]http.Header{
			"empty":             {keyHeader: {""}},
			"is empty":          {keyHeader: {theKey}, "X-Idempotency-Key": {`""`}},
			"does not end":      {keyHeader: {`"` + theKey}},
			"printable ASCII":   {keyHeader: {"“" + theKey + "”"}},
			"longer than 255":   {keyHeader: {theKey + strings.Repeat("x", 256-len(theKey))}},
			"more than one":     {keyHeader: {theKey, "other"}},
			"more than one key": {keyHeader: {theKey}, "X-Idempotency-Key": {"other"}},
			"comma":             {keyHeader: {theKey + ", other"}},
		} {
			r := s.order()
			r.Header = header
			r.Header.Set("Account", "acme")
			assert.Contains(t, assertProblem(t, s.do(r), http.StatusBadRequest, "key-invalid")["detail"], cause)
		}
		s.assertRuns(0)
		s.assertNothingClaimed()
	})
}

func TestScopes(t *testing.T) {
	s := setup{}.start(t, http1)
	assertProblem(t, s.post("Account", ""), http.StatusForbidden, "scope-missing")
	s.assertNothingClaimed()

	long := strings.Repeat("a", 100_000)
	callers := [][2]string{{"a", "b/c"}, {"a/b", "c"}, {"a", "c"}, {"b", "c"}, {long + "1", "c"}, {long + "2", "c"}}
	for range 2 {
		for i, c := range callers {
			assert.Equal(t, fmt.Sprintf("run %d: tea", i+1), s.post("Account", c[0], keyHeader, c[1]).body)
		}
	}
	var keys []string
	for record, err := range s.store.List(t.Context(), idemstore.Filter{Prefix: idemhttp.StoreKey("a", "")}) {
		require.NoError(t, err)
		keys = append(keys, record.Key)
	}
	assert.ElementsMatch(t, []string{"http/a/b%2Fc/", "http/a/c/"}, keys)
}

func TestBodyLimit(t *testing.T) {
	overBothProtocols(t, func(t *testing.T, p protocol) {
		s := setup{}.start(t, p)
		atLimit := strings.Repeat("x", 1<<20)
		for _, length := range []int64{1<<20 + 1, -1} {
			r := s.request(http.MethodPost, "/", atLimit+"x")
			r.ContentLength = length
			assertProblem(t, s.do(r), http.StatusRequestEntityTooLarge, "body-too-large")
		}
		s.assertNothingClaimed()
		assert.True(t, s.do(s.request(http.MethodPost, "/", atLimit)).body == "run 1: "+atLimit)
	})
}

// endless counts the bytes that have been read from it.
type endless struct{ read int }

func (e *endless) Read(p []byte) (int, error) {
	e.read += len(p)
	return len(p), nil
}

func allocatedBy(f func()) uint64 {
	var start, end runtime.MemStats
	runtime.ReadMemStats(&start)
	f()
	runtime.ReadMemStats(&end)
	return end.TotalAlloc - start.TotalAlloc
}

func TestInputPastALimitIsCheap(t *testing.T) {
	s := setup{opts: idemhttp.Options{MaxBodySize: 1000}}.start(t, direct)
	for length, wantRead := range map[int64]int{1 << 50: 0, -1: 1001} {
		var body endless
		r := s.order()
		r.Body, r.ContentLength = io.NopCloser(&body), length
		assertProblem(t, s.do(r), http.StatusRequestEntityTooLarge, "body-too-large")
		assert.Equal(t, wantRead, body.read)
	}

	var body endless
	r := s.order(keyHeader, `"`+strings.Repeat("k", 64<<20)+`"`)
	r.Body = io.NopCloser(&body)
	assert.Less(t, allocatedBy(func() { assertProblem(t, s.do(r), http.StatusBadRequest, "key-invalid") }), uint64(1<<20))
	assert.Zero(t, body.read)

	// A length that a client only claims reserves nothing.
	s = setup{opts: idemhttp.Options{MaxBodySize: 1 << 30}}.start(t, direct)
	r = s.order()
	r.Body, r.ContentLength = io.NopCloser(iotest.ErrReader(io.ErrUnexpectedEOF)), 1<<30
	assert.Less(t, allocatedBy(func() { assertProblem(t, s.do(r), http.StatusBadRequest, "body-unreadable") }), uint64(1<<20))
	s.assertNothingClaimed()
}

func TestBodyConsumedByOuterMiddleware(t *testing.T) {
	c := setup{outer: before(func(_ http.ResponseWriter, r *http.Request) { r.PostFormValue("csrf") })}
	send := func(s *service, body string, length int64) reply {
		r := s.request(http.MethodPost, "/", body, "Content-Type", "application/x-www-form-urlencoded")
		r.ContentLength = length
		return s.do(r)
	}
	s := c.start(t, http1)
	assertProblem(t, send(s, "n=1", 3), http.StatusInternalServerError, "body-consumed")
	assertProblem(t, send(s, "n=1", -1), http.StatusInternalServerError, "body-consumed")
	assert.Contains(t, s.log.String(), "read before the middleware")
	s.assertNothingClaimed()
	assert.Equal(t, http.StatusCreated, send(s, "", 0).status)

	c.opts.Fingerprint = func(r *http.Request, _ []byte) []byte { return []byte(r.PostForm.Encode()) }
	s = c.start(t, http1)
	assertReplay(t, send(s, "n=1", 3), send(s, "n=1", 3))
	assertProblem(t, send(s, "n=2", 3), http.StatusUnprocessableEntity, "key-reused")
}

func TestBodyClosedByOuterMiddleware(t *testing.T) {
	overBothProtocols(t, func(t *testing.T, p protocol) {
		c := setup{outer: before(func(_ http.ResponseWriter, r *http.Request) {
			defer r.Body.Close()
			body, err := io.ReadAll(r.Body)
			assert.NoError(t, err)
			r.Header.Set("Item", string(body))
		})}
		s := c.start(t, p)
		assert.Equal(t, http.StatusCreated, s.do(s.request(http.MethodPost, "/", "", keyHeader, "no body")).status)
		assertProblem(t, s.post(), http.StatusInternalServerError, "body-consumed")
		assert.Contains(t, s.log.String(), "read before the middleware")

		c.opts.Fingerprint = func(r *http.Request, _ []byte) []byte { return []byte(r.Header.Get("Item")) }
		s = c.start(t, p)
		assertReplay(t, s.post(), s.post())
		assertProblem(t, s.do(s.request(http.MethodPost, "/orders", "milk")), http.StatusUnprocessableEntity, "key-reused")
	})
}

// net/http cancels the context of a client that has closed its sending side, as nc -N does, though
// that client still reads the answer.
func TestClientThatHasFinishedSending(t *testing.T) {
	g := newGate(t)
	s := setup{handler: g.handler, opts: idemhttp.Options{Wait: time.Hour}, outer: before(func(_ http.ResponseWriter, r *http.Request) {
		<-r.Context().Done()
	})}.start(t, http1)
	send := func() <-chan string {
		conn, err := net.Dial("tcp", s.server.Listener.Addr().String())
		require.NoError(t, err)
		r := s.request(http.MethodPost, "/orders", "")
		require.NoError(t, errors.Join(r.Write(conn), conn.(*net.TCPConn).CloseWrite()))
		answer := make(chan string, 1)
		go func() {
			defer conn.Close()
			text, _ := io.ReadAll(conn)
			answer <- string(text)
		}()
		return answer
	}
	first := send()
	select {
	case <-g.reached:
	case answer := <-first:
		require.Fail(t, "the handler did not run", answer)
	}
	assert.Regexp(t, "^HTTP/1.1 409 ", <-send())
	g.open()
	assert.Regexp(t, "(?s)^HTTP/1.1 200 .*done$", <-first)
	assert.Regexp(t, "(?s)^HTTP/1.1 200 .*Replayed: true.*done$", <-send())
	s.assertRuns(1)
}

// watchedWriter calls see before anything is written.
type watchedWriter struct {
	http.ResponseWriter
	see func()
}

func (w watchedWriter) WriteHeader(status int) {
	w.see()
	w.ResponseWriter.WriteHeader(status)
}

func (w watchedWriter) Write(p []byte) (int, error) {
	w.see()
	return w.ResponseWriter.Write(p)
}

func TestClaimEndsBeforeTheClientHearsAnything(t *testing.T) {
	for status, want := range map[int]error{http.StatusCreated: nil, http.StatusTooManyRequests: idemstore.ErrNotFound} {
		s := setup{handler: func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(status)
			_, _ = w.Write(make([]byte, 1<<20))
		}}.start(t, direct)
		calls := 0
		s.handler.ServeHTTP(watchedWriter{httptest.NewRecorder(), func() {
			calls++
			record, err := s.store.Get(t.Context(), idemhttp.StoreKey("acme", theKey))
			assert.ErrorIs(t, err, want)
			assert.NotEqual(t, idemstore.InProgress, record.State)
		}}, s.order())
		assert.Equal(t, 2, calls)
	}
}

func TestResponseIsRecordedAfterTheClientLeaves(t *testing.T) {
	overBothProtocols(t, func(t *testing.T, p protocol) {
		for _, flush := range []bool{false, true} {
			g := newGate(t)
			connections := make(chan context.Context, 2)
			s := setup{
				outer: before(func(_ http.ResponseWriter, r *http.Request) { connections <- r.Context() }),
				handler: func(w http.ResponseWriter, r *http.Request) {
					g.pass()
					assert.NoError(t, r.Context().Err())
					for range 100 {
						_, err := w.Write(make([]byte, 10_000))
						assert.NoError(t, err)
						if flush {
							assert.NoError(t, http.NewResponseController(w).Flush())
						}
					}
				},
			}.start(t, p)
			ctx, hangUp := context.WithCancel(t.Context())
			go func() {
				<-g.reached
				hangUp()
			}()
			_, err := s.try(s.order().WithContext(ctx))
			require.ErrorIs(t, err, context.Canceled)
			<-(<-connections).Done()
			g.open()
			s.settle()

			again := s.post()
			assert.Equal(t, "true", again.header.Get(replayed))
			assert.Equal(t, 1_000_000, len(again.body))
			s.assertRuns(1)
		}
	})
}

func TestHandlerContext(t *testing.T) {
	type user struct{}
	var seen context.Context
	s := setup{handler: func(_ http.ResponseWriter, r *http.Request) { seen = r.Context() }}.start(t, direct)
	deadline := time.Now().Add(time.Hour)
	ctx, cancel := context.WithDeadline(context.WithValue(t.Context(), user{}, "acme"), deadline)
	defer cancel()
	s.do(s.order().WithContext(ctx))
	got, _ := seen.Deadline()
	assert.Equal(t, deadline, got)
	assert.Equal(t, "acme", seen.Value(user{}))
	assert.ErrorIs(t, seen.Err(), context.Canceled, "once the handler has returned")
}

func TestDuplicatesAndMismatches(t *testing.T) {
	overBothProtocols(t, func(t *testing.T, p protocol) {
		g := newGate(t)
		s := setup{handler: g.handler}.start(t, p)
		assertMismatches := func() {
			for _, r := range []*http.Request{
				s.request(http.MethodPatch, "/orders", "tea"),
				s.request(http.MethodPost, "/refunds", "tea"),
				s.request(http.MethodPost, "/orders?rush=1", "tea"),
				s.request(http.MethodPost, "/orders", "coffee"),
				s.request(http.MethodPost, "/orders", ""),
				s.request(http.MethodPost, "/orders?tea", ""),
			} {
				assertProblem(t, s.do(r), http.StatusUnprocessableEntity, "key-reused")
			}
		}
		first := s.background(s.order())
		<-g.reached
		assert.NotContains(t, assertProblem(t, s.post(), http.StatusConflict, "in-progress"), "last_step")
		assertMismatches()
		g.open()
		assertReplay(t, <-first, s.post())
		assertMismatches()
		s.assertRuns(1)
	})
}

func TestManyClientsWithOneKey(t *testing.T) {
	overBothProtocols(t, func(t *testing.T, p protocol) {
		s := setup{}.start(t, p)
		var replies []<-chan reply
		for range 50 {
			replies = append(replies, s.background(s.order()))
		}
		originals := 0
		for _, c := range replies {
			if got := <-c; got.status != http.StatusConflict {
				assert.Equal(t, "run 1: tea", got.body)
				if got.header.Get(replayed) == "" {
					originals++
				}
			}
		}
		assert.Equal(t, 1, originals)
		s.assertRuns(1)
	})
}

// answerAsAsked answers with the status in the request's Status header.
func answerAsAsked(w http.ResponseWriter, r *http.Request) {
	status, _ := strconv.Atoi(r.Header.Get("Status"))
	w.WriteHeader(status)
	fmt.Fprint(w, "as asked")
}

// assertReleases checks of each status whether a retry runs or is replayed.
func assertReleases(t *testing.T, s *service, want bool, statuses ...int) {
	t.Helper()
	for _, status := range statuses {
		code := strconv.Itoa(status)
		first := s.post(keyHeader, code, "Status", code)
		require.Equal(t, status, first.status)
		again := s.post(keyHeader, code, "Status", "202")
		if want {
			assert.Equal(t, "as asked", first.body)
			assert.Equal(t, http.StatusAccepted, again.status, "after %d", status)
		} else {
			assertReplay(t, first, again)
		}
	}
}

func TestWhichStatusesAreStored(t *testing.T) {
	overBothProtocols(t, func(t *testing.T, p protocol) {
		s := setup{handler: answerAsAsked}.start(t, p)
		assertReleases(t, s, true, 401, 403, 407, 408, 425, 426, 429)
		assertReleases(t, s, false, 200, 201, 204, 300, 304, 400, 402, 404, 409, 410, 422, 500, 502, 503, 504, 999)
	})
}

func TestHandlerEndsItsClaim(t *testing.T) {
	end := func(f func(*idemstore.Claim) error) *service {
		s := setup{handler: func(w http.ResponseWriter, r *http.Request) {
			assert.NoError(t, f(idemhttp.ClaimFrom(r.Context())))
			http.Error(w, "mine", http.StatusBadGateway)
		}}.start(t, http1)
		first := s.post()
		assert.Equal(t, http.StatusBadGateway, first.status)
		assert.Equal(t, "mine\n", first.body)
		assert.Empty(t, s.log.String())
		return s
	}
	s := end((*idemstore.Claim).Abort)
	assert.Equal(t, "mine\n", s.do(s.request(http.MethodPost, "/orders", "a corrected body")).body)
	s.assertRuns(2)

	s = end((*idemstore.Claim).Abandon)
	assertProblem(t, s.post(), http.StatusInternalServerError, "outcome-unknown")
	s.assertRuns(1)

	s = end(func(c *idemstore.Claim) error { return c.Complete([]byte("private")) })
	assertProblem(t, s.post(), http.StatusGone, "response-not-kept")
	assert.Empty(t, s.log.String())

	s = end(func(c *idemstore.Claim) error { return c.Complete([]byte("idemhttp\x02 from a later version")) })
	assertProblem(t, s.post(), http.StatusGone, "response-not-kept")
	assert.Contains(t, s.log.String(), "has format 2")
	s.assertRuns(1)
}

// step runs a step that adds one to count.
func step(t *testing.T, r *http.Request, name string, count *atomic.Int64) {
	_, err := idemstore.Step(r.Context(), idemhttp.ClaimFrom(r.Context()), name,
		func(context.Context) (int64, error) { return count.Add(1), nil })
	assert.NoError(t, err)
}

func TestSteps(t *testing.T) {
	g := newGate(t)
	var steps atomic.Int64
	s := setup{handler: func(w http.ResponseWriter, r *http.Request) {
		step(t, r, "reserve", &steps)
		step(t, r, "charge", &steps)
		g.pass()
		answerAsAsked(w, r)
	}}.start(t, http1)
	first := s.background(s.order("Status", "429"))
	<-g.reached
	assert.Equal(t, "charge", assertProblem(t, s.post(), http.StatusConflict, "in-progress")["last_step"])
	g.open()
	assert.Equal(t, http.StatusTooManyRequests, (<-first).status)
	assert.Equal(t, http.StatusCreated, s.post("Status", "201").status)
	s.assertRuns(2)
	assert.EqualValues(t, 2, steps.Load())
}

func TestReleaseWithAStepInDoubtDoesNotFreeTheKey(t *testing.T) {
	s := setup{handler: func(w http.ResponseWriter, r *http.Request) {
		_, err := idemstore.Step(r.Context(), idemhttp.ClaimFrom(r.Context()), "charge",
			func(context.Context) (int, error) { return 0, context.DeadlineExceeded })
		http.Error(w, err.Error(), http.StatusRequestTimeout)
	}}.start(t, http1)
	assert.Equal(t, http.StatusRequestTimeout, s.post().status)
	assertProblem(t, s.post(), http.StatusInternalServerError, "outcome-unknown")
	s.assertRuns(1)
}

func TestHandlerDoesNotReturn(t *testing.T) {
	boom := errors.New("boom")
	for name, c := range map[string]struct {
		fail  func(http.ResponseWriter)
		value any
	}{
		"panic":                 {func(http.ResponseWriter) { panic(boom) }, boom},
		"panic after a release": {func(w http.ResponseWriter) { w.WriteHeader(http.StatusForbidden); panic(boom) }, boom},
		"panic after a flush":   {func(w http.ResponseWriter) { w.(http.Flusher).Flush(); panic(boom) }, boom},
		"bad status":            {func(w http.ResponseWriter) { w.WriteHeader(42) }, "invalid WriteHeader code 42"},
		"Goexit":                {func(http.ResponseWriter) { runtime.Goexit() }, nil},
	} {
		t.Run(name, func(t *testing.T) {
			overBothProtocols(t, func(t *testing.T, p protocol) {
				recovered := make(chan any, 3)
				s := setup{
					handler: func(w http.ResponseWriter, _ *http.Request) { c.fail(w) },
					outer: func(next http.Handler) http.Handler {
						return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
							defer func() {
								v := recover()
								recovered <- v
								if v != nil {
									panic(http.ErrAbortHandler)
								}
							}()
							next.ServeHTTP(w, r)
						})
					},
				}.start(t, p)
				_, err := s.try(s.order())
				require.Error(t, err)
				assert.Equal(t, c.value, <-recovered)
				assertProblem(t, s.post(), http.StatusInternalServerError, "outcome-unknown")

				require.NoError(t, s.store.Resolve(t.Context(), idemhttp.StoreKey("acme", theKey), nil))
				assertProblem(t, s.post(), http.StatusGone, "response-not-kept")
				s.assertRuns(1)
			})
		})
	}
}

func TestStoreFailsBeforeTheHandler(t *testing.T) {
	overBothProtocols(t, func(t *testing.T, p protocol) {
		s := setup{}.start(t, p)
		require.NoError(t, s.store.Close())
		got := s.post()
		assertProblem(t, got, http.StatusServiceUnavailable, "store-unavailable")
		assert.NotContains(t, got.body, "closed")
		assert.Contains(t, s.log.String(), idemstore.ErrClosed.Error())
		s.assertRuns(0)
	})
}

func TestStoreFailsAfterTheHandler(t *testing.T) {
	path := filepath.Join(t.TempDir(), "idem.db")
	store, err := idemstore.Open(path, nil)
	require.NoError(t, err)
	s := setup{store: store, handler: func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get(keyHeader) == theKey {
			assert.NoError(t, store.Close())
		}
		w.Header().Set("Location", "/orders/1")
		w.WriteHeader(http.StatusCreated)
	}}.start(t, http1)
	earlier := s.post(keyHeader, "earlier")
	got := s.post()
	assertProblem(t, got, http.StatusInternalServerError, "outcome-unknown")
	assert.NotContains(t, got.header, "Location")
	assert.Contains(t, s.log.String(), "cannot record a response")

	store, err = idemstore.Open(path, nil)
	require.NoError(t, err)
	defer store.Close()
	s = setup{store: store}.start(t, http1)
	assertReplay(t, earlier, s.post(keyHeader, "earlier"))
	assertProblem(t, s.post(), http.StatusInternalServerError, "outcome-unknown")
	s.assertRuns(0)
}

func TestStoreFailsOnceTheAnswerIsSettled(t *testing.T) {
	for status, wantLog := range map[int]string{201: "cannot record a response", 429: "cannot release a key"} {
		store := openStore(t, nil)
		s := setup{store: store, handler: func(w http.ResponseWriter, r *http.Request) {
			answerAsAsked(w, r)
			if status == http.StatusCreated {
				w.(http.Flusher).Flush()
			}
			assert.NoError(t, store.Close())
		}}.start(t, http1)
		got := s.post("Status", strconv.Itoa(status))
		assert.Equal(t, status, got.status)
		assert.Equal(t, "as asked", got.body)
		assert.Contains(t, s.log.String(), wantLog)
	}
}

func TestAppliedTwice(t *testing.T) {
	store := openStore(t, nil)
	s := setup{store: store, opts: idemhttp.Options{RequireKey: true}, outer: idemhttp.Middleware(store, account, nil)}.start(t, http1)
	first := s.post()
	assert.Equal(t, "run 1: tea", first.body)
	assertReplay(t, first, s.post())
	assertProblem(t, s.post(keyHeader, ""), http.StatusBadRequest, "key-missing")

	s = setup{store: store, outer: idemhttp.Middleware(store, account, nil), opts: idemhttp.Options{
		CheckKey: func(key, _ string) (time.Time, error) {
			validFor, err := time.ParseDuration(key)
			return time.Now().Add(validFor), err
		},
	}}.start(t, http1)
	assert.Equal(t, "run 1: tea", s.post(keyHeader, "1h").body)
	assertProblem(t, s.post(keyHeader, "forged"), http.StatusBadRequest, "key-refused")
	assertProblem(t, s.post(keyHeader, "48h"), http.StatusBadRequest, "key-refused")
	assert.Contains(t, s.log.String(), "would outlive the record")
}

// lossyConn breaks when the reply starts to arrive.
type lossyConn struct{ net.Conn }

func (c lossyConn) Read(p []byte) (int, error) {
	_, err := c.Conn.Read(p)
	return 0, errors.Join(err, c.Close(), errors.New("the reply was lost"))
}

func TestRetryingClientLosesTheFirstReply(t *testing.T) {
	for key, want := range map[string]string{theKey: "run 1: tea", "": "run 2: tea"} {
		s := setup{}.start(t, http1)
		var dials atomic.Int64
		client := retryablehttp.NewClient()
		client.Logger, client.RetryWaitMin = nil, 0
		client.HTTPClient.Transport = &http.Transport{
			DisableKeepAlives: true,
			DialContext: func(ctx context.Context, network, addr string) (net.Conn, error) {
				conn, err := new(net.Dialer).DialContext(ctx, network, addr)
				if err == nil && dials.Add(1) == 1 {
					conn = lossyConn{conn}
				}
				return conn, err
			},
		}
		resp, err := client.StandardClient().Do(s.order(keyHeader, key))
		require.NoError(t, err)
		body, err := io.ReadAll(resp.Body)
		require.NoError(t, errors.Join(err, resp.Body.Close()))
		assert.Equal(t, want, string(body))
		assert.Equal(t, key != "", resp.Header.Get(replayed) == "true")
		assert.EqualValues(t, 2, dials.Load())
	}
}
