// Package idemkey makes idempotency keys and fingerprints.
//
// # Choosing a key
//
// A key must be the same on every retry of one action, and differ between actions.
//
//   - The client can keep a key between retries: [New].
//   - The action has a natural name, such as a tenant and an invoice number: [Join].
//   - Only the request identifies it: [Hash] for bytes, [JSON] for a document.
//   - It should happen once an hour, day, week or month: [Period.Key].
//   - The server decides which keys may be used: [Issuer].
//
// # Stability
//
// Keys outlive the program that made them, so the same input gives the same key in every
// version of this package, and later versions accept the tokens of earlier ones. The file
// docs/format-http.md in this module gives each construction in full.
package idemkey
