package integration

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	chimiddleware "github.com/go-chi/chi/v5/middleware"
	"github.com/go-resty/resty/v2"
	"github.com/stretchr/testify/assert"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idemhttp"
)

// timeout is long enough for a loaded machine to make a claim first.
const timeout = 2 * time.Second

// Every case must hold under every router, with exactly one charge.
var cases = map[string]func(*testing.T, *shop, router){
	"success":            replayed(http.StatusCreated),
	"decline":            replayed(http.StatusPaymentRequired),
	"failure":            replayed(http.StatusBadGateway),
	"silence":            silence,
	"release":            release,
	"chi's timeout":      givesUp(chimiddleware.Timeout(timeout), http.StatusGatewayTimeout),
	"TimeoutHandler":     givesUp(timeoutHandler, http.StatusServiceUnavailable),
	"late answer":        lateAnswer,
	"stopping":           stopping,
	"step times out":     afterStep(context.DeadlineExceeded, http.StatusBadGateway, idemstore.Interrupted),
	"step is pending":    afterStep(context.DeadlineExceeded, http.StatusAccepted, idemstore.Completed),
	"step fails cleanly": afterStep(errors.New("declined"), http.StatusBadGateway, idemstore.Completed),
	"step panics":        stepPanics,
	"resumed after 5xx":  resumedAfterDoubt,
	"duplicate waits":    duplicateWaits,
	"own result":         ownResult,
}

func TestCases(t *testing.T) {
	for routerName, mount := range routers {
		for caseName, test := range cases {
			t.Run(routerName+"/"+caseName, func(t *testing.T) {
				t.Parallel()
				s := newShop(t)
				test(t, s, mount)
				s.assertCharges(1)
			})
		}
	}
}

func replayed(status int) func(*testing.T, *shop, router) {
	return func(t *testing.T, s *shop, mount router) {
		s.serve(mount(s.guard(nil), func(context.Context, http.Header) answer { return answer{status, s.charge()} }))
		first := s.pay()
		assert.Equal(t, status, first.StatusCode())
		assert.Contains(t, first.String(), "receipt 1")
		assertReplay(t, first, s.pay())
	}
}

func silence(t *testing.T, s *shop, mount router) {
	s.serve(mount(s.guard(nil), func(_ context.Context, header http.Header) answer {
		header.Set("Receipt", s.charge())
		return answer{}
	}))
	first, again := s.pay(), s.pay()
	assert.Equal(t, http.StatusOK, first.StatusCode())
	assertReplay(t, first, again)
	assert.Equal(t, []string{"receipt 1"}, first.Header()["Receipt"])
	assert.Equal(t, []string{"receipt 1"}, again.Header()["Receipt"])
}

func release(t *testing.T, s *shop, mount router) {
	var admitted atomic.Bool
	s.serve(mount(s.guard(nil), func(context.Context, http.Header) answer {
		if !admitted.Swap(true) {
			return answer{http.StatusTooManyRequests, "slow down"}
		}
		return answer{http.StatusCreated, s.charge()}
	}))
	assert.Equal(t, http.StatusTooManyRequests, s.pay().StatusCode())
	assert.Equal(t, http.StatusCreated, s.pay().StatusCode())
}

func timeoutHandler(next http.Handler) http.Handler { return http.TimeoutHandler(next, timeout, "") }

func givesUp(outer middleware, status int) func(*testing.T, *shop, router) {
	return func(t *testing.T, s *shop, mount router) {
		s.serve(outer(mount(s.guard(nil), func(ctx context.Context, header http.Header) answer {
			header.Set("Receipt", s.charge())
			<-ctx.Done()
			return answer{}
		})))
		assert.Equal(t, status, s.pay().StatusCode())
		assert.Equal(t, idemstore.Interrupted, s.settledState())
		assertUnknown(t, s.pay())
	}
}

