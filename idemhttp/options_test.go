package idemhttp_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idemhttp"
	"github.com/idemstore/idemstore/idemkey"
)

func TestInvalidOptions(t *testing.T) {
	store := openStore(t, nil)
	assert.PanicsWithValue(t, "idemhttp: the store is nil", func() { idemhttp.Middleware(nil, account, nil) })
	assert.Panics(t, func() { idemhttp.Middleware(store, nil, nil) })
	for cause, opts := range map[string]idemhttp.Options{
		"Wait is negative":            {Wait: -1},
		"TTL is negative":             {TTL: -1},
		"MaxKeySize is negative":      {MaxKeySize: -1},
		"MaxBodySize is negative":     {MaxBodySize: -1},
		"MaxResponseSize is negative": {MaxResponseSize: -1},
		"less than a second":          {MaxClientTTL: 3600},
		"not one method":              {Methods: []string{"POST, PUT"}},
		"4 in ReleaseStatuses":        {ReleaseStatuses: []int{4}},
		"both set":                    {RequireKey: true, DeriveKey: true},
		"items[0]":                    {IgnoreFields: []string{"items[0]"}},
		"no effect":                   {IgnoreFields: []string{"a"}, Fingerprint: func(*http.Request, []byte) []byte { return nil }},
	} {
		func() {
			defer func() { assert.Contains(t, recover(), cause) }()
			idemhttp.Middleware(store, account, &opts)
		}()
	}
}

func TestMethods(t *testing.T) {
	methods := []string{"put", http.MethodDelete}
	s := setup{opts: idemhttp.Options{Methods: methods}}.start(t, http1)
	methods[1] = http.MethodPost // the middleware has its own copy
	for _, method := range []string{http.MethodPut, http.MethodDelete} {
		assertReplay(t, s.do(s.request(method, "/", "", keyHeader, method)), s.do(s.request(method, "/", "", keyHeader, method)))
	}
	assert.Equal(t, "run 3: tea", s.post().body)
	assert.Equal(t, "run 4: tea", s.post().body)
}

func TestReleaseStatuses(t *testing.T) {
	s := setup{handler: answerAsAsked, opts: idemhttp.Options{ReleaseStatuses: []int{400, 503}}}.start(t, http1)
	assertReleases(t, s, true, 400, 503)
	assertReleases(t, s, false, 429, 500)
	s = setup{handler: answerAsAsked, opts: idemhttp.Options{ReleaseStatuses: []int{}}}.start(t, http1)
	assertReleases(t, s, false, 401, 429)
}

func TestRequireKey(t *testing.T) {
	s := setup{opts: idemhttp.Options{RequireKey: true}}.start(t, http1)
	assertProblem(t, s.post(keyHeader, ""), http.StatusBadRequest, "key-missing")
	assert.Equal(t, "run 1: ", s.do(s.request(http.MethodGet, "/", "", keyHeader, "")).body)
	assert.Equal(t, "run 2: tea", s.post().body)
}

func TestDeriveKey(t *testing.T) {
	s := setup{opts: idemhttp.Options{DeriveKey: true, IgnoreFields: []string{"at"}}}.start(t, http1)
	send := func(target, body string, header ...string) reply {
		return s.do(s.request(http.MethodPost, target, body, append([]string{keyHeader, ""}, header...)...))
	}
	assertReplay(t, send("/a", `{"n":1,"at":1}`), send("/a", `{"at":2, "n":1}`))
	s.assertRuns(1)
	for _, got := range []reply{
		send("/a", `{"n":2}`), send("/b", `{"n":1}`), send("/a?q", `{"n":1}`),
		send("/a", `{"n":1}`, "Account", "globex"), send("/a", `{"n":1}`, keyHeader, theKey),
	} {
		assert.Equal(t, http.StatusCreated, got.status)
	}
	s.assertRuns(6)
	assertProblem(t, send("/a", "", "Account", ""), http.StatusForbidden, "scope-missing")
}

