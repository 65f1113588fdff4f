package idemhttp_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore/idemhttp"
	"github.com/idemstore/idemstore/internal/httpcases"
)

// dial opens a connection and sends the head of a request on it.
func (s *service) dial(fields ...string) (net.Conn, *bufio.Reader) {
	conn, err := httpcases.Dial(s.server)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = conn.Close() })
	fmt.Fprintf(conn, "POST / HTTP/1.1\r\nHost: shop\r\nAccount: acme\r\n%s\r\n\r\n", strings.Join(fields, "\r\n"))
	return conn, bufio.NewReader(conn)
}

func readReply(t *testing.T, from *bufio.Reader) reply {
	resp, err := http.ReadResponse(from, nil)
	require.NoError(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return reply{status: resp.StatusCode, header: resp.Header, body: string(body)}
}

// uploadSlowly takes nearly as long as a refused client may, in pauses and in all. It is for a synctest bubble.
func uploadSlowly(conn net.Conn, body []byte) error {
	for part := range slices.Chunk(body, 6<<20) {
		time.Sleep(900 * time.Millisecond)
		if _, err := conn.Write(part); err != nil {
			return err
		}
	}
	return nil
}

// The client sends all of a body that no socket buffer holds, and only then reads.
func TestRefusalReachesAClientThatKeepsSending(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		body := make([]byte, 16<<20)
		s := setup{}.start(t, inMemory)
		for _, field := range []string{"Connection: close", "Expect: 100-continue", "Connection: keep-alive"} {
			for key, status := range map[string]int{theKey: http.StatusRequestEntityTooLarge, `"`: http.StatusBadRequest} {
				conn, replies := s.dial(field, keyHeader+": "+key, "Content-Length: "+strconv.Itoa(len(body)))
				require.NoError(t, uploadSlowly(conn, body), field)
				assert.Equal(t, status, readReply(t, replies).status, field)
			}
		}
		conn, replies := s.dial("Connection: close", keyHeader+": k", "Transfer-Encoding: chunked")
		_, err := fmt.Fprintf(conn, "%x\r\n%s\r\n0\r\n\r\n", len(body), body)
		require.NoError(t, err)
		assertProblem(t, readReply(t, replies), http.StatusRequestEntityTooLarge, "body-too-large")
		s.assertNothingClaimed()
	})
}

func TestRefusalIsNotOvertakenByAReset(t *testing.T) {
	body := make([]byte, 16<<20)
	s := setup{}.start(t, http1)
	for {
		began := time.Now()
		conn, replies := s.dial("Connection: close", keyHeader+": k", "Content-Length: "+strconv.Itoa(len(body)))
		_, err := conn.Write(body)
		if err == nil {
			_, err = replies.Peek(1)
		}
		if err != nil && time.Since(began) >= time.Second {
			continue // The machine stalled, and the server was right to give up.
		}
		require.NoError(t, err)
		assertProblem(t, readReply(t, replies), http.StatusRequestEntityTooLarge, "body-too-large")
		return
	}
}

func TestRefusalBehindTimeoutHandler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := setup{outer: func(next http.Handler) http.Handler { return http.TimeoutHandler(next, time.Minute, "") }}.start(t, inMemory)
		for field, sent := range map[string]int{"Connection: close": 16 << 20, "Connection: keep-alive": 10, "Expect: 100-continue": 0} {
			conn, replies := s.dial(field, keyHeader+": k", "Content-Length: "+strconv.Itoa(16<<20))
			require.NoError(t, uploadSlowly(conn, make([]byte, sent)), field)
			assertProblem(t, readReply(t, replies), http.StatusRequestEntityTooLarge, "body-too-large")
		}
	})
}

func TestRefusedClientIsNotInvitedToUpload(t *testing.T) {
	s := setup{}.start(t, http1)
	_, replies := s.dial("Expect: 100-continue", keyHeader+": k", "Content-Length: 16000000")
	assertProblem(t, readReply(t, replies), http.StatusRequestEntityTooLarge, "body-too-large")
	rest, err := io.ReadAll(replies) // the server gives up on the body, and closes
	require.NoError(t, err)
	assert.Empty(t, rest)
}

func TestConnectionOutlivesASmallRefusal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := setup{}.start(t, inMemory)
		conn, replies := s.dial(keyHeader+`: "`, "Content-Length: 3")
		fmt.Fprint(conn, "tea")
		assertProblem(t, readReply(t, replies), http.StatusBadRequest, "key-invalid")
		require.NoError(t, s.order().Write(conn))
		assert.Equal(t, "run 1: tea", readReply(t, replies).body)
	})
}

func TestBodyThatStalls(t *testing.T) {
	overBothProtocols(t, func(t *testing.T, p protocol) {
		s := setup{outer: before(func(w http.ResponseWriter, _ *http.Request) {
			assert.NoError(t, http.NewResponseController(w).SetReadDeadline(time.Now()))
		})}.start(t, p)
		body, sender := io.Pipe()
		defer sender.Close()
		r := s.order()
		r.Body, r.ContentLength = body, -1
		assertProblem(t, s.do(r), http.StatusRequestTimeout, "body-timeout")
		s.assertNothingClaimed()
	})
}

func TestResponseOfTheWrongLengthIsNotKept(t *testing.T) {
	for _, length := range []string{"2", "9", "four"} {
		s := setup{handler: func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", length)
			fmt.Fprint(w, "body")
		}}.start(t, direct)
		s.post()
		assert.Empty(t, s.record().Result)
		assertProblem(t, s.post(), http.StatusGone, "response-not-kept")
		s.assertRuns(1)
	}

	const storedByTheFirstRelease = "idemhttp\x01\xc8\x01\x00\x01\x0eContent-Length\x00\x01\x019\x00\x00\x04body"
	s := setup{}.start(t, direct)
	claim, _, err := s.store.Begin(t.Context(), idemhttp.StoreKey("acme", theKey))
	require.NoError(t, err)
	require.NoError(t, claim.Complete([]byte(storedByTheFirstRelease)))
	assertProblem(t, s.post(), http.StatusGone, "response-not-kept")
	assert.Empty(t, s.log.String())
}

