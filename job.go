package idemstore

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"iter"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"github.com/idemstore/idemstore/internal/storage"
)

// A job is one run of a Batch. The caller's goroutine reads the input, workers
// do the items, and one coordinator does all the writing: in rounds, each one
// commit that ends the claims which have come back and fills their places.
type job[T any] struct {
	Batch[T]
	store *Store

	input    chan *task[T] // read, not yet looked at
	claimed  chan *task[T] // waiting for a worker
	returned chan *task[T] // waiting for their ending to be written
	stopping context.Context
	stop     context.CancelCauseFunc
	panicked atomic.Pointer[jobPanic]

	// The coordinator's own.
	open    map[string]bool // the keys claimed and not yet ended
	blocked *task[T]        // next in the input, but its key is busy
	counts  BatchCounts
}

// A task is one item on its way through a job.
type task[T any] struct {
	item   T
	key    string
	hashed storage.Key
	absent bool // the reader found no record, which does for the first try
	entry  entry
	terms  terms
	busy   contention // if another call is writing its key
	claim  *Claim
	ran    bool
	how    ending
	ending bool // how is the claim's ending: the item's function has made none
	err    error
}

// A jobPanic carries a panic to the goroutine that called Run.
type jobPanic struct {
	value any
	stack []byte
}

func newJob[T any](s *Store, b Batch[T]) *job[T] {
	window := b.Workers + b.Ahead
	return &job[T]{
		Batch: b, store: s, open: map[string]bool{},
		input: make(chan *task[T], window), claimed: make(chan *task[T], window), returned: make(chan *task[T], window),
	}
}

func (j *job[T]) run(ctx context.Context, items iter.Seq2[T, error]) (counts BatchCounts, err error) {
	j.stopping, j.stop = context.WithCancelCause(ctx)
	var all sync.WaitGroup
	for range j.Workers {
		j.start(&all, func() {
			for t := range j.claimed {
				j.do(ctx, t)
			}
		})
	}
	j.start(&all, j.coordinate)

	read := false
	defer func() {
		if !read {
			j.stop(errors.New("idemstore: reading the items panicked"))
		}
		close(j.input)
		all.Wait()
		if p := j.panicked.Load(); p != nil {
			j.store.opts.Logger.Error("idemstore: panic in a batch", "panic", p.value, "stack", string(p.stack))
			panic(p.value)
		}
		if cause := context.Cause(j.stopping); cause != nil && !errors.Is(cause, ctx.Err()) {
			err = errors.Join(err, cause, ctx.Err())
		} else if cause != nil {
			err = errors.Join(err, cause)
		}
		counts = j.counts
		j.stop(nil)
	}()
	err = j.read(items)
	read = true
	return counts, err
}

// read feeds the input. After a read error the items before it are still done.
func (j *job[T]) read(items iter.Seq2[T, error]) error {
	for item, err := range items {
		if err != nil {
			return fmt.Errorf("idemstore: read the batch's items: %w", err)
		}
		t := &task[T]{item: item, key: j.Key(item), terms: terms{ttl: j.TTL, hasTTL: true, resume: j.Resume}}
		if j.Fingerprint != nil {
			sum := sha256.Sum256(j.Fingerprint(item))
			t.terms.fingerprint = sum[:]
		}
		if j.look(t); j.stopping.Err() != nil {
			return nil
		}
		select {
		case j.input <- t:
		case <-j.stopping.Done():
			return nil
		}
	}
	return nil
}

// look spares the coordinator a lookup, if it finds the key completed or absent.
// A claim's commit makes sure that it still is absent.
func (j *job[T]) look(t *task[T]) {
	if t.err = checkKey("key", t.key); t.err != nil {
		return
	}
	s := j.store
	t.hashed = s.db.Key(t.key)
	err := s.withFile(j.stopping, func() error { return s.admitted(j.stopping, t.hashed, &t.entry, t.terms.admit) })
	if t.absent = err == nil && t.entry.state == 0; !t.absent {
		t.entry = entry{}
	}
	if errors.Is(err, ErrCompleted) {
		t.err = err
	}
}

// protect runs the caller's code, and stops the job if that panics.
func (j *job[T]) protect(fn func()) {
	defer func() {
		if value := recover(); value != nil {
			j.panicked.CompareAndSwap(nil, &jobPanic{value, debug.Stack()})
			j.stop(errors.New("idemstore: panic in a batch"))
		}
	}()
	fn()
}

var errNoReturn = errors.New("idemstore: the batch's function did not return")

// start runs loop on a goroutine. If the caller's code ends that with
// runtime.Goexit, the job stops and another goroutine winds the loop down.
func (j *job[T]) start(all *sync.WaitGroup, loop func()) {
	all.Go(func() {
		finished := false
		defer func() {
			if !finished {
				j.stop(errNoReturn)
				j.start(all, loop)
			}
		}()
		loop()
		finished = true
	})
}

func (j *job[T]) do(ctx context.Context, t *task[T]) {
	defer func() {
		// This encodes the result, before the worker can reuse its memory.
		t.ending = t.claim.startEnding(&t.how)
		j.returned <- t
	}()
	if j.store.isClosing() {
		j.stop(ErrClosed) // the key may be in other hands by now
	}
	if t.how = (ending{state: Aborted}); j.stopping.Err() != nil {
		return
	}
	t.ran, t.how, t.err = true, ending{state: Interrupted}, errNoReturn
	j.protect(func() {
		var result []byte
		if result, t.err = j.Do(withClaim(ctx, t.claim), t.claim, t.item); t.err != nil {
			t.how = j.store.failure(ctx, t.err)
		} else {
			t.how = j.store.completion(result, nil)
		}
	})
}
