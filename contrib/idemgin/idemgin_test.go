package idemgin_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/gin-contrib/gzip"
	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/contrib/idemgin"
	"github.com/idemstore/idemstore/idemhttp"
	"github.com/idemstore/idemstore/internal/httpcases"
)

func init() { gin.SetMode(gin.TestMode) }

func authenticate(c *gin.Context) { c.Set("account", httpcases.Account) }

func newEngine(store *idemstore.Store, opts *idemhttp.Options, handler gin.HandlerFunc, outer ...gin.HandlerFunc) *gin.Engine {
	engine := gin.New()
	engine.Use(gin.RecoveryWithWriter(io.Discard))
	engine.Use(outer...)
	guard := idemgin.Middleware(store, func(c *gin.Context) string { return c.GetString("account") }, opts)
	engine.POST("/:order", authenticate, guard, handler)
	return engine
}

type statusError struct {
	status int
	text   string
}

func (e statusError) Error() string { return e.text }

var errDeclined = statusError{http.StatusPaymentRequired, "declined"}

func renderErrors(c *gin.Context) {
	c.Next()
	if last := c.Errors.Last(); last != nil {
		status := http.StatusInternalServerError
		if known, ok := errors.AsType[statusError](last.Err); ok {
			status = known.status
		}
		c.JSON(status, gin.H{"error": last.Error()})
	}
}

func TestCases(t *testing.T) {
	httpcases.Run(t, httpcases.Router{Native: true, Mount: func(store *idemstore.Store, opts *idemhttp.Options, act httpcases.Action) http.Handler {
		return newEngine(store, opts, func(c *gin.Context) {
			switch answer := act(c.Request, c.Writer.Header()); {
			case answer.Status >= http.StatusBadRequest:
				_ = c.Error(statusError{answer.Status, answer.Text})
			case answer.Status != 0:
				c.String(answer.Status, answer.Text)
			}
		}, renderErrors)
	}})
}

type wrapper struct{ gin.ResponseWriter }

func wrapAndRestore(c *gin.Context) {
	original := c.Writer
	c.Writer = &wrapper{original}
	c.Next()
	c.Writer = original
}

func renderStatusOnly(c *gin.Context) {
	c.Next()
	if len(c.Errors) > 0 {
		c.AbortWithStatus(http.StatusConflict)
	}
}

func renderInPieces(c *gin.Context) {
	c.Next()
	if len(c.Errors) > 0 {
		c.Status(http.StatusConflict)
		fmt.Fprint(c.Writer, "<h1>Sorry</h1>")
		fmt.Fprint(c.Writer, c.Errors.Last())
	}
}

func renderValue(c *gin.Context) {
	c.Next()
	if value, ok := c.Get("value"); ok {
		c.JSON(http.StatusCreated, gin.H{"data": value})
	}
}

