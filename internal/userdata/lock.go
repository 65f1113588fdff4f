package userdata

import (
	"container/list"
	"sync"
)

// A txLock admits one writer or any number of readers, first come first served.
// Unlike a sync.RWMutex it can be given up on, which is what turns a nested
// transaction from a hang into an error.
type txLock struct {
	mu      sync.Mutex
	readers int
	writer  bool
	waiting list.List // of *lockRequest
}

type lockRequest struct {
	write   bool
	granted chan struct{}
	place   *list.Element
}

// request takes the lock and returns nil, or else joins the queue.
func (l *txLock) request(write bool) *lockRequest {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.waiting.Len() == 0 && l.takeLocked(write) {
		return nil
	}
	request := &lockRequest{write: write, granted: make(chan struct{})}
	request.place = l.waiting.PushBack(request)
	return request
}

// withdraw leaves the queue. It reports false if the lock was granted meanwhile.
func (l *txLock) withdraw(request *lockRequest) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	select {
	case <-request.granted:
		return false
	default:
		l.waiting.Remove(request.place)
		l.grantLocked()
		return true
	}
}

func (l *txLock) release() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.writer {
		l.writer = false
	} else {
		l.readers--
	}
	l.grantLocked()
}

func (l *txLock) takeLocked(write bool) bool {
	switch {
	case l.writer, write && l.readers > 0:
		return false
	case write:
		l.writer = true
	default:
		l.readers++
	}
	return true
}

func (l *txLock) grantLocked() {
	for l.waiting.Len() > 0 {
		first := l.waiting.Front().Value.(*lockRequest)
		if !l.takeLocked(first.write) {
			return
		}
		l.waiting.Remove(first.place)
		close(first.granted)
	}
}
