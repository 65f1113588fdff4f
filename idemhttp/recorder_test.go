package idemhttp_test

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/textproto"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idemhttp"
)

// Each handler must look the same to a client with the middleware as without it, and again in a replay.
func TestHandlersBehaveAsWithoutTheMiddleware(t *testing.T) {
	for name, handler := range map[string]http.HandlerFunc{
		"nothing":      func(http.ResponseWriter, *http.Request) {},
		"guessed type": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>") },
		"type guessed at a flush": func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, "<ht")
			w.(http.Flusher).Flush()
			fmt.Fprint(w, "ml>")
		},
		"flush before the body": func(w http.ResponseWriter, _ *http.Request) {
			w.(http.Flusher).Flush()
			fmt.Fprint(w, "<html>")
		},
		"flush with a type": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			w.(http.Flusher).Flush()
			fmt.Fprint(w, "data: 1\n\n")
		},
		"suppressed type": func(w http.ResponseWriter, _ *http.Request) {
			w.Header()["Content-Type"] = nil
			fmt.Fprint(w, "<html>")
		},
		"no content": func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusNoContent)
			_, err := fmt.Fprint(w, "body")
			assert.ErrorIs(t, err, http.ErrBodyNotAllowed)
		},
		"outer fields changed": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Seen", w.Header().Get("Cache-Control"))
			w.Header().Set("Cache-Control", "private")
			w.Header().Add("Vary", "Accept")
			w.Header().Del("X-Frame-Options")
		},
		"declared trailer": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Trailer", "checksum, Unused")
			fmt.Fprint(w, "body")
			w.Header().Set("Checksum", "abc")
		},
		"undeclared trailer": func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, "body")
			w.(http.Flusher).Flush()
			w.Header().Set(http.TrailerPrefix+"Checksum", "abc")
		},
		"deadlines": func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body) // in full duplex, net/http leaves this to the handler
			rc, later := http.NewResponseController(w), time.Now().Add(time.Hour)
			fmt.Fprint(w, rc.SetReadDeadline(later), rc.SetWriteDeadline(later), rc.EnableFullDuplex(), rc.Flush())
		},
	} {
		t.Run(name, func(t *testing.T) {
			overBothProtocols(t, func(t *testing.T, p protocol) {
				s := setup{handler: handler, outer: before(func(w http.ResponseWriter, _ *http.Request) {
					w.Header().Set("Cache-Control", "no-cache")
					w.Header().Set("Vary", "Origin")
					w.Header().Set("X-Frame-Options", "DENY")
				})}.start(t, p)
				plain, first, again := s.post(keyHeader, ""), s.post(), s.post()
				assertReplay(t, plain, again)
				assertReplay(t, first, again)
				assert.Equal(t, plain.header["Content-Length"], first.header["Content-Length"])
				if strings.HasSuffix(name, "trailer") {
					assert.Equal(t, "abc", again.trailer.Get("Checksum"))
				}
				assert.Empty(t, s.log.String())
			})
		})
	}
}

func TestWritePastTheDeclaredLength(t *testing.T) {
	overBothProtocols(t, func(t *testing.T, p protocol) {
		s := setup{handler: func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "4")
			fmt.Fprint(w, "bo")
			fmt.Fprint(w, "dy")
			_, err := fmt.Fprintln(w)
			assert.ErrorIs(t, err, http.ErrContentLength)
		}}.start(t, p)
		first := s.post()
		assert.Equal(t, "body", first.body)
		assertReplay(t, first, s.post())
	})
}

func TestFlushReachesTheClientAtOnce(t *testing.T) {
	overBothProtocols(t, func(t *testing.T, p protocol) {
		g := newGate(t)
		s := setup{handler: func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, "not ")
			assert.NoError(t, http.NewResponseController(w).Flush())
			g.handler(w, r)
		}}.start(t, p)
		resp, err := s.server.Client().Do(s.order())
		require.NoError(t, err)
		defer resp.Body.Close()
		_, err = io.ReadFull(resp.Body, make([]byte, len("not ")))
		require.NoError(t, err)
		assertProblem(t, s.post(), http.StatusConflict, "in-progress")
		g.open()
		rest, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		assert.Equal(t, "done", string(rest))
		assert.Equal(t, "not done", s.post().body)
	})
}