// Whoever writes the answer, a key must not change it, and a retry must get it.
func TestAnswerIsAsWithoutAKey(t *testing.T) {
	outers := map[string][]gin.HandlerFunc{
		"nothing":         nil,
		"renderer":        {renderErrors},
		"status only":     {renderStatusOnly},
		"pieces":          {renderInPieces},
		"envelope":        {renderValue},
		"gzip":            {gzip.Gzip(gzip.BestSpeed), renderErrors},
		"restored writer": {renderErrors, wrapAndRestore},
	}
	handlers := map[string]gin.HandlerFunc{
		"silence":               func(*gin.Context) {},
		"JSON":                  func(c *gin.Context) { c.JSON(http.StatusCreated, gin.H{"order": c.Param("order")}) },
		"lazy status":           func(c *gin.Context) { c.Status(http.StatusAccepted); c.Header("Location", "/1") },
		"changed status":        func(c *gin.Context) { c.Status(http.StatusCreated); c.String(http.StatusConflict, "no") },
		"no content":            func(c *gin.Context) { c.JSON(http.StatusNoContent, nil) },
		"redirect":              func(c *gin.Context) { c.Redirect(http.StatusSeeOther, "/1") },
		"value":                 func(c *gin.Context) { c.Set("value", 7) },
		"Error":                 func(c *gin.Context) { _ = c.Error(errDeclined) },
		"Error and lazy status": func(c *gin.Context) { c.Status(http.StatusGone); _ = c.Error(errDeclined) },
		"AbortWithStatus":       func(c *gin.Context) { c.AbortWithStatus(http.StatusPaymentRequired) },
		"AbortWithStatusJSON":   func(c *gin.Context) { c.AbortWithStatusJSON(http.StatusPaymentRequired, "no") },
		"AbortWithError": func(c *gin.Context) {
			c.Header("Content-Type", "application/json")
			_ = c.AbortWithError(http.StatusPaymentRequired, errDeclined)
		},
		"Stream": func(c *gin.Context) {
			events := 0
			c.Stream(func(io.Writer) bool {
				events++
				c.SSEvent("progress", events)
				return events < 3
			})
		},
	}
	for outerName, outer := range outers {
		for handlerName, handler := range handlers {
			if outerName == "gzip" && handlerName == "AbortWithError" {
				continue // even without a key, gin-contrib/gzip sends a plain body labelled gzip
			}
			t.Run(outerName+"/"+handlerName, func(t *testing.T) {
				httpcases.Simulate(t, func(t *testing.T, s *httpcases.Shop) {
					s.Serve(newEngine(s.Store, nil, func(c *gin.Context) { s.Charge(); handler(c) }, outer...))
					s.Server.Client().CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
					want, first, again := s.PayWithoutKey(), s.Pay(), s.Pay()
					httpcases.AssertSame(t, want, first)
					httpcases.AssertReplay(t, first, again)
					assert.Equal(t, want.Header["Location"], again.Header["Location"])
					s.AssertCharges(2)
				})
			})
		}
	}
}

func TestErrorRenderedAfterAnAnswerIsLeftOut(t *testing.T) {
	s := httpcases.NewShop(t)
	s.Serve(newEngine(s.Store, nil, func(c *gin.Context) {
		c.String(http.StatusCreated, s.Charge())
		_ = c.Error(errors.New("the receipt was not mailed"))
	}, renderErrors))
	first := s.Pay()
	assert.Equal(t, "receipt 1", first.Body)
	httpcases.AssertReplay(t, first, s.Pay())
}

// gin sends 200 for an error that nothing renders.
func TestUnrenderedErrorOfAStepInDoubtIsNoSuccess(t *testing.T) {
	for name, outer := range map[string][]gin.HandlerFunc{
		"nothing":                 nil,
		"restored writer":         {wrapAndRestore},
		"a body without a status": {gin.ErrorLogger()},
	} {
		t.Run(name, func(t *testing.T) {
			s := httpcases.NewShop(t)
			s.Serve(newEngine(s.Store, nil, func(c *gin.Context) {
				_, err := s.ChargeInStep(c.Request.Context(), context.DeadlineExceeded)
				_ = c.Error(err)
			}, outer...))
			httpcases.AssertUnknown(t, s.Pay())
			httpcases.AssertUnknown(t, s.Pay())
			assert.Equal(t, idemstore.Interrupted, s.Settled().State)
			s.AssertCharges(1)
		})
	}
}

func TestChosenSuccessAfterAStepInDoubtIsStored(t *testing.T) {
	s := httpcases.NewShop(t)
	s.Serve(newEngine(s.Store, nil, func(c *gin.Context) {
		_, err := s.ChargeInStep(c.Request.Context(), context.DeadlineExceeded)
		_ = c.Error(err)
		c.Status(http.StatusOK)
	}))
	first := s.Pay()
	assert.Equal(t, http.StatusOK, first.Status)
	httpcases.AssertReplay(t, first, s.Pay())
}

