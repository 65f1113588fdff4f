// This program sends requests through the middleware, leaves their records in every state in the
// store that its argument names, and prints the requests. generate.sh runs it.
package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"time"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idemhttp"
)

type spelling struct {
	Query  string
	Header http.Header
	Body   []byte
}

type request struct {
	Path, Key, State string
	Custom           bool     // compared with Options.Fingerprint
	Sent, Respelled  spelling // the release saw only Sent
}

func gzipAt(second int64) []byte {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	w.ModTime = time.Unix(second, 0)
	fmt.Fprint(w, `{"amount":5}`)
	check(w.Close())
	return b.Bytes()
}

func formData(names ...string) []byte {
	var b []byte
	for _, name := range names {
		b = fmt.Appendf(b, "--B\r\nContent-Disposition: form-data; name=%q\r\n\r\n1\r\n", name)
	}
	return append(b, "--B--\r\n"...)
}

func main() {
	store, err := idemstore.Open(os.Args[1], &idemstore.Options{TTL: idemstore.Forever})
	check(err)
	form := http.Header{"Content-Type": {"application/x-www-form-urlencoded"}}
	multipart := http.Header{"Content-Type": {"multipart/form-data; boundary=B"}}
	gzipped := http.Header{"Content-Type": {"application/json"}, "Content-Encoding": {"gzip"}}
	var requests []request
	for _, shape := range []request{
		{Path: "/query", Sent: spelling{Query: "c=1&b=1&a=1"}, Respelled: spelling{Query: "b=1&c=1&a=1"}},
		{Path: "/sorted", Sent: spelling{Query: "a=1&b=1&c=1"}, Respelled: spelling{Query: "b=1&c=1&a=1"}},
		{Path: "/custom", Custom: true, Sent: spelling{Query: "c=1&b=1&a=1"}, Respelled: spelling{Query: "b=1&c=1&a=1"}},
		{Path: "/form", Sent: spelling{"", form, []byte("c=1&b=1&a=1")}, Respelled: spelling{"", form, []byte("b=1&c=1&a=1")}},
		{Path: "/multipart", Sent: spelling{"", multipart, formData("c", "b", "a")}, Respelled: spelling{"", multipart, formData("b", "c", "a")}},
		{Path: "/gzip", Sent: spelling{"", gzipped, gzipAt(1)}, Respelled: spelling{"", gzipped, gzipAt(2)}},
	} {
		for _, state := range []string{"completed", "interrupted", "aborted", "killed"} {
			keyed, derived := shape, shape
			keyed.State, derived.State = state, state
			keyed.Path += "/" + state + "/keyed"
			keyed.Key = keyed.Path
			derived.Path += "/" + state + "/derived"
			send(store, keyed)
			send(store, derived)
			requests = append(requests, keyed, derived)
		}
	}
	for _, r := range requests {
		check(json.NewEncoder(os.Stdout).Encode(r))
	}
	// The store is left open, as by a process that dies with requests running.
}

func send(store *idemstore.Store, c request) {
	opts := &idemhttp.Options{DeriveKey: true}
	if c.Custom {
		opts.Fingerprint = func(_ *http.Request, body []byte) []byte { return body }
	}
	done := make(chan struct{}, 1)
	handler := func(w http.ResponseWriter, r *http.Request) {
		claim := idemhttp.ClaimFrom(r.Context())
		_, err := idemstore.Step(r.Context(), claim, "charge", func(context.Context) (string, error) { return "old receipt", nil })
		check(err)
		switch c.State {
		case "interrupted":
			check(claim.Abandon())
		case "aborted":
			check(claim.Abort())
		case "killed":
			done <- struct{}{}
			select {}
		}
		fmt.Fprint(w, "old receipt")
	}
	r := httptest.NewRequest(http.MethodPost, c.Path+"?"+c.Sent.Query, bytes.NewReader(c.Sent.Body))
	for name, values := range c.Sent.Header {
		r.Header[name] = values
	}
	if c.Key != "" {
		r.Header.Set("Idempotency-Key", c.Key)
	}
	scope := func(*http.Request) string { return "acme" }
	go func() {
		idemhttp.Middleware(store, scope, opts)(http.HandlerFunc(handler)).ServeHTTP(httptest.NewRecorder(), r)
		done <- struct{}{}
	}()
	<-done
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
