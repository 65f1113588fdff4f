package integration

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/go-resty/resty/v2"
	"github.com/stretchr/testify/assert"

	"github.com/idemstore/idemstore/idemhttp"
	"github.com/idemstore/idemstore/internal/httpcases"
)

func TestRetriesThatAreSpelledDifferently(t *testing.T) {
	fields := map[string]string{}
	for i := range 12 {
		fields[fmt.Sprint("field", i)] = fmt.Sprint(i)
	}
	for name, build := range map[string]func(r *resty.Request, attempt int) *resty.Request{
		"query": func(r *resty.Request, _ int) *resty.Request {
			r.URL = "/pay?" + joinInMapOrder(fields)
			return r
		},
		"form": func(r *resty.Request, _ int) *resty.Request {
			return r.SetHeader("Content-Type", "application/x-www-form-urlencoded").SetBody(joinInMapOrder(fields))
		},
		"multipart": func(r *resty.Request, _ int) *resty.Request { return r.SetMultipartFormData(fields) },
		"gzip": func(r *resty.Request, attempt int) *resty.Request {
			var body bytes.Buffer
			w := gzip.NewWriter(&body)
			w.ModTime = time.Unix(int64(1+attempt), 0)
			fmt.Fprint(w, `{"amount":5}`)
			assert.NoError(t, w.Close())
			return r.SetHeader("Content-Type", "application/json").SetHeader("Content-Encoding", "gzip").SetBody(body.Bytes())
		},
	} {
		for _, derived := range []bool{false, true} {
			t.Run(fmt.Sprint(name, "/derived=", derived), func(t *testing.T) {
				s := httpcases.NewShop(t)
				guard := guardOf(s, &idemhttp.Options{DeriveKey: derived, Wait: time.Minute})
				s.Serve(guard(plainHandler(func(*http.Request, http.Header) httpcases.Answer {
					return httpcases.Answer{Status: http.StatusCreated, Text: s.Charge()}
				})))
				var retries sync.WaitGroup
				for attempt := range 20 {
					retries.Go(func() {
						r := resty.NewWithClient(s.Server.Client()).SetBaseURL(s.Server.URL).R().SetHeader(httpcases.KeyHeader, httpcases.Key)
						r.URL = "/pay"
						if derived {
							r.Header.Del(httpcases.KeyHeader)
						}
						r = build(r, attempt)
						resp, err := r.Post(r.URL)
						assert.NoError(t, err)
						assert.Equal(t, "receipt 1", resp.String())
					})
				}
				retries.Wait()
				s.AssertCharges(1)
			})
		}
	}
}

func joinInMapOrder(fields map[string]string) string {
	var text []byte
	for name, value := range fields {
		text = fmt.Appendf(text, "&%s=%s", name, value)
	}
	return string(text[1:])
}

func TestPanicWithResumeChargesOncePerCall(t *testing.T) {
	s := httpcases.NewShop(t)
	s.Serve(guardOf(s, &idemhttp.Options{Resume: true})(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		claim := idemhttp.ClaimFrom(r.Context())
		switch {
		case claim == nil:
		case claim.Resumed():
			_, _ = io.WriteString(w, "resumed")
		default:
			panic(s.Charge())
		}
	})))
	s.PayWithoutKey() // leaves an idle connection, on which the transport would resend
	httpcases.AssertUnknown(t, s.Pay())
	assert.Equal(t, "resumed", s.Pay().Body)
	s.AssertCharges(1)
}