func TestFlushSaysWhenItIsNotSupported(t *testing.T) {
	s := setup{
		outer: func(next http.Handler) http.Handler { return http.TimeoutHandler(next, time.Hour, "") },
		handler: func(w http.ResponseWriter, _ *http.Request) {
			assert.ErrorIs(t, http.NewResponseController(w).Flush(), http.ErrNotSupported)
			w.Header().Set("Too-Late", "1")
			fmt.Fprint(w, "<html>")
		},
	}.start(t, http1)
	assertReplay(t, s.post(), s.post())
}

func TestInformationalResponses(t *testing.T) {
	overBothProtocols(t, func(t *testing.T, p protocol) {
		g := newGate(t)
		s := setup{handler: func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Link", "</a.css>")
			w.WriteHeader(http.StatusEarlyHints)
			g.pass()
			w.Header().Del("Link")
			w.WriteHeader(http.StatusCreated)
		}}.start(t, p)
		var hints []string
		ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{Got1xxResponse: func(status int, h textproto.MIMEHeader) error {
			hints = append(hints, fmt.Sprint(status, h["Link"]))
			g.open()
			return nil
		}})
		first := s.do(s.order().WithContext(ctx))
		assert.Equal(t, http.StatusCreated, first.status)
		assert.NotContains(t, first.header, "Link")
		assertReplay(t, first, s.do(s.order().WithContext(ctx)))
		assert.Equal(t, []string{"103 [</a.css>]"}, hints)
	})
}

func TestSessionAndConnectionFieldsAreNotStored(t *testing.T) {
	private := []string{"Set-Cookie", "set-cookie", "Keep-Alive", "Proxy-Authenticate", "Upgrade", "X-Hop", http.TrailerPrefix + "Set-Cookie"}
	s := setup{handler: func(w http.ResponseWriter, _ *http.Request) {
		for _, name := range private {
			w.Header()[name] = []string{"secret"}
		}
		w.Header().Set("Connection", "x-hop, close")
		w.Header().Set("Location", "/orders/1")
	}}.start(t, direct)
	first := s.post()
	for _, name := range private {
		assert.Contains(t, first.header, name)
	}
	assert.Equal(t, http.Header{"Location": {"/orders/1"}, replayed: {"true"}}, s.post().header)
	assert.NotContains(t, string(s.record().Result), "secret")
}

func TestOuterFieldsBelongToEachRequest(t *testing.T) {
	overBothProtocols(t, func(t *testing.T, p protocol) {
		s := setup{
			outer: before(func(w http.ResponseWriter, r *http.Request) {
				id := r.Header.Get("Id")
				for _, name := range []string{"Untouched", "Overwritten", "Echoed", "Link", "Set-Cookie", "Content-Type"} {
					w.Header().Set(name, id)
				}
				w.Header().Set("Only-In-"+id, "1")
				if origin := r.Header.Get("Origin"); origin != "" {
					w.Header().Set("Access-Control-Allow-Origin", origin)
					w.Header().Set("Vary", "Origin")
				}
			}),
			handler: func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Overwritten", "stale")
				w.Header().Add("Echoed", r.Header.Get("Id"))
				w.Header().Add("Link", "</orders>")
				w.Header().Add("Set-Cookie", "stale")
				w.Header().Set("Access-Control-Allow-Origin", "stale")
				w.Header().Add("Vary", "Accept")
			},
		}.start(t, p)
		s.post("Id", "a")
		got := s.post("Id", "b", "Origin", "https://b.example").header
		got.Del("Date")
		assert.Equal(t, http.Header{
			"Untouched": {"b"}, "Overwritten": {"b"}, "Echoed": {"b"}, "Set-Cookie": {"b"}, "Only-In-B": {"1"},
			"Link": {"b", "</orders>"}, "Vary": {"Origin", "Accept"}, "Access-Control-Allow-Origin": {"https://b.example"},
			"Content-Type": {"a"}, "Content-Length": {"0"}, replayed: {"true"},
		}, got)
	})
}

