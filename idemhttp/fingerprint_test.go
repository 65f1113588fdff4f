package idemhttp_test

import (
	"compress/gzip"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore/idemhttp"
)

type payload struct{ contentType, body string }

// parts returns a multipart body. Each part is its header, an empty line and its content.
func parts(boundary string, each ...string) payload {
	var body strings.Builder
	for _, part := range each {
		fmt.Fprintf(&body, "--%s\r\n%s\r\n", boundary, part)
	}
	return payload{"multipart/form-data; boundary=" + boundary, body.String() + "--" + boundary + "--\r\n"}
}

func file(name, content string) string {
	return "Content-Disposition: form-data; name=\"f\"; filename=\"" + name + "\"\r\n\r\n" + content
}

func field(name, value string) string {
	return "Content-Disposition: form-data; name=\"" + name + "\"\r\n\r\n" + value
}

func mixed(p payload) payload {
	return payload{strings.Replace(p.contentType, "form-data", "mixed", 1), p.body}
}

func nest(boundary string, depth int, part string) payload {
	for range depth - 1 {
		inner := parts(boundary, part)
		part, boundary = "Content-Type: "+inner.contentType+"\r\n\r\n"+inner.body, "x"+boundary
	}
	return parts(boundary, part)
}

func TestBodyComparison(t *testing.T) {
	const json, form = "application/json", "application/x-www-form-urlencoded"
	a, b := file("a", "1"), file("b", "2")
	multi := parts("B").contentType
	const falseEnd = "--B\r\n\r\nthe last line is --B--\r\n--B\r\n"
	s := setup{opts: idemhttp.Options{IgnoreFields: []string{"meta.sent_at"}}}.start(t, http1)
	for name, c := range map[string]struct {
		first, again payload
		same         bool
	}{
		"JSON respelled":        {payload{json, `{"a":1,"b":"é"}`}, payload{"Application/JSON; charset=utf-8", "\uFEFF{\r\n\"b\": \"\\u00e9\", \"a\": 1.0}"}, true},
		"JSON suffix":           {payload{"application/merge-patch+json", `{"a":1}`}, payload{"application/merge-patch+json", `{ "a":1 }`}, true},
		"JSON unlabelled":       {payload{"", ` {"a":1}`}, payload{form, `{ "a":1 }`}, true},
		"JSON ignored field":    {payload{json, `{"meta":{"sent_at":1}}`}, payload{json, `{"meta":{"sent_at":2}}`}, true},
		"JSON other field":      {payload{json, `{"sent_at":1}`}, payload{json, `{"sent_at":2}`}, false},
		"JSON last digit":       {payload{json, `9007199254740992`}, payload{json, `9007199254740993`}, false},
		"JSON uploaded as file": {payload{"application/octet-stream", `{"a":1}`}, payload{"application/octet-stream", `{ "a":1 }`}, false},
		"unlabelled number":     {payload{"", `1.10`}, payload{"", `1.1`}, false},
		"malformed JSON":        {payload{json, `{"a":`}, payload{json, `{"a":`}, true},
		"malformed, respelled":  {payload{json, `{"a":`}, payload{json, `{ "a":`}, false},
		"repeated member":       {payload{json, `{"a":1,"a":2}`}, payload{json, `{"a":3,"a":2}`}, false},
		"JSON nested too deep":  {payload{json, strings.Repeat("[", 1<<20)}, payload{json, strings.Repeat("[", 1<<20)}, true},
		"form reordered":        {payload{form, "a=1&b=2"}, payload{form, "b=2&a=1"}, true},
		"form, one name":        {payload{form, "a=1&b=2&a=3"}, payload{form, "b=2&a=1&a=3"}, true},
		"form, values swapped":  {payload{form, "a=1&b=2&a=3"}, payload{form, "a=3&b=2&a=1"}, false},
		"form, name escaped":    {payload{form, "a+b=1&%61%20b=2"}, payload{form, "%61%20b=2&a+b=1"}, false},
		"form, bad escape":      {payload{form, "a=%z&b=2"}, payload{form, "b=2&a=%z"}, false},
		"form, semicolon":       {payload{form, "a=1;b=3&b=2"}, payload{form, "b=2&a=1;b=3"}, false},
		"text like a form":      {payload{"text/plain", "a=1&b=2"}, payload{"text/plain", "b=2&a=1"}, false},
		"fields reordered":      {parts("B", field("x", "1"), a, b), parts("C", a, field("x", "1"), b), true},
		"fields' values":        {parts("B", field("x", "1"), field("y", "2")), parts("B", field("y", "1"), field("x", "2")), false},
		"field without a name":  {parts("B", field("x", "1"), a, "\r\n"), parts("B", a, field("x", "1"), "\r\n"), false},
		"mixed parts reordered": {mixed(parts("B", field("x", "1"), a)), mixed(parts("B", a, field("x", "1"))), false},
		"new boundary":          {parts("B", a, b), parts("C", a, b), true},
		"part's header order":   {parts("B", "A: 1\r\nB: 2\r\n\r\nx"), parts("C", "b: 2\r\na: 1\r\n\r\nx"), true},
		"part's content":        {parts("B", a, b), parts("B", file("a", "3"), b), false},
		"part's file name":      {parts("B", a), parts("B", file("c", "1")), false},
		"parts reordered":       {parts("B", a, b), parts("B", b, a), false},
		"part added":            {parts("B", a), parts("B", a, a), false},
		"nested boundaries":     {nest("B", 3, a), nest("C", 3, a), true},
		"nested content":        {nest("B", 3, a), nest("B", 3, b), false},
		"nested too deep":       {nest("B", 4, a), nest("C", 4, a), false},
		"boundary never used":   {payload{multi, "one --B--"}, payload{multi, "two --B--"}, false},
		"cut in a part":         {payload{multi, "--B\r\n" + a}, payload{multi, "--B\r\n" + b}, false},
		"bad part":              {payload{multi, "--B\r\nA: --B--\r\n\r\n1"}, payload{multi, "--B\r\nA: --B--\r\n\r\n2"}, false},
		"cut after a false end": {payload{multi, falseEnd + "A: 1\r\n"}, payload{multi, falseEnd + "A: 2\r\n"}, false},
		"no final line break":   {payload{multi, strings.TrimSpace(parts("B", a).body)}, parts("C", a), true},
		"line feeds alone":      {payload{multi, "--B\nA: 1\n\nx\n--B--"}, parts("C", "A: 1\r\n\r\nx"), true},
		"cut in a header":       {payload{multi, "--B\r\nA: 1\r\n"}, payload{multi, "--B\r\nA: 2\r\n"}, false},
	} {
		t.Run(name, func(t *testing.T) {
			send := func(p payload) reply {
				return s.do(s.request(http.MethodPost, "/", p.body, "Content-Type", p.contentType, keyHeader, strconv.Quote(name)))
			}
			first := send(c.first)
			require.True(t, strings.HasSuffix(first.body, ": "+c.first.body), "the handler gets the body as it was sent")
			if c.same {
				assertReplay(t, first, send(c.again))
			} else {
				assertProblem(t, send(c.again), http.StatusUnprocessableEntity, "key-reused")
			}
		})
	}
}

