package idemstore

import (
	"github.com/idemstore/idemstore/internal/clock"
	"github.com/idemstore/idemstore/internal/embedded"
)

// OpenWith is Open with other clocks, if source is not nil, and with only the
// hash bits in hashMask, if that is not zero.
func OpenWith(path string, opts *Options, source clock.Source, hashMask uint64) (*Store, error) {
	return openFile(path, opts, embedded.Config{Clock: source, HashMask: hashMask})
}

// Reserved returns how many keys the striped locks hold.
func (s *Store) Reserved() (n int) {
	for i := range s.locks.stripes {
		stripe := &s.locks.stripes[i]
		stripe.mu.Lock()
		n += len(stripe.reservations)
		stripe.mu.Unlock()
	}
	return n
}