func TestOuterFieldsThatComeAndGo(t *testing.T) {
	var outer http.Header
	s := setup{
		outer: before(func(w http.ResponseWriter, r *http.Request) {
			outer = w.Header()
			outer.Set("Trailer", "Id, Checksum")
			outer.Set("Id", r.Header.Get("Id"))
			if r.Header.Get("Id") == "a" {
				outer.Set("Cache-Control", "no-cache")
			}
		}),
		handler: func(w http.ResponseWriter, _ *http.Request) {
			outer.Add("Set-Cookie", "session") // as a library does that kept the outer writer
			w.Header().Add("Set-Cookie", "cart")
			w.Header().Set("Cache-Control", "private")
			fmt.Fprint(w, "body")
			w.Header().Set("Checksum", "abc")
		},
	}.start(t, http1)
	assert.Equal(t, []string{"session", "cart"}, s.post("Id", "a").header["Set-Cookie"])
	again := s.post("Id", "b")
	assert.Equal(t, "private", again.header.Get("Cache-Control"))
	assert.Equal(t, http.Header{"Id": {"b"}, "Checksum": {"abc"}}, again.trailer)
}

func compress(t *testing.T, coding, text string) string {
	var b bytes.Buffer
	var w io.WriteCloser = gzip.NewWriter(&b)
	if coding == "deflate" {
		w = zlib.NewWriter(&b)
	}
	fmt.Fprint(w, text)
	assert.NoError(t, w.Close())
	return b.String()
}

func encodedAs(coding, body string) setup {
	return setup{handler: func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		w.Header().Set("Content-Encoding", coding)
		w.Header().Set("Content-Length", strconv.Itoa(len(body)))
		w.Header().Set("ETag", `"encoded"`)
		w.WriteHeader(http.StatusCreated)
		fmt.Fprint(w, body)
	}}
}

func TestCompressedResponses(t *testing.T) {
	const accept = "Accept-Encoding"
	text := strings.Repeat("tea ", 5000)
	overBothProtocols(t, func(t *testing.T, p protocol) {
		for _, coding := range []string{"gzip", "deflate"} {
			s := encodedAs(coding, compress(t, coding, text)).start(t, p)
			first := s.post(accept, "gzip, deflate")
			for _, readable := range []string{coding, "*", "br, " + strings.ToUpper(coding) + " ; Q=0.5", "*;q=0, " + coding} {
				assertReplay(t, first, s.post(accept, readable))
			}
			for _, unreadable := range []string{"", "identity", "br", coding + ";q=0", "*, " + coding + ";q=0.000", "*;q=0, identity"} {
				plain := reply{status: http.StatusCreated, header: http.Header{"Content-Type": {"text/plain"}}, body: text}
				assertReplay(t, plain, s.post(accept, unreadable))
			}
			for _, nothing := range []string{"identity;q=0", "br, identity; q=0.0", "*;q=0"} {
				assertProblem(t, s.post(accept, nothing), http.StatusNotAcceptable, "encoding-unacceptable")
			}
			s.assertRuns(1)
		}

		s := encodedAs("deflate, gzip", compress(t, "gzip", compress(t, "deflate", "tea"))).start(t, p)
		s.post(accept, "*")
		assert.Equal(t, "tea", s.post(accept, "gzip").body)

		for coding, body := range map[string]string{"br": "opaque", "gzip": compress(t, "gzip", text)[:30]} {
			s := encodedAs(coding, body).start(t, p)
			first := s.post(accept, coding)
			assertProblem(t, s.post(), http.StatusNotAcceptable, "encoding-unacceptable")
			assertReplay(t, first, s.post(accept, coding))
		}

		s = encodedAs("br", "sent whatever the client accepts").start(t, p)
		assertReplay(t, s.post(), s.post())

		s = encodedAs("br", "").start(t, p)
		assertReplay(t, s.post(accept, "br"), s.post())
	})
}

type gzipWriter struct {
	http.ResponseWriter
	zw *gzip.Writer
}

func (w gzipWriter) Write(p []byte) (int, error) { return w.zw.Write(p) }

func TestCompressionOutsideTheMiddleware(t *testing.T) {
	s := setup{outer: func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Accept-Encoding") == "gzip" {
				w.Header().Set("Content-Encoding", "gzip")
				zw := gzip.NewWriter(w)
				defer zw.Close()
				w = gzipWriter{w, zw}
			}
			next.ServeHTTP(w, r)
		})
	}}.start(t, http1)
	first := s.post("Accept-Encoding", "gzip")
	assert.Equal(t, compress(t, "gzip", "run 1: tea"), first.body)
	assertReplay(t, first, s.post("Accept-Encoding", "gzip"))
	plain := s.post()
	assert.Equal(t, "run 1: tea", plain.body)
	assert.NotContains(t, plain.header, "Content-Encoding")
}

