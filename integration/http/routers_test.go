package integration

import (
	"context"
	"io"
	"log/slog"
	"net/http"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	echo4 "github.com/labstack/echo/v4"
	echo4middleware "github.com/labstack/echo/v4/middleware"
	echo5 "github.com/labstack/echo/v5"
	echo5middleware "github.com/labstack/echo/v5/middleware"
)

func init() { gin.SetMode(gin.TestMode) }

// An action is a handler that any router can run. Each router sends the answer in its own way.
type action func(ctx context.Context, header http.Header) answer

// The zero answer is silence.
type answer struct {
	status int
	text   string
}

// A router mounts an action at POST /pay behind guard, with its usual recovery from panics.
type router func(guard middleware, act action) http.Handler

var routers = map[string]router{
	"ServeMux": func(guard middleware, act action) http.Handler {
		mux := http.NewServeMux()
		mux.Handle("POST /pay", guard(plainHandler(act)))
		return recoverer(mux)
	},
	"chi": func(guard middleware, act action) http.Handler {
		r := chi.NewRouter()
		r.Use(recoverer, guard)
		r.Post("/pay", plainHandler(act))
		return r
	},
	"echo 4": echo4Router,
	"echo 5": echo5Router,
	"around echo": func(guard middleware, act action) http.Handler {
		return guard(echo4Router(func(next http.Handler) http.Handler { return next }, act))
	},
	"around gin": func(guard middleware, act action) http.Handler {
		engine := gin.New()
		engine.Use(gin.RecoveryWithWriter(io.Discard))
		engine.POST("/pay", func(c *gin.Context) {
			if a := act(c.Request.Context(), c.Writer.Header()); a.status != 0 {
				c.String(a.status, a.text)
			}
		})
		return guard(engine)
	},
}

func plainHandler(act action) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if a := act(r.Context(), w.Header()); a.status != 0 {
			w.WriteHeader(a.status)
			_, _ = io.WriteString(w, a.text)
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

func echo4Router(guard middleware, act action) http.Handler {
	e := newEcho4(guard)
	e.POST("/pay", func(c echo4.Context) error {
		switch a := act(c.Request().Context(), c.Response().Header()); {
		case a.status == 0:
			return nil
		case a.status >= http.StatusBadRequest:
			return echo4.NewHTTPError(a.status, a.text)
		default:
			return c.String(a.status, a.text)
		}
	})
	return e
}

func echo5Router(guard middleware, act action) http.Handler {
	e := echo5.New()
	e.Logger = slog.New(slog.DiscardHandler)
	e.Use(echo5middleware.Recover(), echo5.WrapMiddleware(guard))
	e.POST("/pay", func(c *echo5.Context) error {
		switch a := act(c.Request().Context(), c.Response().Header()); {
		case a.status == 0:
			return nil
		case a.status >= http.StatusBadRequest:
			return echo5.NewHTTPError(a.status, a.text)
		default:
			return c.String(a.status, a.text)
		}
	})
	return e
}
