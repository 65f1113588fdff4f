package httpcases

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore/idemhttp"
)

func (s trial) charging(status int) Action {
	return func(*http.Request, http.Header) Answer { return Answer{status, s.Charge()} }
}

func replayed(status int) func(*testing.T, trial) {
	return func(t *testing.T, s trial) {
		s.Serve(s.mount(nil, s.charging(status)))
		first := s.Pay()
		assert.Equal(t, status, first.Status)
		assert.Contains(t, first.Body, "receipt 1")
		AssertReplay(t, first, s.Pay())
	}
}

func silence(t *testing.T, s trial) {
	s.Serve(s.mount(&idemhttp.Options{Wait: time.Minute}, func(_ *http.Request, header http.Header) Answer {
		header.Set("Receipt", s.Charge())
		return Answer{}
	}))
	first, again := s.Pay(), s.Pay()
	assert.Equal(t, http.StatusOK, first.Status)
	AssertReplay(t, first, again)
	assert.Equal(t, []string{"receipt 1"}, first.Header["Receipt"])
	assert.Equal(t, []string{"receipt 1"}, again.Header["Receipt"])
}

func release(t *testing.T, s trial) {
	var admitted atomic.Bool
	s.Serve(s.mount(nil, func(*http.Request, http.Header) Answer {
		if !admitted.Swap(true) {
			return Answer{http.StatusTooManyRequests, "slow down"}
		}
		return Answer{http.StatusCreated, s.Charge()}
	}))
	assert.Equal(t, http.StatusTooManyRequests, s.Pay().Status)
	assert.Equal(t, http.StatusCreated, s.Pay().Status)
}

func releaseAfterStep(t *testing.T, s trial) {
	var admitted atomic.Bool
	s.Serve(s.mount(nil, func(r *http.Request, _ http.Header) Answer {
		receipt, err := s.ChargeInStep(r.Context(), nil)
		assert.NoError(t, err)
		if !admitted.Swap(true) {
			return Answer{http.StatusTooManyRequests, "slow down"}
		}
		return Answer{http.StatusCreated, receipt}
	}))
	assert.Equal(t, http.StatusTooManyRequests, s.Pay().Status)
	assert.Equal(t, "receipt 1", s.Pay().Body)
}

// awaitConflict returns once another caller has met the running claim.
func (s trial) awaitConflict(ctx context.Context) {
	for {
		if stats, err := s.Store.Stats(ctx); err != nil || stats.Conflicts > 0 {
			return
		}
		time.Sleep(time.Millisecond)
	}
}

func duplicateWaits(t *testing.T, s trial) {
	duplicate := make(chan Reply, 1)
	s.Serve(s.mount(&idemhttp.Options{Wait: time.Minute}, func(r *http.Request, _ http.Header) Answer {
		go func() { duplicate <- s.Pay() }()
		s.awaitConflict(r.Context())
		return Answer{http.StatusPaymentRequired, s.Charge()}
	}))
	first := s.Pay()
	assert.Equal(t, http.StatusPaymentRequired, first.Status)
	AssertReplay(t, first, <-duplicate)
}

// A crash, or another replica, finds whatever a commit has left. So there must be no interim answer.
func firstCommitIsFinal(t *testing.T, s trial) {
	s.Serve(s.mount(nil, s.charging(http.StatusPaymentRequired)))
	assert.Equal(t, http.StatusPaymentRequired, s.Pay().Status)
	stats, err := s.Store.Stats(t.Context())
	require.NoError(t, err)
	assert.EqualValues(t, 1, stats.Begins)
	assert.EqualValues(t, 1, stats.Completed)
}

func ownResult(t *testing.T, s trial) {
	s.Serve(s.mount(nil, func(r *http.Request, _ http.Header) Answer {
		receipt := s.Charge()
		result := idemhttp.Result(http.StatusPaymentRequired, nil, []byte(strings.ToUpper(receipt)))
		assert.NoError(t, idemhttp.ClaimFrom(r.Context()).Complete(result))
		return Answer{http.StatusPaymentRequired, receipt}
	}))
	assert.Contains(t, s.Pay().Body, "receipt 1")
	again := s.Pay()
	assert.Equal(t, http.StatusPaymentRequired, again.Status)
	assert.Equal(t, "RECEIPT 1", again.Body)
}

func anotherBody(t *testing.T, s trial) {
	s.Serve(s.mount(nil, s.charging(http.StatusCreated)))
	first := s.Send(s.Request("/pay", `{"amount":5,"currency":"eur"}`))
	AssertReplay(t, first, s.Send(s.Request("/pay", `{"currency":"eur", "amount":5}`)))
	assert.Equal(t, http.StatusUnprocessableEntity, s.Send(s.Request("/pay", `{"amount":6}`)).Status)
}

func keyIsHidden(t *testing.T, s trial) {
	s.Serve(s.mount(&idemhttp.Options{StripKey: true}, func(r *http.Request, _ http.Header) Answer {
		return Answer{http.StatusCreated, s.Charge() + r.Header.Get(KeyHeader)}
	}))
	assert.Equal(t, "receipt 1", s.Pay().Body)
}

func ownErrorFormat(t *testing.T, s trial) {
	opts := &idemhttp.Options{RequireKey: true, WriteError: func(w http.ResponseWriter, _ *http.Request, p idemhttp.Problem) {
		w.Header().Set("Content-Type", "application/xml")
		fmt.Fprintf(w, "<fault>%s</fault>", p.Type)
	}}
	s.Serve(s.mount(opts, s.charging(http.StatusCreated)))
	xml := http.Header{"Content-Type": {"application/xml"}}
	AssertSame(t, Reply{http.StatusBadRequest, xml, "<fault>urn:idemstore:problem:key-missing</fault>"}, s.PayWithoutKey())
	s.Pay()
	reused := s.Send(s.Request("/pay", "more"))
	AssertSame(t, Reply{http.StatusUnprocessableEntity, xml, "<fault>urn:idemstore:problem:key-reused</fault>"}, reused)
}

// The client sends all of a body that no socket buffer holds, and only then reads.
func refusalArrives(t *testing.T, s trial) {
	s.Serve(s.mount(nil, s.charging(http.StatusCreated)))
	conn, err := Dial(s.Server)
	require.NoError(t, err)
	defer conn.Close()
	r := s.Request("/pay", strings.Repeat("x", 12<<20))
	r.Close = true
	require.NoError(t, r.Write(conn))
	resp, err := http.ReadResponse(bufio.NewReader(conn), r)
	require.NoError(t, err)
	defer resp.Body.Close()
	assert.Equal(t, http.StatusRequestEntityTooLarge, resp.StatusCode)
	assert.Equal(t, http.StatusCreated, s.Pay().Status)
}

func largeUpload(t *testing.T, s trial) {
	upload := strings.Repeat("0123456789", 200_000)
	s.Serve(s.mount(&idemhttp.Options{MaxBodySize: 4 << 20}, func(r *http.Request, _ http.Header) Answer {
		body, err := io.ReadAll(r.Body)
		assert.NoError(t, err)
		assert.True(t, string(body) == upload)
		return Answer{http.StatusCreated, s.Charge()}
	}))
	AssertReplay(t, s.Send(s.Request("/pay", upload)), s.Send(s.Request("/pay", upload)))
	assert.Equal(t, http.StatusUnprocessableEntity, s.Send(s.Request("/pay", upload+"0")).Status)
}
