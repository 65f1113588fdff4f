package idempg

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/idemstore/idemstore/internal/storeerr"
)

const (
	// lanes is how many batches can be under way. While one waits for the disk,
	// the next is being run.
	lanes = 2

	maxBatchRequests = 256
	maxBatchBytes    = 2 << 20

	defaultSeeThrough = time.Second
)

// A queue gathers the requests of concurrent callers into batches. It has no
// timer: a batch is whatever has arrived by the time a lane is free.
type queue struct {
	ready chan struct{} // has a value if a lane should look
	// seeThrough is how long a caller whose context has ended still waits for a
	// write that has been sent.
	seeThrough time.Duration

	mu      sync.Mutex // guards waiting, and each request's progress
	waiting []*request
}

// A progress is how far a request has come.
type progress uint8

const (
	queued progress = iota
	sent
	answered
	abandoned // its caller has gone, and will not read the reply
)

// A submission is requests for which one caller waits.
type submission struct {
	unanswered int
	done       chan struct{}
}

// submit returns once each request has its reply. If ctx ends first, the replies
// that are missing are its error.
func (q *queue) submit(ctx context.Context, stopped <-chan struct{}, requests ...*request) {
	s := &submission{unanswered: len(requests), done: make(chan struct{})}
	for _, r := range requests {
		r.submission = s
	}
	q.mu.Lock()
	q.waiting = append(q.waiting, requests...)
	q.mu.Unlock()
	q.wake()

	select {
	case <-s.done:
	case <-stopped:
		q.abandon(requests, storeerr.ErrClosed, true)
	case <-ctx.Done():
		q.abandon(requests, ctx.Err(), false)
		select {
		case <-s.done:
		case <-time.After(q.seeThrough):
			q.abandon(requests, ctx.Err(), true)
		}
	}
}

// abandon answers requests with err. It spares the writes that have been sent,
// unless all is set.
func (q *queue) abandon(requests []*request, err error, all bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, r := range requests {
		sentWrite := r.progress == sent && r.kind.writes()
		if r.progress < answered && (all || !sentWrite) {
			r.answerLocked(reply{err: err, inDoubt: sentWrite})
			r.progress = abandoned
		}
	}
}

func (r *request) answerLocked(answer reply) {
	r.reply = answer
	r.progress = answered
	r.submission.unanswered--
	if r.submission.unanswered == 0 {
		close(r.submission.done)
	}
}

// answer gives each request its reply, unless its caller has gone.
func (q *queue) answer(requests []*request, replies []reply) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for i, r := range requests {
		if r.progress != abandoned {
			r.answerLocked(replies[i])
		}
	}
}

// failAll answers every request that is waiting with err.
func (q *queue) failAll(err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, r := range q.waiting {
		if r.progress == queued {
			r.answerLocked(reply{err: err})
		}
	}
	q.waiting = nil
}

// take returns the next batch, which may be empty.
func (q *queue) take() (batch []*request) {
	q.mu.Lock()
	defer q.mu.Unlock()
	taken, bytes := 0, 0
	for _, r := range q.waiting {
		if r.progress == queued {
			bytes += r.change.size()
			if len(batch) > 0 && (len(batch) == maxBatchRequests || bytes > maxBatchBytes || r.alone || batch[0].alone) {
				q.wake()
				break
			}
			r.progress = sent
			batch = append(batch, r)
		}
		taken++
	}
	q.waiting = slices.Delete(q.waiting, 0, taken)
	return batch
}

func (q *queue) isEmpty() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.waiting) == 0
}

func (q *queue) wake() { signal(q.ready) }

// signal fills a channel that has room for one value, unless it is full.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
