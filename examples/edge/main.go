// Edge is a small orders service behind the Idempotency-Key middleware.
// The file docs/http.md has curl commands to try on it.
package main

import (
	"context"
	"errors"
	"expvar"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idemhttp"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:8080", "`address` to listen on")
	path := flag.String("db", "edge.db", "the store's `file`")
	delay := flag.Duration("delay", 0, "how long a payment takes")
	drain := flag.Duration("drain", 25*time.Second, "how long running orders get to finish after a signal")
	flag.Parse()
	log.SetFlags(0)
	if err := run(*addr, *path, *delay, *drain); err != nil {
		log.Fatal("edge: ", err)
	}
}

func run(addr, path string, delay, drain time.Duration) error {
	// Open logs the number of keys that earlier runs left interrupted, if there are any.
	logger := slog.New(slog.NewTextHandler(os.Stderr, nil))
	store, err := idemstore.Open(path, &idemstore.Options{Logger: logger})
	if err != nil {
		return err
	}

	expvar.Publish("idemstore", expvar.Func(func() any {
		stats, err := store.Stats(context.Background())
		if err != nil {
			return err.Error()
		}
		return stats
	}))

	shop := &shop{store: store, paymentDelay: delay}
	guard := idemhttp.Middleware(store, accountOf, &idemhttp.Options{RequireKey: true, Logger: logger})
	mux := http.NewServeMux()
	mux.Handle("POST /orders", authenticate(guard(http.HandlerFunc(shop.create))))
	mux.Handle("GET /orders", authenticate(http.HandlerFunc(shop.list)))
	mux.Handle("GET /debug/vars", expvar.Handler())

	server := &http.Server{Addr: addr, Handler: mux, ReadTimeout: 30 * time.Second}
	err = serveUntilSignal(server)

	// Closing the store under running orders would leave their outcomes unknown. If they outlast
	// the drain, Shutdown closes it all the same, and its error says how many it interrupted.
	ctx, cancel := context.WithTimeout(context.Background(), drain)
	defer cancel()
	return errors.Join(err, server.Shutdown(ctx), store.Shutdown(ctx))
}

// serveUntilSignal leaves the server running. A second signal ends the process at once.
func serveUntilSignal(server *http.Server) error {
	signalled, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	listener, err := net.Listen("tcp", server.Addr)
	if err != nil {
		return err
	}
	fmt.Printf("listening on http://%s\n", listener.Addr())

	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-signalled.Done():
		fmt.Println("finishing running requests")
		return nil
	}
}