func lateAnswer(t *testing.T, s *shop, mount router) {
	s.serve(chimiddleware.Timeout(timeout)(mount(s.guard(nil), func(ctx context.Context, _ http.Header) answer {
		<-ctx.Done()
		return answer{http.StatusOK, s.charge()}
	})))
	first := s.pay()
	assert.Equal(t, "receipt 1", first.String())
	assertReplay(t, first, s.pay())
}

func stopping(t *testing.T, s *shop, mount router) {
	s.serve(mount(s.guard(nil), func(ctx context.Context, _ http.Header) answer {
		s.charge()
		s.stop()
		<-ctx.Done()
		return answer{}
	}))
	assertUnknown(t, s.pay())
	assert.Equal(t, idemstore.Interrupted, s.settledState())
}

func afterStep(failure error, status int, want idemstore.State) func(*testing.T, *shop, router) {
	return func(t *testing.T, s *shop, mount router) {
		s.serve(mount(s.guard(nil), func(ctx context.Context, _ http.Header) answer {
			_, err := s.chargeInStep(ctx, "charge", failure)
			return answer{status, err.Error()}
		}))
		first := s.pay()
		assert.Equal(t, status, first.StatusCode())
		assert.Contains(t, first.String(), failure.Error())
		if want == idemstore.Interrupted {
			assertUnknown(t, s.pay())
		} else {
			assertReplay(t, first, s.pay())
		}
		assert.Equal(t, want, s.settledState())
	}
}

func stepPanics(t *testing.T, s *shop, mount router) {
	s.serve(mount(s.guard(nil), func(ctx context.Context, _ http.Header) answer {
		_, _ = idemstore.Step(ctx, idemhttp.ClaimFrom(ctx), "charge", func(context.Context) (string, error) { panic(s.charge()) })
		return answer{}
	}))
	assert.Equal(t, http.StatusInternalServerError, s.pay().StatusCode())
	assertUnknown(t, s.pay())
}

func resumedAfterDoubt(t *testing.T, s *shop, mount router) {
	s.serve(mount(s.guard(&idemhttp.Options{Resume: true}), func(ctx context.Context, _ http.Header) answer {
		claim := idemhttp.ClaimFrom(ctx)
		receipt, err := s.chargeInStep(ctx, "charge", nil)
		assert.NoError(t, err)
		_, err = idemstore.Step(ctx, claim, "ship", func(context.Context) (bool, error) {
			if claim.Resumed() {
				return true, nil
			}
			return false, context.DeadlineExceeded
		})
		if err != nil {
			return answer{http.StatusBadGateway, err.Error()}
		}
		return answer{http.StatusCreated, receipt}
	}))
	assert.Equal(t, http.StatusBadGateway, s.pay().StatusCode())
	assert.Equal(t, "receipt 1", s.pay().String())
}

func duplicateWaits(t *testing.T, s *shop, mount router) {
	duplicate := make(chan *resty.Response, 1)
	s.serve(mount(s.guard(&idemhttp.Options{Wait: time.Minute}), func(ctx context.Context, _ http.Header) answer {
		go func() { duplicate <- s.pay() }()
		for { // until the duplicate has met this claim
			if stats, err := s.store.Stats(ctx); err != nil || stats.Conflicts > 0 {
				return answer{http.StatusPaymentRequired, s.charge()}
			}
			time.Sleep(time.Millisecond)
		}
	}))
	first := s.pay()
	assert.Equal(t, http.StatusPaymentRequired, first.StatusCode())
	assertReplay(t, first, <-duplicate)
}

func ownResult(t *testing.T, s *shop, mount router) {
	s.serve(mount(s.guard(nil), func(ctx context.Context, _ http.Header) answer {
		receipt := s.charge()
		result := idemhttp.Result(http.StatusPaymentRequired, nil, []byte(strings.ToUpper(receipt)))
		assert.NoError(t, idemhttp.ClaimFrom(ctx).Complete(result))
		return answer{http.StatusPaymentRequired, receipt}
	}))
	assert.Contains(t, s.pay().String(), "receipt 1")
	again := s.pay()
	assert.Equal(t, http.StatusPaymentRequired, again.StatusCode())
	assert.Equal(t, "RECEIPT 1", again.String())
}
