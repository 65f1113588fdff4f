package job

import (
	"context"
	"time"
)

const (
	// pollInterval is how often a wait looks at what can't wake it.
	pollInterval = 100 * time.Millisecond

	// maxRetryDelay is where delays stop growing, unless the first is longer already.
	maxRetryDelay = time.Hour
)

// Retries say how often, and how soon, a command that is known to have done nothing is tried again.
type Retries struct {
	Count int
	Delay time.Duration // before the first; it doubles for each later one
}

func (r Retries) delayAfter(tries int) time.Duration {
	delay := r.Delay
	for ; tries > 1 && 0 < delay && delay < maxRetryDelay; tries-- {
		delay = min(2*delay, maxRetryDelay)
	}
	return delay
}

// A pacer lets workers start commands one at a time, an interval apart. Turns that nobody took are
// not saved up, so there is never a burst.
type pacer struct {
	interval time.Duration
	next     chan time.Time // holds the time of the next turn, unless a worker has taken that
	taken    time.Time      // belongs to that worker
}

func newPacer(interval time.Duration) *pacer {
	p := &pacer{interval: interval, next: make(chan time.Time, 1)}
	p.next <- time.Now()
	return p
}

// awaitTurn returns when the caller may start a command. Unless it fails, endTurn must follow.
func (p *pacer) awaitTurn(ctx context.Context) error {
	select {
	case p.taken = <-p.next:
	case <-ctx.Done():
		return ctx.Err()
	}
	err := sleep(ctx, time.Until(p.taken))
	if err != nil {
		p.endTurn(false)
	}
	return err
}

// endTurn lets the next worker go on: at once, unless this one is starting a command.
func (p *pacer) endTurn(starting bool) {
	if starting {
		p.next <- time.Now().Add(p.interval)
	} else {
		p.next <- p.taken
	}
}

// sleep returns after d, or with an error once ctx has ended.
func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}
