package docs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idemhttp"
)

// This file holds the snippets that no example has, with the tests that run them.

type Receipt struct{ Number int }

func payOnce(ctx context.Context, requestID string, charge func(context.Context) (Receipt, error)) (string, error) {
	store, err := idemstore.Open("keys.db", nil) // keys expire after 24 hours
	if err != nil {
		return "", err
	}
	defer store.Close()

	receipt, replayed, err := idemstore.Do(ctx, store, requestID,
		func(ctx context.Context, _ *idemstore.Claim) (Receipt, error) {
			return charge(ctx)
		})
	return fmt.Sprint(receipt, replayed), err
}

func TestTheFunctionRunsOnce(t *testing.T) {
	t.Chdir(t.TempDir())
	charges := 0
	for _, want := range []string{"{1} false", "{1} true"} {
		got, err := payOnce(t.Context(), "request-1", func(context.Context) (Receipt, error) {
			charges++
			return Receipt{charges}, nil
		})
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}

func openStore(t *testing.T, path string) *idemstore.Store {
	store, err := idemstore.Open(path, nil)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	return store
}

func routes(store *idemstore.Store, createOrder http.Handler) http.Handler {
	accountOf := func(r *http.Request) string { return r.Header.Get("Account") }
	mux := http.NewServeMux()
	guard := idemhttp.Middleware(store, accountOf, nil)
	mux.Handle("POST /orders", guard(createOrder))
	return mux
}

func newOrder(url string) *http.Request {
	request := httptest.NewRequest(http.MethodPost, url+"/orders", strings.NewReader("tea"))
	request.RequestURI = ""
	request.Header.Set("Account", "acme")
	request.Header.Set("Idempotency-Key", "order-1")
	return request
}

func TestTheHandlerRunsOnce(t *testing.T) {
	orders := 0
	store := openStore(t, filepath.Join(t.TempDir(), "keys.db"))
	handler := routes(store, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		orders++
		fmt.Fprint(w, "order ", orders)
	}))
	for range 2 {
		response := httptest.NewRecorder()
		handler.ServeHTTP(response, newOrder(""))
		require.Equal(t, "order 1", response.Body.String())
	}
}

func stop(server *http.Server, store *idemstore.Store) error {
	ctx, cancel := context.WithTimeout(context.Background(), 25*time.Second)
	defer cancel()
	return errors.Join(server.Shutdown(ctx), store.Shutdown(ctx))
}

func TestStoppingLetsARequestFinish(t *testing.T) {
	path := filepath.Join(t.TempDir(), "keys.db")
	store := openStore(t, path)
	stopping := make(chan struct{})
	stopped := make(chan error)
	server := &http.Server{}
	server.RegisterOnShutdown(func() { close(stopping) })
	server.Handler = routes(store, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		go func() { stopped <- stop(server, store) }()
		<-stopping
		fmt.Fprint(w, "order 1")
	}))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = server.Serve(listener) }()

	response, err := http.DefaultClient.Do(newOrder("http://" + listener.Addr().String()))
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Equal(t, "order 1", string(body))
	require.NoError(t, <-stopped)

	replay := httptest.NewRecorder()
	routes(openStore(t, path), http.NotFoundHandler()).ServeHTTP(replay, newOrder(response.Request.URL.Scheme+"://"+response.Request.Host))
	require.Equal(t, "order 1", replay.Body.String())
}
