// Package waitline queues the calls that wait for one key's claim to end. Only the
// first in line watches the key, so an abort wakes one of them and not all.
package waitline

import (
	"context"
	"sync"

	"github.com/idemstore/idemstore/internal/storeerr"
)

// Lines holds a line for each key that has waiters. Its zero value is ready to use.
type Lines struct {
	mu    sync.Mutex // guards byKey and each line's members
	byKey map[string]*line
}

type line struct {
	front     chan struct{} // full while some call is first in line
	dismissed chan struct{} // closed once the key has an answer for them all
	members   int
}

// A Place is one call's place in a line. It is not safe for concurrent use.
type Place struct {
	lines   *Lines
	key     string
	line    *line
	isFirst bool
}

// Join puts a call in key's line. It must call [Place.Leave].
func (l *Lines) Join(key string) *Place {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byKey == nil {
		l.byKey = map[string]*line{}
	}
	joined := l.byKey[key]
	if joined == nil {
		joined = &line{front: make(chan struct{}, 1), dismissed: make(chan struct{})}
		l.byKey[key] = joined
	}
	joined.members++
	return &Place{lines: l, key: key, line: joined}
}

// AwaitTurn waits until the call is first in line, or the line is dismissed. It
// gives up when ctx ends or closing is closed.
func (p *Place) AwaitTurn(ctx context.Context, closing <-chan struct{}) (dismissed bool, err error) {
	select {
	case p.line.front <- struct{}{}:
		p.isFirst = true
		return false, nil
	case <-p.line.dismissed:
		return true, nil
	case <-ctx.Done():
		return false, ctx.Err()
	case <-closing:
		return false, storeerr.ErrClosed
	}
}

// Leave takes the call out of line. If dismiss is set, the others are dismissed.
func (p *Place) Leave(dismiss bool) {
	if p.isFirst {
		<-p.line.front
	}
	l := p.lines
	l.mu.Lock()
	defer l.mu.Unlock()
	p.line.members--
	if l.byKey[p.key] != p.line || !dismiss && p.line.members > 0 {
		return
	}
	close(p.line.dismissed)
	delete(l.byKey, p.key)
	if len(l.byKey) == 0 {
		l.byKey = nil // a map never gives its memory back
	}
}
