// Example takes a few payments, serves the store's metrics to Prometheus on a
// loopback port, and prints what a scrape of that port returns.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	otelprom "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/contrib/idemotel"
)

func main() {
	dir, err := os.MkdirTemp("", "idemstore-example-")
	if err != nil {
		log.Fatal(err)
	}
	metrics, err := run(context.Background(), filepath.Join(dir, "keys.db"))
	if err := errors.Join(err, os.RemoveAll(dir)); err != nil {
		log.Fatal(err)
	}
	fmt.Print(metrics)
}

func run(ctx context.Context, path string) (metrics string, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()

	registry := prometheus.NewRegistry()
	exporter, err := otelprom.New(otelprom.WithRegisterer(registry), otelprom.WithoutScopeInfo())
	if err != nil {
		return "", err
	}
	meters := metric.NewMeterProvider(metric.WithReader(exporter))
	observer, err := idemotel.New(&idemotel.Options{Name: "payments", MeterProvider: meters})
	if err != nil {
		return "", err
	}
	store, err := idemstore.Open(path, &idemstore.Options{Observer: observer})
	if err != nil {
		return "", err
	}
	defer store.Close()
	takePayments(ctx, store)
	go observer.Watch(ctx, store)

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	server := httptest.NewServer(mux)
	defer server.Close()

	// The gauges appear once Watch has read the store.
	for err == nil && !strings.Contains(metrics, "idemstore_keys") {
		time.Sleep(10 * time.Millisecond)
		metrics, err = scrape(ctx, server.URL+"/metrics")
	}
	return metrics, err
}

func takePayments(ctx context.Context, store *idemstore.Store) {
	for _, payment := range []struct {
		key, item string
		failure   error
	}{
		{"acme/order-17", "tea", nil},
		{"acme/order-17", "tea", nil},                      // a retry
		{"acme/order-17", "milk", nil},                     // the key is reused
		{"acme/order-18", "tea", context.DeadlineExceeded}, // the gateway's reply is lost
		{"acme/order-18", "tea", nil},                      // so this retry is refused
	} {
		pay := func(context.Context, *idemstore.Claim) (string, error) { return "paid", payment.failure }
		_, _, err := idemstore.Do(ctx, store, payment.key, pay, idemstore.WithFingerprint([]byte(payment.item)))
		if err != nil {
			log.Printf("%s: %v", payment.key, err)
		}
	}
}

func scrape(ctx context.Context, url string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}
