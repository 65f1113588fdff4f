package integration

import (
	"net/http"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	chimiddleware "github.com/go-chi/chi/v5/middleware"
	"github.com/labstack/echo/v4"
	"github.com/stretchr/testify/assert"

	"github.com/idemstore/idemstore/idemhttp"
	"github.com/idemstore/idemstore/internal/httpcases"
)

func TestPanicWithResumeBehindAWriterThatCannotFlush(t *testing.T) {
	timeout := func(next http.Handler) http.Handler { return http.TimeoutHandler(next, time.Hour, "") }
	for name, wrap := range map[string]middleware{
		"chi's Compress": func(next http.Handler) http.Handler { return timeout(chimiddleware.Compress(5)(next)) },
		"gin": func(next http.Handler) http.Handler {
			engine := gin.New()
			engine.POST("/pay", gin.WrapH(next))
			return timeout(engine)
		},
		"echo": func(next http.Handler) http.Handler {
			e := echo.New()
			e.POST("/pay", echo.WrapHandler(next))
			return timeout(e)
		},
		"a logger that recovers": func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				defer func() { _ = recover() }()
				next.ServeHTTP(struct{ http.ResponseWriter }{w}, r)
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			httpcases.Simulate(t, func(t *testing.T, s *httpcases.Shop) {
				s.Serve(wrap(guardOf(s, &idemhttp.Options{Resume: true})(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if claim := idemhttp.ClaimFrom(r.Context()); claim != nil && !claim.Resumed() {
						panic(s.Charge())
					}
					w.WriteHeader(http.StatusCreated)
				}))))
				s.PayWithoutKey() // leaves an idle connection, on which the transport would resend
				httpcases.AssertUnknown(t, s.Pay())
				assert.Equal(t, http.StatusCreated, s.Pay().Status)
				s.AssertCharges(1)
			})
		})
	}
}
