// Package idemhttp is net/http middleware that runs each request with an Idempotency-Key header
// once, and answers its retries with the stored response.
//
//	guard := idemhttp.Middleware(store, accountOf, nil)
//	mux.Handle("POST /orders", authenticate(guard(createOrder)))
//
// Put it inside authentication, because a replay never reaches the handler, and outside anything
// that reads the request's body.
//
// # Answers
//
// With nil options, a POST or PATCH request with a key gets:
//
//   - the handler's response the first time, once that is on disk;
//   - the same response afterwards, whatever its status, with "Idempotent-Replayed: true";
//   - 409 while the first request is running;
//   - 422 if the key was used with another method, path, query or body;
//   - 500 if the outcome is unknown: the handler panicked, gave up when its context ended, or
//     answered 5xx with a step in doubt, or the process died in it;
//   - 410 if the request was done but its response was not kept;
//   - 503 if the store cannot record a claim, as during its Shutdown.
//
// The handler runs again only if it answered 401, 403, 407, 408, 425, 426 or 429, or released
// the key through [ClaimFrom].
//
// The middleware's own errors are application/problem+json, unless [Options.WriteError] is set.
// The file docs/http.md in this module lists them all, and says where the package differs from the
// IETF draft and from Stripe. For gin and echo, use the modules contrib/idemgin and contrib/idemecho.
package idemhttp
