// Package idemotel reports what a store does as OpenTelemetry metrics and spans.
//
//	observer, err := idemotel.New(nil)
//	...
//	store, err := idemstore.Open(path, &idemstore.Options{Observer: observer})
//	...
//	go observer.Watch(ctx, store)
//
// No key, scope, note or error text is put in a metric or a span.
//
// The file alerts.yml beside this package has Prometheus alert rules for the
// metrics. The guide is docs/observability.md in the repository.
package idemotel
