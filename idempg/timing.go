package idempg

import (
	"context"
	"time"
)

// timing derives a store's intervals from its grace. Others may take the store
// for dead once its lock is free and its last heartbeat is 1.2 graces old.
type timing struct {
	grace time.Duration
}

// heartbeat is the time between two proofs of life.
func (t timing) heartbeat() time.Duration { return t.grace / 10 }

// startsWork is how long after a heartbeat was sent new work may start.
func (t timing) startsWork() time.Duration { return t.grace / 2 }

// silence is how long the server keeps the lock of a store that sends nothing.
func (t timing) silence() time.Duration { return 3 * t.grace }

// stalled is how long a session may hang before it is presumed lost.
func (t timing) stalled() time.Duration { return max(t.grace/4, time.Second) }

// attempt is how long to wait for an answer. It grows with the failures so far,
// in case the server is slow and not gone.
func (t timing) attempt(failures int) time.Duration {
	const maxDoublings = 2
	return min(max(t.grace/2, 2*time.Second), 5*time.Second) << min(failures/2, maxDoublings)
}

// patience is how long a call goes on trying, if its context allows.
func (t timing) patience() time.Duration { return max(3*t.grace, 30*time.Second) }

// maxPause is the longest time between two looks at a key, or two tries.
const maxPause = 100 * time.Millisecond

// A backoff gives pauses that double up to maxPause. The zero value is ready.
type backoff struct {
	last time.Duration
}

// pause sleeps, unless ctx ends first. Pauses of one length end together, so
// that the requests which follow them share a round trip.
func (b *backoff) pause(ctx context.Context) error {
	b.last = min(max(2*b.last, time.Millisecond), maxPause)
	return sleep(ctx, b.last-time.Duration(time.Now().UnixNano())%b.last)
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
