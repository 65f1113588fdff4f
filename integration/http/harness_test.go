package integration

import (
	"net/http"

	"github.com/idemstore/idemstore/idemhttp"
	"github.com/idemstore/idemstore/internal/httpcases"
)

type middleware = func(http.Handler) http.Handler

func accountOf(*http.Request) string { return httpcases.Account }

func guardOf(s *httpcases.Shop, opts *idemhttp.Options) middleware {
	return idemhttp.Middleware(s.Store, accountOf, opts)
}
