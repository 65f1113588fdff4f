package embedded

import (
	"fmt"
	"math/rand/v2"
	"sync"

	"github.com/idemstore/idemstore/internal/backend"
	"github.com/idemstore/idemstore/internal/files"
)

// An owner is the name under which a back end makes its claims. A shared one
// proves that it is alive by locking a file of that name. An unshared one needs
// no proof: while it has the store's file, nobody else can look.
type owner struct {
	locks  *files.Locks
	shared bool
	alone  bool // Open has seen that no other owner is alive, and none can come

	mu               sync.Mutex // guards the fields below
	id               uint64
	lastSerial       uint64
	live             map[uint64]struct{} // serials of the claims that are held, or on their way
	unlock           func()              // gives up the lock file; nil if there is none
	provenFrom       uint64              // the first serial given out under that lock file
	hasUnrecordedEnd bool                // the store may show a claim of ours that has ended
}

func newOwner(locks *files.Locks, shared bool) *owner {
	return &owner{locks: locks, shared: shared, id: newOwnerID(), live: map[uint64]struct{}{}}
}

// newOwnerID never returns zero, which stands for no owner.
func newOwnerID() uint64 { return rand.Uint64() | 1 }

// proveAlive makes sure that other processes will see new claims as alive. The
// caller holds the store's file.
func (o *owner) proveAlive() error {
	if o.unlock != nil {
		if o.locks.HasOwner(o.id) {
			return nil
		}
		// Somebody has cleaned the lock folder.
		o.unlock()
		o.unlock = nil
	}
	unlock, err := o.locks.Own(o.id)
	if err != nil {
		return fmt.Errorf("idemstore: create the owner file: %w", err)
	}
	o.unlock, o.provenFrom = unlock, o.lastSerial+1
	return nil
}

// newToken names a claim, which is alive until it is passed to end. The caller
// holds the store's file.
func (o *owner) newToken() (backend.Token, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.shared {
		if err := o.proveAlive(); err != nil {
			return backend.Token{}, err
		}
	}
	o.lastSerial++
	o.live[o.lastSerial] = struct{}{}
	return backend.Token{Owner: o.id, Serial: o.lastSerial}, nil
}

// end says that a claim is over. If the store may still show it, other processes
// would take it for live. The owner then says otherwise in the lock folder and,
// in case it cannot, gives up its name as soon as no claim needs it.
func (o *owner) end(token backend.Token, stillShown bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if _, ok := o.live[token.Serial]; !ok || token.Owner != o.id {
		return
	}
	delete(o.live, token.Serial)
	if o.unlock == nil {
		return
	}
	o.hasUnrecordedEnd = o.hasUnrecordedEnd || stillShown
	switch {
	case o.hasUnrecordedEnd && len(o.live) == 0:
		o.retire()
	case stillShown:
		_ = o.locks.Disown(token.Owner, token.Serial) // retiring is the fallback
	}
}

func (o *owner) retire() {
	o.unlock()
	o.unlock = nil
	o.hasUnrecordedEnd = false
	o.id = newOwnerID()
}

func (o *owner) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.unlock != nil {
		o.retire()
	}
}

// neverLookedDead reports whether others must have seen a claim of this owner as alive
// from its start until now, so that none can have taken its key.
func (o *owner) neverLookedDead(token backend.Token) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if _, live := o.live[token.Serial]; !live || token.Owner != o.id {
		return false
	}
	return !o.shared || o.unlock != nil && token.Serial >= o.provenFrom && o.locks.HasOwner(o.id)
}

// isAlive reports whether a claim is held, by this owner or another.
func (o *owner) isAlive(token backend.Token) (bool, error) {
	o.mu.Lock()
	_, live := o.live[token.Serial]
	ours := token.Owner == o.id
	o.mu.Unlock()
	if ours {
		return live, nil
	}
	if o.alone {
		return false, nil
	}
	alive, err := o.locks.Alive(token.Owner, token.Serial)
	if err != nil {
		return false, fmt.Errorf("idemstore: probe a claim's owner: %w", err)
	}
	return alive, nil
}
