package idemecho_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/labstack/echo/v4"
	"github.com/labstack/echo/v4/middleware"
	"github.com/stretchr/testify/assert"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/contrib/idemecho"
	"github.com/idemstore/idemstore/idemhttp"
	"github.com/idemstore/idemstore/internal/httpcases"
)

func authenticate(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		c.Set("account", httpcases.Account)
		return next(c)
	}
}

func newEcho(store *idemstore.Store, opts *idemhttp.Options, handler echo.HandlerFunc, outer ...echo.MiddlewareFunc) *echo.Echo {
	e := echo.New()
	e.Logger.SetOutput(io.Discard)
	e.Use(middleware.Recover())
	e.Use(outer...)
	guard := idemecho.Middleware(store, func(c echo.Context) string { return c.Get("account").(string) }, opts)
	e.POST("/:order", handler, authenticate, guard)
	return e
}

func TestCases(t *testing.T) {
	httpcases.Run(t, httpcases.Router{Native: true, Mount: func(store *idemstore.Store, opts *idemhttp.Options, act httpcases.Action) http.Handler {
		return newEcho(store, opts, func(c echo.Context) error {
			switch answer := act(c.Request(), c.Response().Header()); {
			case answer.Status >= http.StatusBadRequest:
				return echo.NewHTTPError(answer.Status, answer.Text)
			case answer.Status != 0:
				return c.String(answer.Status, answer.Text)
			}
			return nil
		})
	}})
}

var errDeclined = errors.New("declined")

func translateErrors(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		err := next(c)
		if errors.Is(err, errDeclined) {
			return echo.NewHTTPError(http.StatusPaymentRequired, "the card was declined")
		}
		return err
	}
}

// Whoever writes the answer, a key must not change it, and a retry must get it.
func TestAnswerIsAsWithoutAKey(t *testing.T) {
	setups := map[string]func(*echo.Echo){
		"default":        func(*echo.Echo) {},
		"translator":     func(e *echo.Echo) { e.Use(translateErrors) },
		"Gzip":           func(e *echo.Echo) { e.Use(middleware.Gzip()) },
		"ContextTimeout": func(e *echo.Echo) { e.Use(middleware.ContextTimeout(time.Minute)) },
		"logger": func(e *echo.Echo) {
			e.Use(middleware.RequestLoggerWithConfig(middleware.RequestLoggerConfig{
				HandleError:   true,
				LogValuesFunc: func(echo.Context, middleware.RequestLoggerValues) error { return nil },
			}))
		},
		"status only": func(e *echo.Echo) {
			e.HTTPErrorHandler = func(_ error, c echo.Context) { _ = c.NoContent(http.StatusConflict) }
		},
		"page in pieces": func(e *echo.Echo) {
			e.HTTPErrorHandler = func(err error, c echo.Context) {
				_ = c.HTML(http.StatusConflict, "<h1>Sorry</h1>")
				fmt.Fprint(c.Response(), err)
			}
		},
	}
	handlers := map[string]echo.HandlerFunc{
		"silence":     func(echo.Context) error { return nil },
		"JSON":        func(c echo.Context) error { return c.JSON(http.StatusCreated, c.Param("order")) },
		"NoContent":   func(c echo.Context) error { return c.NoContent(http.StatusNoContent) },
		"HTTPError":   func(echo.Context) error { return echo.NewHTTPError(http.StatusPaymentRequired, "no") },
		"plain error": func(echo.Context) error { return errDeclined },
		"bad JSON":    func(c echo.Context) error { return c.JSON(http.StatusCreated, func() {}) },
		"stream": func(c echo.Context) error {
			err := c.String(http.StatusOK, "one ")
			err = errors.Join(err, http.NewResponseController(c.Response()).Flush())
			fmt.Fprint(c.Response(), "two")
			return err
		},
	}
	for setupName, setup := range setups {
		for handlerName, handler := range handlers {
			t.Run(setupName+"/"+handlerName, func(t *testing.T) {
				httpcases.Simulate(t, func(t *testing.T, s *httpcases.Shop) {
					e := newEcho(s.Store, nil, func(c echo.Context) error { s.Charge(); return handler(c) })
					setup(e)
					s.Serve(e)
					want, first := s.PayWithoutKey(), s.Pay()
					httpcases.AssertSame(t, want, first)
					httpcases.AssertReplay(t, first, s.Pay())
					s.AssertCharges(2)
				})
			})
		}
	}
}