func TestQueryOrder(t *testing.T) {
	custom := idemhttp.Options{Fingerprint: func(_ *http.Request, body []byte) []byte { return body }}
	for _, opts := range []idemhttp.Options{{}, custom} {
		opts.DeriveKey = true
		for _, key := range []string{theKey, ""} {
			s := setup{opts: opts}.start(t, direct)
			send := func(query string) reply { return s.do(s.request(http.MethodPost, "/?"+query, "tea", keyHeader, key)) }
			first := send("to=b&id=1&id=2&amount=5")
			assertReplay(t, first, send("amount=5&id=1&id=2&to=b"))
			assertReplay(t, first, send("id=1&to=b&amount=5&id=2"))
			s.assertRuns(1)
			assert.Empty(t, send("to=b&id=2&id=1&amount=5").header.Get(replayed))
		}
	}
}

func gzipAt(t *testing.T, second int64, text string) string {
	var b strings.Builder
	w := gzip.NewWriter(&b)
	w.ModTime = time.Unix(second, 0)
	fmt.Fprint(w, text)
	require.NoError(t, w.Close())
	return b.String()
}

func TestCompressedRequests(t *testing.T) {
	const limit = 1 << 16
	padded := func(size int, document string) string { return strings.Repeat(" ", size-len(document)) + document }
	damaged := func(second int64) string { return gzipAt(t, second, `{"a":1}`) + "trailing bytes" }
	for name, c := range map[string]struct {
		first, again string
		same         bool
	}{
		"a second later":          {gzipAt(t, 1, `{"a":1,"b":2}`), gzipAt(t, 2, `{"b":2,"a":1}`), true},
		"ignored field":           {gzipAt(t, 1, `{"at":1}`), gzipAt(t, 2, `{"at":2}`), true},
		"other content":           {gzipAt(t, 1, `{"a":1}`), gzipAt(t, 1, `{"a":2}`), false},
		"at the limit":            {gzipAt(t, 1, padded(limit, "1")), gzipAt(t, 2, "1"), true},
		"over the limit":          {gzipAt(t, 1, padded(limit+1, "1")), gzipAt(t, 1, "1"), false},
		"over the limit, later":   {gzipAt(t, 1, padded(2*limit, "1")), gzipAt(t, 2, padded(2*limit, "1")), true},
		"differs after the limit": {gzipAt(t, 1, padded(2*limit, "1")), gzipAt(t, 1, padded(2*limit, "2")), false},
		"damaged":                 {damaged(1), damaged(2), false},
	} {
		for _, key := range []string{theKey, ""} {
			s := setup{opts: idemhttp.Options{DeriveKey: true, MaxBodySize: limit, IgnoreFields: []string{"at"}}}.start(t, direct)
			send := func(body string) reply {
				return s.do(s.request(http.MethodPost, "/", body, keyHeader, key, "Content-Type", "application/json", "Content-Encoding", "GZIP"))
			}
			assert.Equal(t, "run 1: "+c.first, send(c.first).body, name)
			assert.Equal(t, c.same, send(c.again).header.Get(replayed) == "true", name)
		}
	}
}

