// Package userdata runs transactions on the caller's own data, which a back end
// keeps beside the records.
//
// Transactions that write run one at a time, each on its caller's goroutine. Each
// queues its writes and lets the next one run without waiting for the commit, so
// callers share commits. The next one reads those writes from memory, and fails
// with them if their commit does.
package userdata

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/idemstore/idemstore/internal/backend"
)

// A Space orders the transactions of one store.
type Space struct {
	keeper  backend.DataKeeper
	config  backend.Config
	closing <-chan struct{}
	lock    txLock

	running  atomic.Int64  // transactions that have both the lock and the file
	progress atomic.Uint64 // rises whenever a transaction gets or gives up either
	finished atomic.Uint64 // transactions that have stopped running

	mu     sync.Mutex
	queued map[string]queuedValue // the last write of each key that may not be durable yet
}

type queuedValue struct {
	value  []byte // nil deletes
	commit backend.Queued
}

// NewSpace returns the space for keeper's data. Waits end when closing is closed.
func NewSpace(keeper backend.DataKeeper, config backend.Config, closing <-chan struct{}) *Space {
	return &Space{keeper: keeper, config: config, closing: closing}
}

// A Mode says what a transaction is for.
type Mode uint8

const (
	// Read runs beside other readers, and sees only what is durable.
	Read Mode = iota
	// Write runs alone.
	Write
	// WriteEnding is Write for the ending of a claim, which waits for other
	// processes however long they take.
	WriteEnding
)

// Begin waits for a transaction's turn. The caller must call [Tx.End].
func (s *Space) Begin(ctx context.Context, mode Mode) (*Tx, error) {
	// The lock comes first, or a long queue for it would keep the file from other
	// processes.
	if err := s.acquire(ctx, mode != Read); err != nil {
		return nil, err
	}
	release, err := s.holdFile(ctx, mode == WriteEnding)
	if err != nil {
		s.unlock()
		return nil, err
	}
	s.running.Add(1)
	s.progress.Add(1)
	tx := &Tx{space: s, mode: mode, locked: true, releaseFile: release}
	if mode == Read && s.hasQueued() {
		// Whether those commits succeed is their own callers' concern.
		s.keeper.QueueData(&backend.DataCommit{}).Wait()
	}
	return tx, nil
}

func (s *Space) unlock() {
	s.progress.Add(1)
	s.lock.release()
}

func (s *Space) hasQueued() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.queued) > 0
}

// publish shows queued writes to the transactions that follow.
func (s *Space) publish(pairs []backend.Pair, commit backend.Queued) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.queued == nil {
		s.queued = map[string]queuedValue{}
	}
	for _, pair := range pairs {
		s.queued[pair.Key] = queuedValue{pair.Value, commit}
	}
}

// unpublish forgets writes whose commit has returned.
func (s *Space) unpublish(pairs []backend.Pair, commit backend.Queued) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, pair := range pairs {
		if s.queued[pair.Key].commit == commit {
			delete(s.queued, pair.Key)
		}
	}
	if len(s.queued) == 0 {
		s.queued = nil // a map never gives its memory back
	}
}
