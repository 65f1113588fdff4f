package integration

import (
	"io"
	"log/slog"
	"net/http"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	echo4 "github.com/labstack/echo/v4"
	echo4middleware "github.com/labstack/echo/v4/middleware"
	echo5 "github.com/labstack/echo/v5"
	echo5middleware "github.com/labstack/echo/v5/middleware"
	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idemhttp"
	"github.com/idemstore/idemstore/internal/httpcases"
)

func init() { gin.SetMode(gin.TestMode) }

func TestCases(t *testing.T) {
	for name, mount := range routers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			httpcases.Run(t, httpcases.Router{Mount: func(store *idemstore.Store, opts *idemhttp.Options, act httpcases.Action) http.Handler {
				return mount(idemhttp.Middleware(store, accountOf, opts), act)
			}})
		})
	}
}

// A router mounts an action at POST /pay behind guard, with its usual recovery from panics.
type router func(guard middleware, act httpcases.Action) http.Handler

var routers = map[string]router{
	"ServeMux": func(guard middleware, act httpcases.Action) http.Handler {
		mux := http.NewServeMux()
		mux.Handle("POST /pay", guard(plainHandler(act)))
		return recoverer(mux)
	},
	"chi": func(guard middleware, act httpcases.Action) http.Handler {
		r := chi.NewRouter()
		r.Use(recoverer, guard)
		r.Post("/pay", plainHandler(act))
		return r
	},
	"echo 4": echo4Router,
	"echo 5": echo5Router,
	"around echo": func(guard middleware, act httpcases.Action) http.Handler {
		return guard(echo4Router(func(next http.Handler) http.Handler { return next }, act))
	},
	"around gin": func(guard middleware, act httpcases.Action) http.Handler {
		engine := gin.New()
		engine.Use(gin.RecoveryWithWriter(io.Discard))
		engine.POST("/pay", func(c *gin.Context) {
			if a := act(c.Request, c.Writer.Header()); a.Status != 0 {
				c.String(a.Status, a.Text)
			}
		})
		return guard(engine)
	},
}

func plainHandler(act httpcases.Action) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if a := act(r, w.Header()); a.Status != 0 {
			w.WriteHeader(a.Status)
			_, _ = io.WriteString(w, a.Text)
		}
	}
}

func recoverer(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer func() {
			if recover() != nil {
				http.Error(w, "recovered", http.StatusInternalServerError)
			}
		}()
		next.ServeHTTP(w, r)
	})
}

func newEcho4(guard middleware) *echo4.Echo {
	e := echo4.New()
	e.Logger.SetOutput(io.Discard)
	e.Use(echo4middleware.Recover(), echo4.WrapMiddleware(guard))
	return e
}

func echo4Router(guard middleware, act httpcases.Action) http.Handler {
	e := newEcho4(guard)
	e.POST("/pay", func(c echo4.Context) error {
		switch a := act(c.Request(), c.Response().Header()); {
		case a.Status == 0:
			return nil
		case a.Status >= http.StatusBadRequest:
			return echo4.NewHTTPError(a.Status, a.Text)
		default:
			return c.String(a.Status, a.Text)
		}
	})
	return e
}

func echo5Router(guard middleware, act httpcases.Action) http.Handler {
	e := echo5.New()
	e.Logger = slog.New(slog.DiscardHandler)
	e.Use(echo5middleware.Recover(), echo5.WrapMiddleware(guard))
	e.POST("/pay", func(c *echo5.Context) error {
		switch a := act(c.Request(), c.Response().Header()); {
		case a.Status == 0:
			return nil
		case a.Status >= http.StatusBadRequest:
			return echo5.NewHTTPError(a.Status, a.Text)
		default:
			return c.String(a.Status, a.Text)
		}
	})
	return e
}
