package idempg

import (
	"time"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/internal/bridge"
)

// OwnerID returns the id under which s makes its claims, or zero.
func OwnerID(s *idemstore.Store) int64 {
	return int64(bridge.BackendOf(s).(*database).owner.currentID())
}

// SetSeeThrough sets how long a call on s whose context has ended still waits for
// a write that has been sent. It must come before the first call.
func SetSeeThrough(s *idemstore.Store, d time.Duration) {
	bridge.BackendOf(s).(*database).queue.seeThrough = d
}

// Vanish ends s's sessions without a word to the server, as a kill would.
func Vanish(s *idemstore.Store) {
	db := bridge.BackendOf(s).(*database)
	db.endOpen()
	db.endLife()
	db.background.Wait()
	db.conns.close()
}