func TestComparingTakesLittleMemory(t *testing.T) {
	s := setup{handler: func(http.ResponseWriter, *http.Request) {}}.start(t, direct)
	for name, r := range map[string]*http.Request{
		"gzip": s.request(http.MethodPost, "/", strings.Repeat(gzipAt(t, 1, strings.Repeat("0", 1<<20)), 500), "Content-Encoding", "gzip"),
		"form": s.request(http.MethodPost, "/", strings.Repeat("b&a&", 1<<18), "Content-Type", "application/x-www-form-urlencoded"),
		"JSON": s.request(http.MethodPost, "/", "["+strings.Repeat("{},", 340_000)+"{}]"),
	} {
		r.Header.Set(keyHeader, name)
		assert.Less(t, allocatedBy(func() { assert.Equal(t, http.StatusOK, s.do(r).status) }), uint64(10<<20), name)
	}
}

func TestPathIsComparedAsSent(t *testing.T) {
	s := setup{outer: func(next http.Handler) http.Handler {
		mux := http.NewServeMux()
		mux.Handle("/v1/", http.StripPrefix("/v1", next))
		mux.Handle("/v2/", http.StripPrefix("/v2", next))
		return mux
	}}.start(t, direct)
	send := func(target string) reply { return s.do(s.request(http.MethodPost, target, "")) }
	assertReplay(t, send("/v1/a/b"), send("http://example.com/v1/a/b"))
	assertProblem(t, send("/v2/a/b"), http.StatusUnprocessableEntity, "key-reused")
	assertProblem(t, send("/v1/a%2Fb"), http.StatusUnprocessableEntity, "key-reused")
}

// A request that a test builds by hand has no body and no RequestURI.
func TestRequestThatNoServerRead(t *testing.T) {
	s := setup{}.start(t, direct)
	send := func(target string) reply {
		r, err := http.NewRequest(http.MethodPost, target, nil)
		require.NoError(t, err)
		r.Header = s.order().Header
		return s.do(r)
	}
	assertReplay(t, send("/a"), send("/a"))
	assertProblem(t, send("/b"), http.StatusUnprocessableEntity, "key-reused")
}

func TestUploadsLeaveNoTemporaryFiles(t *testing.T) {
	paths := make(chan string, 1)
	parse := func(_ http.ResponseWriter, r *http.Request) {
		require.NoError(t, r.ParseMultipartForm(0))
		f, _, err := r.FormFile("f")
		require.NoError(t, err)
		defer f.Close()
		path := f.(*os.File).Name()
		assert.FileExists(t, path)
		paths <- path
	}
	store := openStore(t, nil)
	for name, c := range map[string]setup{
		"handler":       {handler: parse},
		"applied twice": {handler: parse, store: store, outer: idemhttp.Middleware(store, account, nil)},
		"Fingerprint": {opts: idemhttp.Options{Fingerprint: func(r *http.Request, _ []byte) []byte {
			parse(nil, r)
			return nil
		}}},
	} {
		s := c.start(t, http1)
		upload := parts("B", file("a", "content"))
		s.do(s.request(http.MethodPost, "/", upload.body, "Content-Type", upload.contentType))
		s.server.Close() // waits for the request to end
		require.Len(t, paths, 1, name)
		assert.NoFileExists(t, <-paths, name)
	}
}