func TestFingerprintOption(t *testing.T) {
	s := setup{opts: idemhttp.Options{Fingerprint: func(r *http.Request, body []byte) []byte {
		again, err := io.ReadAll(r.Body)
		assert.NoError(t, err)
		assert.Equal(t, body, again)
		return []byte(r.Header.Get("Api-Version") + strings.ToLower(string(body)))
	}}}.start(t, http1)
	first := s.post()
	assert.Equal(t, "run 1: tea", first.body)
	assertReplay(t, first, s.do(s.request(http.MethodPost, "/orders", "TEA")))
	assertProblem(t, s.post("Api-Version", "2"), http.StatusUnprocessableEntity, "key-reused")
	assertProblem(t, s.do(s.request(http.MethodPost, "/refunds", "tea")), http.StatusUnprocessableEntity, "key-reused")
}

func TestWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGate(t)
		var steps atomic.Int64
		s := setup{opts: idemhttp.Options{Wait: 5 * time.Second}, handler: func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(time.Second)
			step(t, r, "reserve", &steps)
			g.handler(w, r)
		}}.start(t, direct)
		first := s.background(s.order())
		synctest.Wait()

		start := time.Now()
		assertProblem(t, s.do(s.request(http.MethodPost, "/orders", "coffee")), http.StatusUnprocessableEntity, "key-reused")
		assert.Zero(t, time.Since(start))
		assert.Equal(t, "reserve", assertProblem(t, s.post(), http.StatusConflict, "in-progress")["last_step"])
		assert.Equal(t, 5*time.Second, time.Since(start))

		ctx, hangUp := context.WithCancel(t.Context())
		leaver, stayer := s.background(s.order().WithContext(ctx)), s.background(s.order())
		synctest.Wait()
		hangUp()
		assertProblem(t, <-leaver, http.StatusConflict, "in-progress")
		g.open()
		assertReplay(t, <-first, <-stayer)
		assert.Equal(t, 5*time.Second, time.Since(start))
		s.assertRuns(1)
		assert.Empty(t, s.log.String())
	})
}

func TestWaiterRunsAfterARelease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := setup{opts: idemhttp.Options{Wait: 5 * time.Second}, handler: func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(4 * time.Second)
			assert.NoError(t, r.Context().Err(), "Wait does not bound the handler")
			answerAsAsked(w, r)
		}}.start(t, direct)
		first := s.background(s.order("Status", "429"))
		synctest.Wait()
		assert.Equal(t, http.StatusCreated, s.post("Status", "201").status)
		assert.Equal(t, http.StatusTooManyRequests, (<-first).status)
	})
}

// Outer middleware has given up on such a request. The handler would fail at once, and its failure
// would be replayed to every retry.
func TestRequestPastItsDeadlineClaimsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGate(t)
		s := setup{opts: idemhttp.Options{Wait: time.Minute}, handler: g.handler}.start(t, direct)
		first := s.background(s.order())
		<-g.reached
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assertProblem(t, s.do(s.order().WithContext(ctx)), http.StatusConflict, "in-progress")
		g.open()
		<-first
		assertProblem(t, s.do(s.order(keyHeader, "new").WithContext(ctx)), http.StatusServiceUnavailable, "store-unavailable")
		s.assertRuns(1)
		assert.Empty(t, s.log.String())
	})
}

func TestRedirectedRequestKeepsItsKey(t *testing.T) {
	c := setup{handler: func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/orders" {
			http.Redirect(w, r, "/orders/", http.StatusTemporaryRedirect)
		}
	}}
	send := func(s *service) reply { return s.do(s.request(http.MethodPost, "/orders", "")) }
	assertProblem(t, send(c.start(t, http1)), http.StatusUnprocessableEntity, "key-reused")
	c.opts.ReleaseStatuses = []int{http.StatusTemporaryRedirect}
	assert.Equal(t, http.StatusOK, send(c.start(t, http1)).status)
}

func TestRejectDuplicates(t *testing.T) {
	s := setup{opts: idemhttp.Options{RejectDuplicates: true}}.start(t, http1)
	first := s.post()
	assertProblem(t, s.post(), http.StatusConflict, "duplicate")
	assertProblem(t, s.do(s.request(http.MethodPost, "/orders", "coffee")), http.StatusUnprocessableEntity, "key-reused")
	s.assertRuns(1)
	assertReplay(t, first, setup{store: s.store}.start(t, http1).post())
}