func TestLateSuccessThatCannotBeRecordedIsNotAcknowledged(t *testing.T) {
	s := httpcases.NewShop(t)
	closeStore := func(c *gin.Context) {
		c.Next()
		assert.NoError(t, s.Store.Close())
	}
	s.Serve(newEngine(s.Store, nil, func(c *gin.Context) { c.Set("value", s.Charge()) }, renderValue, closeStore))
	httpcases.AssertUnknown(t, s.Pay())
}

func TestLateAnswerIsStoredInOneCommit(t *testing.T) {
	s := httpcases.NewShop(t)
	allJSON := func(c *gin.Context) { c.Header("Content-Type", "application/json") }
	s.Serve(newEngine(s.Store, nil, func(c *gin.Context) { c.Set("value", s.Charge()) }, allJSON, renderValue))
	httpcases.AssertReplay(t, s.Pay(), s.Pay())
	stats, err := s.Store.Stats(t.Context())
	require.NoError(t, err)
	assert.EqualValues(t, 2, stats.Begins, "a third would have replaced an answer without its body")
}

func TestSuccessAfterTheKeyWasGivenUpIsNotAcknowledged(t *testing.T) {
	t.Parallel()
	s := httpcases.NewShop(t)
	dawdle := func(c *gin.Context) {
		c.Next()
		s.Settled()
	}
	s.Serve(newEngine(s.Store, nil, func(c *gin.Context) { s.Charge(); c.Status(http.StatusNoContent) }, dawdle))
	httpcases.AssertUnknown(t, s.Pay())
}

func answerDeadline(c *gin.Context) {
	ctx, cancel := context.WithTimeout(c.Request.Context(), httpcases.Timeout)
	defer cancel()
	c.Request = c.Request.WithContext(ctx)
	c.Next()
	deadline, _ := ctx.Deadline()
	if !time.Now().Before(deadline) {
		c.AbortWithStatus(http.StatusRequestTimeout) // from a handler, this would release the key
	}
}

func TestOuterAnswerToADeadlineIsSentButNotStored(t *testing.T) {
	httpcases.Simulate(t, func(t *testing.T, s *httpcases.Shop) {
		s.Serve(newEngine(s.Store, nil, func(c *gin.Context) {
			s.Charge()
			<-c.Request.Context().Done()
			_ = c.Error(c.Request.Context().Err())
		}, answerDeadline))
		assert.Equal(t, http.StatusRequestTimeout, s.Pay().Status)
		httpcases.AssertUnknown(t, s.Pay())
		s.AssertCharges(1)
	})
}

func TestOuterTimeoutDoesNotFreeTheKeyOfWorkThatRanLate(t *testing.T) {
	for name, answer := range map[string]gin.HandlerFunc{
		"status": func(c *gin.Context) { c.Status(http.StatusNoContent) },
		"error":  func(c *gin.Context) { _ = c.Error(errors.New("the gateway did not reply")) },
	} {
		t.Run(name, func(t *testing.T) {
			httpcases.Simulate(t, func(t *testing.T, s *httpcases.Shop) {
				s.Serve(newEngine(s.Store, nil, func(c *gin.Context) {
					s.Charge()
					<-c.Request.Context().Done()
					answer(c)
				}, answerDeadline))
				assert.Equal(t, http.StatusRequestTimeout, s.Pay().Status)
				httpcases.AssertUnknown(t, s.Pay())
				s.AssertCharges(1)
			})
		})
	}
}

func TestPanicIsNoSuccess(t *testing.T) {
	for _, value := range []any{"boom", http.ErrAbortHandler} {
		s := httpcases.NewShop(t)
		s.Serve(newEngine(s.Store, nil, func(c *gin.Context) {
			c.String(http.StatusOK, s.Charge())
			panic(value)
		}))
		assert.Equal(t, http.StatusInternalServerError, s.Pay().Status)
		httpcases.AssertUnknown(t, s.Pay())
		s.AssertCharges(1)
	}
}