func TestResponseOverTheLimit(t *testing.T) {
	overBothProtocols(t, func(t *testing.T, p protocol) {
		for _, c := range []struct{ store, option int }{{1000, 0}, {0, 1000}, {1000, 1 << 20}} {
			s := setup{
				store: openStore(t, &idemstore.Options{MaxResultSize: c.store}),
				opts:  idemhttp.Options{MaxResponseSize: c.option},
				handler: func(w http.ResponseWriter, r *http.Request) {
					w.WriteHeader(http.StatusCreated)
					_, err := io.CopyBuffer(w, struct{ io.Reader }{r.Body}, make([]byte, 300))
					assert.NoError(t, err)
				},
			}.start(t, p)
			// The stored form of this response takes 16 bytes beside its body.
			for size, kept := range map[int]bool{984: true, 985: false, 1001: false, 100_000: false} {
				body := strings.Repeat("0123456789", 10_000)[:size]
				send := func() reply { return s.do(s.request(http.MethodPost, "/", body, keyHeader, strconv.Itoa(size))) }
				first := send()
				assert.Equal(t, http.StatusCreated, first.status)
				assert.Equal(t, body, first.body)
				if kept {
					assertReplay(t, first, send())
				} else {
					assertProblem(t, send(), http.StatusGone, "response-not-kept")
				}
			}
			s.assertRuns(4)
			assert.Empty(t, s.log.String())
		}
	})
}

type countingWriter struct {
	http.ResponseWriter
	written int
}

func (w *countingWriter) Write(p []byte) (int, error) {
	w.written += len(p)
	return len(p), nil
}

func TestHugeResponseIsNotHeldInMemory(t *testing.T) {
	s := setup{opts: idemhttp.Options{MaxResponseSize: 100_000}, handler: func(w http.ResponseWriter, _ *http.Request) {
		_, err := io.CopyN(w, new(endless), 1<<30)
		assert.NoError(t, err)
	}}.start(t, direct)
	w := &countingWriter{ResponseWriter: httptest.NewRecorder()}
	assert.Less(t, allocatedBy(func() { s.handler.ServeHTTP(w, s.order()) }), uint64(4<<20))
	assert.Equal(t, 1<<30, w.written)
}

func TestSwitchingProtocolsIsNotReplayed(t *testing.T) {
	s := setup{handler: func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusSwitchingProtocols) }}.start(t, direct)
	assert.Equal(t, http.StatusSwitchingProtocols, s.post().status)
	assertProblem(t, s.post(), http.StatusGone, "response-not-kept")
	assert.Empty(t, s.log.String())
}

func TestHijack(t *testing.T) {
	for _, status := range []int{0, http.StatusSwitchingProtocols, http.StatusForbidden} {
		c := setup{handler: func(w http.ResponseWriter, _ *http.Request) {
			head := "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n"
			if status != 0 {
				w.Header().Set("Connection", "close") // or the retry may be sent on this connection
				if status == http.StatusSwitchingProtocols {
					w.Header().Set("Connection", "Upgrade")
				}
				w.Header().Set("Upgrade", "raw")
				w.Header().Set("Content-Length", "9")
				w.WriteHeader(status)
				head = ""
			}
			conn, _, err := http.NewResponseController(w).Hijack()
			if err != nil {
				fmt.Fprint(w, err)
				return
			}
			defer conn.Close()
			fmt.Fprint(conn, head, "raw bytes")
			_, err = fmt.Fprint(w, "too late")
			assert.ErrorIs(t, err, http.ErrHijacked)
			assert.ErrorIs(t, http.NewResponseController(w).Flush(), http.ErrHijacked)
		}}
		s := c.start(t, http1)
		assert.Equal(t, "raw bytes", s.post().body)
		s.settle()
		assertProblem(t, s.post(), http.StatusGone, "response-not-kept")
		s.assertRuns(1)
		assert.Empty(t, s.log.String())

		if status == 0 {
			s = c.start(t, http2)
			first := s.post()
			assert.Equal(t, http.ErrNotSupported.Error(), first.body)
			assertReplay(t, first, s.post())
		}
	}
}
