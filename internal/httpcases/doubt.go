package httpcases

import (
	"context"
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idemhttp"
)

func afterStep(failure error, status int, want idemstore.State) func(*testing.T, trial) {
	return func(t *testing.T, s trial) {
		s.Serve(s.mount(nil, func(r *http.Request, _ http.Header) Answer {
			_, err := s.ChargeInStep(r.Context(), failure)
			return Answer{status, err.Error()}
		}))
		first := s.Pay()
		assert.Equal(t, status, first.Status)
		assert.Contains(t, first.Body, failure.Error())
		if want == idemstore.Interrupted {
			AssertUnknown(t, s.Pay())
		} else {
			AssertReplay(t, first, s.Pay())
		}
		assert.Equal(t, want, s.Settled().State)
	}
}

func stepPanics(t *testing.T, s trial) {
	s.Serve(s.mount(nil, func(r *http.Request, _ http.Header) Answer {
		ctx := r.Context()
		_, _ = idemstore.Step(ctx, idemhttp.ClaimFrom(ctx), "charge", func(context.Context) (string, error) { panic(s.Charge()) })
		return Answer{}
	}))
	assert.Equal(t, http.StatusInternalServerError, s.Pay().Status)
	AssertUnknown(t, s.Pay())
}

// failsAfterCharging charges in a step. Its first attempt then fails in a second step.
func (s trial) failsAfterCharging(fail func() error) Action {
	return func(r *http.Request, _ http.Header) Answer {
		ctx := r.Context()
		claim := idemhttp.ClaimFrom(ctx)
		receipt, err := s.ChargeInStep(ctx, nil)
		assert.NoError(s.t, err)
		_, err = idemstore.Step(ctx, claim, "ship", func(context.Context) (bool, error) {
			if claim.Resumed() {
				return true, nil
			}
			return false, fail()
		})
		if err != nil {
			return Answer{http.StatusBadGateway, err.Error()}
		}
		return Answer{http.StatusCreated, receipt}
	}
}

func resumedAfterDoubt(t *testing.T, s trial) {
	s.Serve(s.mount(&idemhttp.Options{Resume: true}, s.failsAfterCharging(func() error { return context.DeadlineExceeded })))
	assert.Equal(t, http.StatusBadGateway, s.Pay().Status)
	assert.Equal(t, "receipt 1", s.Pay().Body)
}

func resumedAfterPanic(t *testing.T, s trial) {
	s.Serve(s.mount(&idemhttp.Options{Resume: true}, s.failsAfterCharging(func() error { panic("boom") })))
	assert.Equal(t, http.StatusInternalServerError, s.Pay().Status)
	assert.Equal(t, "receipt 1", s.Pay().Body)
}

func note(t *testing.T, s trial) {
	readBody := func(r *http.Request) []byte {
		body, err := io.ReadAll(r.Body)
		assert.NoError(t, err)
		return body
	}
	s.Serve(s.mount(&idemhttp.Options{Note: readBody}, func(r *http.Request, _ http.Header) Answer {
		assert.Equal(t, "invoice 42", string(readBody(r)))
		_, err := s.ChargeInStep(r.Context(), context.DeadlineExceeded)
		return Answer{http.StatusBadGateway, err.Error()}
	}))
	pay := func() Reply { return s.Send(s.Request("/pay", "invoice 42")) }
	assert.Equal(t, http.StatusBadGateway, pay().Status)
	assert.Equal(t, http.StatusUnprocessableEntity, s.Send(s.Request("/pay", "invoice 43")).Status)

	claim, record, err := s.Store.Reclaim(t.Context(), idemhttp.StoreKey(Account, Key))
	require.NoError(t, err)
	assert.Equal(t, "invoice 42", string(record.Note))
	require.NoError(t, claim.Complete(idemhttp.Result(http.StatusCreated, nil, []byte("settled"))))
	assert.Equal(t, "settled", pay().Body)
}
