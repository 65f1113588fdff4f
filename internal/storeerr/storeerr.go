// Package storeerr holds the errors that every layer may return. Package
// idemstore exports and documents them.
package storeerr

import "errors"

// Test for these with [errors.Is].
var (
	ErrCorrupt  = errors.New("idemstore: file is damaged")
	ErrLocked   = errors.New("idemstore: store is locked")
	ErrClosed   = errors.New("idemstore: store is closed")
	ErrReadOnly = errors.New("idemstore: store is open read-only")
)