func TestResume(t *testing.T) {
	var steps, resumed atomic.Int64
	c := setup{opts: idemhttp.Options{Resume: true}, handler: func(w http.ResponseWriter, r *http.Request) {
		if idemhttp.ClaimFrom(r.Context()).Resumed() {
			resumed.Add(1)
		}
		step(t, r, "charge", &steps)
		answerAsAsked(w, r)
	}}
	s := c.start(t, direct)
	assert.Panics(t, func() { s.post("Status", "0") })

	// That this attempt did nothing says nothing about the one before.
	assert.Equal(t, http.StatusTooManyRequests, s.post("Status", "429").status)
	assertProblem(t, setup{store: s.store}.start(t, direct).post(), http.StatusInternalServerError, "outcome-unknown")

	first := s.post("Status", "201")
	assert.Equal(t, http.StatusCreated, first.status)
	assertReplay(t, first, s.post())
	s.assertRuns(3)
	assert.EqualValues(t, 2, resumed.Load())
	assert.EqualValues(t, 1, steps.Load())
}

func TestLimits(t *testing.T) {
	s := setup{opts: idemhttp.Options{MaxKeySize: 3, MaxBodySize: 3}}.start(t, http1)
	assertProblem(t, s.post(keyHeader, "abcd"), http.StatusBadRequest, "key-invalid")
	tooLarge := s.do(s.request(http.MethodPost, "/", "milk", keyHeader, "abc"))
	assert.Equal(t, "The limit is 3 bytes.", assertProblem(t, tooLarge, http.StatusRequestEntityTooLarge, "body-too-large")["detail"])
	assert.Equal(t, "run 1: tea", s.post(keyHeader, `"a\"c"`).body)

	s = setup{opts: idemhttp.Options{MaxKeySize: 5000}}.start(t, http1)
	long := strings.Repeat("k", 4999)
	assertReplay(t, s.post(keyHeader, long+"1"), s.post(keyHeader, long+"1"))
	assert.Equal(t, "run 2: tea", s.post(keyHeader, long+"2").body)
}

func TestTTL(t *testing.T) {
	const header = "Idempotency-TTL"
	capped := idemhttp.Options{TTL: time.Minute, MaxClientTTL: time.Hour}
	for name, c := range map[string]struct {
		opts           idemhttp.Options
		asked, granted string
		want           time.Duration
	}{
		"the store's":    {want: 2 * time.Hour},
		"the option":     {opts: idemhttp.Options{TTL: time.Minute}, want: time.Minute},
		"header ignored": {asked: "5", want: 2 * time.Hour},
		"not asked":      {opts: capped, want: time.Minute},
		"shorter":        {capped, "5", "5", 5 * time.Second},
		"longer":         {capped, "600", "600", 10 * time.Minute},
		"over the cap":   {capped, "3601", "3600", time.Hour},
		"over 64 bits":   {capped, strings.Repeat("9", 40), "3600", time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := setup{store: openStore(t, &idemstore.Options{TTL: 2 * time.Hour, SweepInterval: -1}), opts: c.opts}.start(t, direct)
				first := s.post(header, c.asked)
				assert.Equal(t, c.granted, first.header.Get(header))
				time.Sleep(c.want - time.Second)
				assertReplay(t, first, s.post(header, "1000"))
				time.Sleep(2 * time.Second)
				assert.Equal(t, "run 2: tea", s.post().body)
			})
		})
	}

	s := setup{opts: capped}.start(t, direct)
	for _, values := range [][]string{{""}, {"0"}, {"-1"}, {"+1"}, {"1.5"}, {"1h"}, {"1", "2"}, {strings.Repeat("9", 40) + "h"}} {
		r := s.order()
		r.Header[http.CanonicalHeaderKey(header)] = values
		assertProblem(t, s.do(r), http.StatusBadRequest, "ttl-invalid")
	}
	s.assertNothingClaimed()
}