func TestRouteAndValuesReachEveryone(t *testing.T) {
	type key string
	setValue := func(c *gin.Context, name key) {
		c.Request = c.Request.WithContext(context.WithValue(c.Request.Context(), name, true))
	}
	s := httpcases.NewShop(t)
	opts := &idemhttp.Options{
		Note: func(r *http.Request) []byte { return []byte(idemgin.Context(r).Param("order")) },
	}
	s.Serve(newEngine(s.Store, opts, func(c *gin.Context) {
		ctx := c.Request.Context()
		note := idemhttp.ClaimFrom(ctx).Record().Note
		c.String(http.StatusCreated, "%s %s %s %v", c.FullPath(), note, c.GetString("account"), ctx.Value(key("outer")))
		setValue(c, "inner")
	}, func(c *gin.Context) {
		setValue(c, "outer")
		c.Next()
		assert.NotNil(t, c.Request.Context().Value(key("inner")))
		assert.NoError(t, c.Request.Context().Err())
		assert.Equal(t, http.StatusCreated, c.Writer.Status())
	}))
	assert.Equal(t, "/:order pay acme true", s.Pay().Body)
}

func TestStoppingEndsAStream(t *testing.T) {
	s := httpcases.NewShop(t)
	s.Serve(newEngine(s.Store, nil, func(c *gin.Context) {
		c.Stream(func(io.Writer) bool { s.Stop(); return true })
	}))
	s.Pay()
	assert.Equal(t, idemstore.Interrupted, s.Settled().State)
}

func TestHijackAfterSwitchingProtocols(t *testing.T) {
	s := httpcases.NewShop(t)
	s.Serve(newEngine(s.Store, nil, func(c *gin.Context) {
		c.Header("Connection", "Upgrade")
		c.Header("Upgrade", "receipts")
		c.Status(http.StatusSwitchingProtocols)
		c.Writer.WriteHeaderNow()
		conn, _, err := c.Writer.Hijack()
		if assert.NoError(t, err) {
			fmt.Fprint(conn, s.Charge())
			assert.NoError(t, conn.Close())
		}
	}))
	assert.Equal(t, "receipt 1", s.Pay().Body)
	s.Settled()
	assert.Equal(t, http.StatusGone, s.Pay().Status)
}

// Users' own tests have no server, and so no end of the request's context.
func TestWithoutAServerAndAppliedTwice(t *testing.T) {
	s := httpcases.NewShop(t)
	outer := idemgin.Middleware(s.Store, func(*gin.Context) string { return httpcases.Account }, nil)
	engine := newEngine(s.Store, nil, func(c *gin.Context) { s.Charge(); c.Status(http.StatusAccepted) }, outer)
	for _, replayed := range []string{"", "true"} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/pay", nil)
		r.Header.Set(httpcases.KeyHeader, httpcases.Key)
		engine.ServeHTTP(w, r)
		require.Equal(t, http.StatusAccepted, w.Code)
		assert.Equal(t, replayed, w.Header().Get("Idempotent-Replayed"))
	}
	s.AssertCharges(1)
}

func TestNoteReadsTheBodyThroughTheContext(t *testing.T) {
	s := httpcases.NewShop(t)
	opts := &idemhttp.Options{
		Note: func(r *http.Request) []byte { return []byte(idemgin.Context(r).PostForm("invoice")) },
	}
	s.Serve(newEngine(s.Store, opts, func(c *gin.Context) {
		assert.NoError(t, idemhttp.ClaimFrom(c.Request.Context()).Abandon())
		c.String(http.StatusAccepted, c.PostForm("invoice"))
	}))
	r := s.Request("/pay", "invoice=INV-7")
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	assert.Equal(t, "INV-7", s.Send(r).Body)
	assert.Equal(t, "INV-7", string(s.Settled().Note))
}
