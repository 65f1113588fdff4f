package integration

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gin-gonic/gin"
	chimiddleware "github.com/go-chi/chi/v5/middleware"
	"github.com/labstack/echo/v4"
	echomiddleware "github.com/labstack/echo/v4/middleware"
	echo5 "github.com/labstack/echo/v5"
	echo5middleware "github.com/labstack/echo/v5/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idemhttp"
	"github.com/idemstore/idemstore/internal/httpcases"
)

func TestEchoErrorPageInManyWrites(t *testing.T) {
	for writes, wantRetry := range map[int]int{0: http.StatusPaymentRequired, 3: http.StatusPaymentRequired, 100: http.StatusGone} {
		s := httpcases.NewShop(t)
		e := newEcho4(guardOf(s, nil))
		e.HTTPErrorHandler = func(_ error, c echo.Context) {
			c.Response().WriteHeader(http.StatusPaymentRequired)
			for range writes {
				fmt.Fprint(c.Response(), "x")
			}
		}
		e.POST("/pay", func(echo.Context) error { return echo.NewHTTPError(http.StatusPaymentRequired, s.Charge()) })
		s.Serve(e)
		first, again := s.Pay(), s.Pay()
		assert.Equal(t, http.StatusPaymentRequired, first.Status)
		assert.Len(t, first.Body, writes)
		assert.Equal(t, wantRetry, again.Status)
		if wantRetry != http.StatusGone {
			httpcases.AssertReplay(t, first, again)
		}
		s.AssertCharges(1)
	}
}

func TestChiTimeout(t *testing.T) {
	httpcases.Simulate(t, func(t *testing.T, s *httpcases.Shop) {
		s.Serve(chimiddleware.Timeout(httpcases.Timeout)(guardOf(s, nil)(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			s.Charge()
			<-r.Context().Done()
		}))))
		assert.Equal(t, http.StatusGatewayTimeout, s.Pay().Status)
		httpcases.AssertUnknown(t, s.Pay())
		s.AssertCharges(1)
	})
}

// ContextTimeout cancels the request's context before echo renders the error.
func TestEchoErrorBehindContextTimeout(t *testing.T) {
	s := httpcases.NewShop(t)
	e := echo.New()
	e.Use(echomiddleware.ContextTimeout(time.Minute), echo.WrapMiddleware(guardOf(s, nil)))
	e.HTTPErrorHandler = func(err error, c echo.Context) {
		record, _ := s.Store.Get(t.Context(), idemhttp.StoreKey(httpcases.Account, httpcases.Key))
		assert.Equal(t, idemstore.InProgress, record.State)
		e.DefaultHTTPErrorHandler(err, c)
	}
	e.POST("/pay", func(echo.Context) error { return echo.NewHTTPError(http.StatusPaymentRequired, s.Charge()) })
	s.Serve(e)
	httpcases.AssertReplay(t, s.Pay(), s.Pay())
	s.AssertCharges(1)
}

// This Gzip puts its own writer back, so the error is not written through the middleware's.
func TestEchoErrorThatGoesAroundTheMiddleware(t *testing.T) {
	s := httpcases.NewShop(t)
	e := echo5.New()
	e.Use(echo5middleware.Gzip(), echo5.WrapMiddleware(guardOf(s, nil)))
	e.POST("/pay", func(*echo5.Context) error { return echo5.NewHTTPError(http.StatusPaymentRequired, s.Charge()) })
	s.Serve(e)
	assert.Equal(t, http.StatusPaymentRequired, s.Pay().Status)
	httpcases.AssertUnknown(t, s.Pay())
	s.AssertCharges(1)
}

func TestEchoPanicAfterAnAnswer(t *testing.T) {
	s := httpcases.NewShop(t)
	e := newEcho4(guardOf(s, nil))
	e.POST("/pay", func(c echo.Context) error {
		assert.NoError(t, c.String(http.StatusPaymentRequired, s.Charge()))
		panic("boom")
	})
	s.Serve(e)
	httpcases.AssertUnknown(t, s.Pay())
	httpcases.AssertUnknown(t, s.Pay())
	s.AssertCharges(1)
}

func TestGinStream(t *testing.T) {
	s := httpcases.NewShop(t)
	engine := gin.New()
	engine.POST("/pay", func(c *gin.Context) {
		events := []string{"charging", s.Charge()}
		c.Stream(func(io.Writer) bool {
			c.SSEvent("progress", events[0])
			events = events[1:]
			return len(events) > 0
		})
	})
	s.Serve(guardOf(s, nil)(engine))
	first := s.Pay()
	assert.Equal(t, http.StatusOK, first.Status)
	assert.Contains(t, first.Body, "receipt 1")
	httpcases.AssertReplay(t, first, s.Pay())
	s.AssertCharges(1)
}