func TestTokens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		issuer, err := idemkey.NewIssuer([]byte("0123456789abcdef0123456789abcdef"))
		require.NoError(t, err)
		const life = 72 * time.Hour
		token, err := issuer.Issue("acme", life)
		require.NoError(t, err)
		unused, err := issuer.Issue("acme", life)
		require.NoError(t, err)
		s := setup{
			store: openStore(t, &idemstore.Options{TTL: time.Minute, SweepInterval: -1}),
			opts:  idemhttp.Options{CheckKey: issuer.Verify, MaxClientTTL: time.Hour},
		}.start(t, direct)

		refused := s.post()
		assertProblem(t, refused, http.StatusBadRequest, "key-refused")
		assert.NotContains(t, refused.body, "idemkey")
		assertProblem(t, s.post(keyHeader, token, "Account", "globex"), http.StatusBadRequest, "key-refused")
		s.assertNothingClaimed()

		first := s.post(keyHeader, token, "Idempotency-TTL", "1")
		time.Sleep(life - time.Second)
		assertReplay(t, first, s.post(keyHeader, token))
		time.Sleep(time.Hour)
		assertReplay(t, first, s.post(keyHeader, token))
		assertProblem(t, s.post(keyHeader, unused), http.StatusBadRequest, "key-refused")
		time.Sleep(24 * time.Hour)
		assertProblem(t, s.post(keyHeader, token), http.StatusBadRequest, "key-refused")
		s.assertRuns(1)
	})
}

func TestRefusedKeyIsAnsweredButNeverRuns(t *testing.T) {
	g := newGate(t)
	var steps atomic.Int64
	open := setup{handler: func(w http.ResponseWriter, r *http.Request) {
		step(t, r, "reserve", &steps)
		g.pass()
		answerAsAsked(w, r)
	}}.start(t, direct)
	s := setup{store: open.store, opts: idemhttp.Options{Resume: true, CheckKey: func(string, string) (time.Time, error) {
		return time.Time{}, errors.New("no")
	}}}.start(t, direct)

	first := open.background(open.order("Status", "429"))
	<-g.reached
	assertProblem(t, s.post(), http.StatusConflict, "in-progress")
	assertProblem(t, s.do(s.request(http.MethodPost, "/orders", "coffee")), http.StatusUnprocessableEntity, "key-reused")
	g.open()
	<-first
	assertProblem(t, s.post(), http.StatusBadRequest, "key-refused")
	assert.Panics(t, func() { open.post("Status", "0") })
	assertProblem(t, s.post(), http.StatusInternalServerError, "outcome-unknown")
	s.assertRuns(0)
}

func TestExpiringKeyKeptForever(t *testing.T) {
	s := setup{opts: idemhttp.Options{TTL: idemstore.Forever, CheckKey: func(string, string) (time.Time, error) {
		return time.Now().Add(time.Hour), nil
	}}}.start(t, direct)
	s.post()
	assert.Equal(t, idemstore.Forever, s.record().TTL)
}

func TestNoteOverTheLimit(t *testing.T) {
	s := setup{opts: idemhttp.Options{Note: func(r *http.Request) []byte { return []byte(r.Header.Get("Note")) }}}.start(t, direct)
	atLimit := strings.Repeat("n", 4096)
	assertProblem(t, s.post("Note", atLimit+"n"), http.StatusInternalServerError, "note-too-large")
	assert.Contains(t, s.log.String(), "4097 bytes")
	s.assertNothingClaimed()
	assertReplay(t, s.post("Note", atLimit), s.post("Note", atLimit+"n"))
	assert.Empty(t, s.record().Note)
}

func TestWriteErrorChoosesTheStatus(t *testing.T) {
	s := setup{opts: idemhttp.Options{WriteError: func(w http.ResponseWriter, _ *http.Request, p idemhttp.Problem) {
		http.Error(w, p.Title, http.StatusBadRequest)
	}}}.start(t, http1)
	require.NoError(t, s.store.Close())
	got := s.post()
	assert.Equal(t, http.StatusBadRequest, got.status)
	assert.Equal(t, "The request cannot be recorded\n", got.body)
	assert.Equal(t, "1", got.header.Get("Retry-After"))
}