func TestErrorRenderedAfterAnAnswerIsLeftOut(t *testing.T) {
	s := httpcases.NewShop(t)
	e := newEcho(s.Store, nil, func(c echo.Context) error { return errors.Join(c.String(http.StatusCreated, s.Charge()), errDeclined) })
	e.HTTPErrorHandler = func(err error, c echo.Context) { _ = c.String(http.StatusConflict, err.Error()) }
	s.Serve(e)
	first := s.Pay()
	assert.Equal(t, "receipt 1", first.Body)
	httpcases.AssertReplay(t, first, s.Pay())
}

func TestLateErrorIsStoredInOneCommit(t *testing.T) {
	s := httpcases.NewShop(t)
	s.Serve(newEcho(s.Store, nil, func(c echo.Context) error {
		c.Response().Header().Set("Content-Type", "application/json")
		return errDeclined
	}))
	httpcases.AssertReplay(t, s.Pay(), s.Pay())
	stats, err := s.Store.Stats(t.Context())
	assert.NoError(t, err)
	assert.EqualValues(t, 2, stats.Begins, "a third would have replaced an answer without its body")
}

func TestContextTimeoutsAnswerIsSentButNotStored(t *testing.T) {
	httpcases.Simulate(t, func(t *testing.T, s *httpcases.Shop) {
		s.Serve(newEcho(s.Store, nil, func(c echo.Context) error {
			s.Charge()
			<-c.Request().Context().Done()
			return c.Request().Context().Err()
		}, middleware.ContextTimeout(httpcases.Timeout)))
		assert.Equal(t, http.StatusServiceUnavailable, s.Pay().Status)
		httpcases.AssertUnknown(t, s.Pay())
		s.AssertCharges(1)
	})
}

func TestErrorThatIsNeverRenderedLeavesTheOutcomeUnknown(t *testing.T) {
	t.Parallel()
	s := httpcases.NewShop(t)
	e := newEcho(s.Store, nil, func(echo.Context) error { s.Charge(); return errDeclined })
	e.HTTPErrorHandler = func(error, echo.Context) {}
	s.Serve(e)
	s.Pay()
	assert.Equal(t, idemstore.Interrupted, s.Settled().State)
}

func TestPanicAfterAnAnswerIsNoSuccess(t *testing.T) {
	s := httpcases.NewShop(t)
	s.Serve(newEcho(s.Store, nil, func(c echo.Context) error { panic(c.String(http.StatusOK, s.Charge())) }))
	assert.Equal(t, http.StatusInternalServerError, s.Pay().Status)
	httpcases.AssertUnknown(t, s.Pay())
	s.AssertCharges(1)
}

func TestRouteAndValuesReachEveryone(t *testing.T) {
	type key string
	setValue := func(c echo.Context, name key) {
		c.SetRequest(c.Request().WithContext(context.WithValue(c.Request().Context(), name, true)))
	}
	s := httpcases.NewShop(t)
	opts := &idemhttp.Options{
		Note: func(r *http.Request) []byte { return []byte(idemecho.Context(r).Param("order")) },
	}
	s.Serve(newEcho(s.Store, opts, func(c echo.Context) error {
		setValue(c, "inner")
		ctx := c.Request().Context()
		note := idemhttp.ClaimFrom(ctx).Record().Note
		return c.String(http.StatusCreated, fmt.Sprintf("%s %s %s %v", c.Path(), note, c.Get("account"), ctx.Value(key("outer"))))
	}, func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			setValue(c, "outer")
			err := next(c)
			assert.NotNil(t, c.Request().Context().Value(key("inner")))
			assert.NoError(t, c.Request().Context().Err())
			return err
		}
	}))
	assert.Equal(t, "/:order pay acme true", s.Pay().Body)
}

func TestNoteReadsTheBodyThroughTheContext(t *testing.T) {
	s := httpcases.NewShop(t)
	opts := &idemhttp.Options{
		Note: func(r *http.Request) []byte { return []byte(idemecho.Context(r).FormValue("invoice")) },
	}
	s.Serve(newEcho(s.Store, opts, func(c echo.Context) error {
		assert.NoError(t, idemhttp.ClaimFrom(c.Request().Context()).Abandon())
		return c.String(http.StatusAccepted, c.FormValue("invoice"))
	}))
	r := s.Request("/pay", "invoice=INV-7")
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	assert.Equal(t, "INV-7", s.Send(r).Body)
	assert.Equal(t, "INV-7", string(s.Settled().Note))
}