func TestStoppingEndsAGinStream(t *testing.T) {
	s := httpcases.NewShop(t)
	engine := gin.New()
	engine.POST("/pay", func(c *gin.Context) {
		s.Charge()
		c.Stream(func(io.Writer) bool { return true })
	})
	s.Serve(guardOf(s, nil)(engine))
	resp, err := s.Server.Client().Do(s.Request("/pay", ""))
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	s.Stop()
	assert.Equal(t, idemstore.Interrupted, s.Settled().State)
	s.AssertCharges(1)
}

// echoBehindContextTimeout returns a guarded echo and its store. It has no server, so that it can
// run on the clock of testing/synctest.
func echoBehindContextTimeout(t *testing.T) (*echo.Echo, *idemstore.Store) {
	store, err := idemstore.Open(filepath.Join(t.TempDir(), "idem.db"), nil)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close()) })
	e := echo.New()
	e.Use(echomiddleware.ContextTimeout(time.Minute), echo.WrapMiddleware(idemhttp.Middleware(store, accountOf, nil)))
	return e, store
}

// payAsServed gives handler a keyed request with the context that a server would give it.
func payAsServed(t *testing.T, handler http.Handler) httpcases.Reply {
	ctx := context.WithValue(t.Context(), http.ServerContextKey, &http.Server{})
	ctx, end := context.WithCancel(context.WithValue(ctx, http.LocalAddrContextKey, &net.TCPAddr{}))
	defer end()
	w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodPost, "/pay", nil)
	r.Header.Set(httpcases.KeyHeader, httpcases.Key)
	handler.ServeHTTP(w, r)
	return httpcases.Reply{Status: w.Code, Header: w.Header(), Body: w.Body.String()}
}

func TestEchoSilenceBehindContextTimeoutIsStoredAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, store := echoBehindContextTimeout(t)
		e.POST("/pay", func(echo.Context) error { return nil })
		assert.Equal(t, http.StatusOK, payAsServed(t, e).Status)
		synctest.Wait()
		record, err := store.Get(t.Context(), idemhttp.StoreKey(httpcases.Account, httpcases.Key))
		require.NoError(t, err)
		assert.Equal(t, idemstore.Completed, record.State)
		time.Sleep(time.Minute) // the middleware forgets the request
	})
}

func TestEchoSilenceUnderAConnectionsDeadlineIsStored(t *testing.T) {
	e, store := echoBehindContextTimeout(t)
	e.POST("/pay", func(echo.Context) error { return nil })
	server := httptest.NewUnstartedServer(e)
	server.Config.BaseContext = func(net.Listener) context.Context { return t.Context() }
	server.Config.ConnContext = func(ctx context.Context, _ net.Conn) context.Context {
		ctx, cancel := context.WithTimeout(ctx, time.Hour)
		t.Cleanup(cancel)
		return ctx
	}
	server.Start()
	defer server.Close()

	r, err := http.NewRequestWithContext(t.Context(), http.MethodPost, server.URL+"/pay", nil)
	require.NoError(t, err)
	r.Header.Set(httpcases.KeyHeader, httpcases.Key)
	resp, err := server.Client().Do(r)
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	assert.Equal(t, http.StatusOK, resp.StatusCode)
	assert.Eventually(t, func() bool {
		record, _ := store.Get(t.Context(), idemhttp.StoreKey(httpcases.Account, httpcases.Key))
		return record.State == idemstore.Completed
	}, time.Minute, 10*time.Millisecond)
}

func TestSlowEchoErrorBehindContextTimeoutIsNoSuccess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, _ := echoBehindContextTimeout(t)
		e.HTTPErrorHandler = func(err error, c echo.Context) {
			time.Sleep(10 * time.Second)
			assert.Equal(t, http.StatusConflict, payAsServed(t, e).Status)
			e.DefaultHTTPErrorHandler(err, c)
		}
		runs := 0
		e.POST("/pay", func(echo.Context) error {
			runs++
			return echo.NewHTTPError(http.StatusPaymentRequired)
		})
		first := payAsServed(t, e)
		assert.Equal(t, http.StatusPaymentRequired, first.Status)
		httpcases.AssertReplay(t, first, payAsServed(t, e))
		assert.Equal(t, 1, runs)
	})
}