func TestLengthOfAResponseWithoutABody(t *testing.T) {
	for method, status := range map[string]int{http.MethodHead: http.StatusOK, http.MethodPost: http.StatusNotModified} {
		s := setup{opts: idemhttp.Options{Methods: []string{method}}, handler: func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "9")
			w.WriteHeader(status)
		}}.start(t, http1)
		assertReplay(t, s.do(s.request(method, "/", "")), s.do(s.request(method, "/", "")))
	}
}

func TestFieldsThatAreNotTrueOfAReplay(t *testing.T) {
	const date = "Mon, 01 Jan 2001 00:00:00 GMT"
	s := setup{
		opts: idemhttp.Options{ReleaseStatuses: []int{}},
		outer: before(func(w http.ResponseWriter, r *http.Request) {
			w.Header()["Connection"] = r.Header["Hop"]
		}),
		handler: func(w http.ResponseWriter, r *http.Request) {
			for _, name := range []string{"Retry-After", "First-Hop", "Second-Hop", "Proxy-Authenticate", "Upgrade"} {
				w.Header().Set(name, "7")
			}
			w.Header().Set("Date", date)
			answerAsAsked(w, r)
		},
	}.start(t, http1)
	for status, kept := range map[string]string{"202": "Retry-After", "503": "", "407": "Proxy-Authenticate", "426": "Upgrade"} {
		assert.Equal(t, date, s.post(keyHeader, status, "Status", status, "Hop", "first-hop").header.Get("Date"))
		again := s.post(keyHeader, status, "Hop", "second-hop").header
		assert.NotEqual(t, date, again.Get("Date"))
		for _, name := range []string{"Retry-After", "First-Hop", "Second-Hop", "Proxy-Authenticate", "Upgrade"} {
			assert.Equal(t, name == kept, again.Get(name) == "7", "%s in a %s", name, status)
		}
	}
}

func TestStripKey(t *testing.T) {
	store := openStore(t, nil)
	stripping := idemhttp.Middleware(store, account, &idemhttp.Options{StripKey: true})
	s := setup{
		store: store,
		opts:  idemhttp.Options{RequireKey: true, Methods: []string{http.MethodPost, http.MethodPut}},
		outer: func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				stripping(next).ServeHTTP(w, r)
				assert.Equal(t, r.Method, r.Header.Get(keyHeader), "outer middleware still sees the key")
			})
		},
		handler: func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, r.Header[keyHeader], r.Header["X-Idempotency-Key"])
		},
	}.start(t, direct)
	for _, method := range []string{http.MethodPost, http.MethodPut} {
		send := func() reply { return s.do(s.request(method, "/", "", keyHeader, method, "X-Idempotency-Key", method)) }
		first := send()
		assert.Equal(t, "[] []", first.body)
		assertReplay(t, first, send())
	}
}

func TestOuterMiddlewareSeesTheRoute(t *testing.T) {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /orders/{id}/{rest...}", func(_ http.ResponseWriter, r *http.Request) { r.FormValue("item") })
	var seen []string
	s := setup{handler: mux.ServeHTTP, outer: func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			next.ServeHTTP(w, r)
			seen = []string{r.Pattern, r.PathValue("id"), r.PathValue("rest"), r.PostForm.Get("item")}
		})
	}}.start(t, direct)
	for _, key := range []string{"", theKey} {
		s.do(s.request(http.MethodPost, "/orders/17/a/b", "item=tea", keyHeader, key, "Content-Type", "application/x-www-form-urlencoded"))
		assert.Equal(t, []string{"POST /orders/{id}/{rest...}", "17", "a/b", "tea"}, seen)
	}
}

type closeNotifier interface{ CloseNotify() <-chan bool }

func TestWriterOffersWhatTheRealOneDoes(t *testing.T) {
	overBothProtocols(t, func(t *testing.T, p protocol) {
		s := setup{handler: func(w http.ResponseWriter, r *http.Request) {
			assert.Empty(t, w.(closeNotifier).CloseNotify())
			_, _ = w.(io.StringWriter).WriteString("a")
			if p == http1 {
				_, _ = w.(io.ReaderFrom).ReadFrom(r.Body)
			} else {
				fmt.Fprint(w, w.(http.Pusher).Push("/a.css", nil))
			}
		}}.start(t, p)
		plain, first := s.post(keyHeader, ""), s.post()
		assert.Equal(t, plain.body, first.body)
		assertReplay(t, first, s.post())
	})
}

func TestCloseNotifyFiresOnceTheResponseIsPastStoring(t *testing.T) {
	requests := make(chan *http.Request, 1)
	s := setup{
		opts:  idemhttp.Options{MaxResponseSize: 100},
		outer: before(func(_ http.ResponseWriter, r *http.Request) { requests <- r }),
		handler: func(w http.ResponseWriter, _ *http.Request) {
			gone := w.(closeNotifier).CloseNotify()
			flush(w)
			<-(<-requests).Context().Done()
			assert.Empty(t, gone)
			_, _ = w.Write(make([]byte, 101))
			<-gone
		},
	}.start(t, http1)
	resp, err := s.server.Client().Do(s.order())
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	s.settle()
	assertProblem(t, s.post(), http.StatusGone, "response-not-kept")
}
