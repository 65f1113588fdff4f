package integration

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/labstack/echo/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

func TestEchoErrorPageInManyWrites(t *testing.T) {
	for writes, wantRetry := range map[int]int{0: http.StatusPaymentRequired, 3: http.StatusPaymentRequired, 100: http.StatusGone} {
		s := newShop(t)
		e := newEcho4(s.guard(nil))
		e.HTTPErrorHandler = func(_ error, c echo.Context) {
			c.Response().WriteHeader(http.StatusPaymentRequired)
			for range writes {
				fmt.Fprint(c.Response(), "x")
			}
		}
		e.POST("/pay", func(echo.Context) error { return echo.NewHTTPError(http.StatusPaymentRequired, s.charge()) })
		s.serve(e)
		first, again := s.pay(), s.pay()
		assert.Equal(t, http.StatusPaymentRequired, first.StatusCode())
		assert.Len(t, first.Body(), writes)
		assert.Equal(t, wantRetry, again.StatusCode())
		if wantRetry != http.StatusGone {
			assertReplay(t, first, again)
		}
		s.assertCharges(1)
	}
}

func TestEchoReleaseAfterAStepDoesNotRepeatIt(t *testing.T) {
	s := newShop(t)
	s.serve(echo4Router(s.guard(nil), func(ctx context.Context, _ http.Header) answer {
		receipt, err := s.chargeInStep(ctx, "charge", nil)
		assert.NoError(t, err)
		return answer{http.StatusTooManyRequests, receipt}
	}))
	assertReplay(t, s.pay(), s.pay())
	s.assertCharges(1)
}

func TestEchoPanicAfterAnAnswer(t *testing.T) {
	s := newShop(t)
	e := newEcho4(s.guard(nil))
	e.POST("/pay", func(c echo.Context) error {
		assert.NoError(t, c.String(http.StatusPaymentRequired, s.charge()))
		panic("boom")
	})
	s.serve(e)
	assertUnknown(t, s.pay())
	assertUnknown(t, s.pay())
	s.assertCharges(1)
}

func TestGinStream(t *testing.T) {
	s := newShop(t)
	engine := gin.New()
	engine.POST("/pay", func(c *gin.Context) {
		events := []string{"charging", s.charge()}
		c.Stream(func(io.Writer) bool {
			c.SSEvent("progress", events[0])
			events = events[1:]
			return len(events) > 0
		})
	})
	s.serve(s.guard(nil)(engine))
	first := s.pay()
	assert.Equal(t, http.StatusOK, first.StatusCode())
	assert.Contains(t, first.String(), "receipt 1")
	assertReplay(t, first, s.pay())
	s.assertCharges(1)
}

func TestStoppingEndsAGinStream(t *testing.T) {
	s := newShop(t)
	engine := gin.New()
	engine.POST("/pay", func(c *gin.Context) {
		s.charge()
		c.Stream(func(io.Writer) bool { return true })
	})
	s.serve(s.guard(nil)(engine))
	resp := s.send(s.request().SetDoNotParseResponse(true))
	require.NoError(t, resp.RawBody().Close())
	s.stop()
	assert.Equal(t, idemstore.Interrupted, s.settledState())
	s.assertCharges(1)
}
