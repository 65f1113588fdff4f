// Package drain counts the work that a shutdown has to wait for.
package drain

import "sync"

// A Counter counts work under way. Its zero value lets work start.
type Counter struct {
	mu      sync.Mutex
	count   int
	drained chan struct{} // nil until Drain; closed once count is zero
}

// Start counts new work. It reports false, and counts nothing, after Drain.
func (c *Counter) Start() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.drained != nil {
		return false
	}
	c.count++
	return true
}

// Join is Start for a call that depends on work under way, and so is let in even
// after Drain. It reports false if no such work is left.
func (c *Counter) Join() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.count == 0 {
		return false
	}
	c.count++
	return true
}

// Finish ends what Start or Join has counted.
func (c *Counter) Finish() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.count--
	if c.drained != nil && c.count == 0 {
		close(c.drained)
	}
}

// Drain refuses new work, and returns a channel that is closed when none is left.
func (c *Counter) Drain() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.drained == nil {
		c.drained = make(chan struct{})
		if c.count == 0 {
			close(c.drained)
		}
	}
	return c.drained
}
