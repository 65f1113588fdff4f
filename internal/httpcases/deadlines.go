package httpcases

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idemhttp"
)

// Timeout is a request's deadline. Use it under [Simulate], where it cannot pass before the claim is made.
const Timeout = 3 * time.Second

// withDeadline sends status once next has returned after the deadline, or nothing if status is 0.
func withDeadline(next http.Handler, status int) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), Timeout)
		defer cancel()
		next.ServeHTTP(w, r.WithContext(ctx))
		if ctx.Err() != nil && status != 0 {
			w.WriteHeader(status)
		}
	})
}

func (s trial) chargeAndGiveUp(r *http.Request, header http.Header) Answer {
	header.Set("Receipt", s.Charge())
	<-r.Context().Done()
	return Answer{}
}

func (s trial) assertInterrupted(t *testing.T) {
	assert.Equal(t, idemstore.Interrupted, s.Settled().State)
	AssertUnknown(t, s.Pay())
}

func outerAnswersDeadline(t *testing.T, s trial) {
	s.Serve(withDeadline(s.mount(nil, s.chargeAndGiveUp), http.StatusGatewayTimeout))
	if s.router.Native {
		AssertUnknown(t, s.Pay())
	} else {
		assert.Equal(t, http.StatusGatewayTimeout, s.Pay().Status)
	}
	s.assertInterrupted(t)
}

func nobodyAnswersDeadline(t *testing.T, s trial) {
	s.Serve(withDeadline(s.mount(&idemhttp.Options{AnswerAtDeadline: !s.router.Native}, s.chargeAndGiveUp), 0))
	AssertUnknown(t, s.Pay())
	s.assertInterrupted(t)
}

func timeoutHandler(t *testing.T, s trial) {
	s.Serve(http.TimeoutHandler(s.mount(nil, s.chargeAndGiveUp), Timeout, ""))
	assert.Equal(t, http.StatusServiceUnavailable, s.Pay().Status)
	s.assertInterrupted(t)
}

func lateAnswer(t *testing.T, s trial) {
	s.Serve(withDeadline(s.mount(nil, func(r *http.Request, _ http.Header) Answer {
		<-r.Context().Done()
		return Answer{http.StatusOK, s.Charge()}
	}), http.StatusGatewayTimeout))
	first := s.Pay()
	assert.Equal(t, "receipt 1", first.Body)
	AssertReplay(t, first, s.Pay())
}

func stopping(t *testing.T, s trial) {
	s.Serve(s.mount(nil, func(r *http.Request, header http.Header) Answer {
		s.Stop()
		return s.chargeAndGiveUp(r, header)
	}))
	AssertUnknown(t, s.Pay())
	assert.Equal(t, idemstore.Interrupted, s.Settled().State)
}

func storeShutsDown(t *testing.T, s trial) {
	s.Serve(s.mount(nil, s.charging(http.StatusPaymentRequired)))
	first := s.Pay()

	running, _, err := s.Store.Begin(t.Context(), "keeps the store open")
	require.NoError(t, err)
	closed := make(chan error, 1)
	go func() { closed <- s.Store.Shutdown(t.Context()) }()
	for err == nil {
		_, _, err = idemstore.Do(t.Context(), s.Store, "probe", func(context.Context, *idemstore.Claim) (int, error) { return 0, nil }, idemstore.WithForce())
	}
	require.ErrorIs(t, err, idemstore.ErrClosed)

	AssertReplay(t, first, s.Pay())
	another := s.Request("/pay", "")
	another.Header.Set(KeyHeader, "another")
	resp, err := s.Server.Client().Do(another)
	require.NoError(t, err)
	defer resp.Body.Close()
	assert.Equal(t, http.StatusServiceUnavailable, resp.StatusCode)
	assert.Equal(t, "1", resp.Header.Get("Retry-After"))
	assert.True(t, resp.Close, "the retry must be free to reach another server")

	require.NoError(t, running.Abort())
	assert.NoError(t, <-closed)
}
