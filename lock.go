package idemstore

import (
	"hash/maphash"
	"sync"

	"github.com/idemstore/idemstore/internal/drain"
)

// keyLocks says which keys this store is working on, and wakes their waiters.
//
// A key is reserved before anything is written for it, and stays so until the
// write is durable or, for a claim, until its ending is. So a store has one write
// at a time under way for a key. The back end alone says what state a key is in.
//
// A stripe's mutex guards its map and all that is in it. It is never held
// across a commit or the caller's work, so one key cannot delay another.
type keyLocks struct {
	seed    maphash.Seed
	stripes [256]stripe
}

type stripe struct {
	mu           sync.Mutex
	reservations map[string]*reservation
	peak         int // the most that reservations has held
}

func (l *keyLocks) stripe(key string) *stripe {
	return &l.stripes[maphash.String(l.seed, key)%uint64(len(l.stripes))]
}

// A phase is what the holder of a reservation is doing.
type phase uint8

const (
	writing     phase = iota // a commit for the key is on its way
	transacting              // a transaction's function runs first
	working                  // a claim is durable and its work runs
)

// A reservation is the sole right, within one store, to write a key.
type reservation struct {
	stripe  *stripe
	key     string
	claim   *Claim         // nil if it is not for a claim
	active  *drain.Counter // counts it, if it is for a claim or a transaction
	phase   phase
	granted bool          // it has been in the phase working
	changed chan struct{} // made for the first who waits
}

// A rival is another call's reservation, as it was at one moment.
type rival struct {
	phase   phase
	claim   *Claim
	changed <-chan struct{} // closed when the key is worth another look
}

// reserve takes r's key, unless it returns the call that has it or an error.
func (l *keyLocks) reserve(r *reservation) (*rival, error) {
	s := l.stripe(r.key)
	s.mu.Lock()
	defer s.mu.Unlock()
	if other := s.rivalLocked(r.key); other != nil {
		return other, nil
	}
	if r.active != nil && !r.active.Start() {
		return nil, errShuttingDown
	}
	if s.reservations == nil {
		s.reservations = map[string]*reservation{}
	}
	r.stripe = s
	s.reservations[r.key] = r
	s.peak = max(s.peak, len(s.reservations))
	return nil, nil
}

// liveClaims returns the claims whose work is running or whose ending is on its way.
func (l *keyLocks) liveClaims() (claims []*Claim) {
	for i := range l.stripes {
		s := &l.stripes[i]
		s.mu.Lock()
		for _, r := range s.reservations {
			if r.granted {
				claims = append(claims, r.claim)
			}
		}
		s.mu.Unlock()
	}
	return claims
}

// holder returns the call that has reserved key, or nil.
func (l *keyLocks) holder(key string) *rival {
	s := l.stripe(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.rivalLocked(key)
}

func (s *stripe) rivalLocked(key string) *rival {
	r := s.reservations[key]
	if r == nil {
		return nil
	}
	if r.changed == nil {
		r.changed = make(chan struct{})
	}
	return &rival{phase: r.phase, claim: r.claim, changed: r.changed}
}

func (r *reservation) enter(next phase) {
	r.stripe.mu.Lock()
	defer r.stripe.mu.Unlock()
	// Those who wait for a claim want its end, not the start of its last commit.
	if r.phase != working {
		r.wakeLocked()
	}
	r.phase = next
	r.granted = r.granted || next == working
}

func (r *reservation) release() {
	s := r.stripe
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.reservations, r.key)
	if len(s.reservations) == 0 && s.peak > 16 {
		s.reservations, s.peak = nil, 0 // a map never gives its memory back
	}
	r.wakeLocked()
	if r.active != nil {
		r.active.Finish()
	}
}

func (r *reservation) wakeLocked() {
	if r.changed != nil {
		close(r.changed)
		r.changed = nil
	}
}
