package idemstore

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/idemstore/idemstore/internal/backend"
	"github.com/idemstore/idemstore/internal/supervise"
)

// A batchRun is one run of a Batch. The caller's goroutine reads the input,
// workers do the items, and one coordinator does all the writing: in rounds, each
// one commit that ends the claims which have come back and fills their places.
type batchRun[T any] struct {
	Batch[T]
	store *Store
	group *supervise.Group

	input    chan *task[T] // read, and not yet taken by the coordinator
	claimed  chan *task[T] // waiting for a worker
	returned chan *task[T] // waiting for their ending to be written

	// The coordinator's own.
	held    map[string]bool // the keys claimed and not yet ended
	waiting []*task[T]      // next in line, ahead of input
	rival   *rival          // the call that is writing the first waiting key, if any
	counts  BatchCounts
}

// A task is one item on its way through a run.
type task[T any] struct {
	item    T
	options beginOptions
	asked   time.Time   // when its turn came, if the store is observed
	row     backend.Row // as it was last seen, or is guessed to be
	err     error       // why the item is refused, or how its work failed

	claim    *Claim
	write    backend.Write // its claim, and later its ending
	ran      bool
	endsHere bool // write is the ending, since the item's function has made none
}

func newBatchRun[T any](ctx context.Context, s *Store, b Batch[T]) *batchRun[T] {
	window := b.Workers + b.Ahead
	return &batchRun[T]{
		Batch:    b,
		store:    s,
		group:    supervise.NewGroup(ctx),
		input:    make(chan *task[T], window),
		claimed:  make(chan *task[T], window),
		returned: make(chan *task[T], window),
		held:     map[string]bool{},
	}
}

func (r *batchRun[T]) run(ctx context.Context, items iter.Seq2[T, error]) (counts BatchCounts, err error) {
	for range r.Workers {
		r.group.Go(func() {
			for t := range r.claimed {
				r.work(ctx, t)
			}
		})
	}
	r.group.Go(r.coordinate)

	// The claims are ended even if reading panics.
	readReturned := false
	defer func() {
		if !readReturned {
			r.group.Stop(supervise.ErrNoReturn)
		}
		close(r.input)
		if stopped := r.group.Wait(r.store.opts.Logger); stopped != nil {
			err = errors.Join(err, stopped)
		}
		counts = r.counts
	}()
	err = r.read(items)
	readReturned = true
	return counts, err
}

// read feeds the input. After a read error the items before it are still done.
func (r *batchRun[T]) read(items iter.Seq2[T, error]) error {
	stopping := r.group.Stopping
	for item, err := range items {
		if err != nil {
			return fmt.Errorf("idemstore: read the batch's items: %w", err)
		}
		t := r.newTask(item)
		if stopping.Err() != nil {
			return nil
		}
		select {
		case r.input <- t:
		case <-stopping.Done():
			return nil
		}
	}
	return nil
}

// newTask takes the first look at an item's key, which spares the coordinator.
func (r *batchRun[T]) newTask(item T) *task[T] {
	s := r.store
	key := r.Key(item)
	t := &task[T]{item: item}
	t.options = beginOptions{ttl: r.TTL, ownTTL: true, resume: r.Resume, codec: s.opts.Codec}
	if r.Fingerprint != nil {
		sum := sha256.Sum256(r.Fingerprint(item))
		t.options.fingerprint = sum[:]
	}
	t.err = checkKey("key", key)
	if t.err != nil {
		return t
	}
	t.row, _, t.err = s.firstLook(r.group.Stopping, key, &t.options)
	t.row.Result = nil // a batch has no use for it
	if t.row.State == backend.InProgress && !s.opts.ReadOnly {
		// The claim may be this run's own, and over by the item's turn. The
		// commit that tries to claim the key will tell.
		t.row = backend.Row{Key: key}
	}
	return t
}

// work does a claimed item, and hands its ending to the coordinator.
func (r *batchRun[T]) work(ctx context.Context, t *task[T]) {
	end := ending{state: Aborted}
	defer func() {
		end.result = bytes.Clone(end.result) // the worker may reuse its memory
		t.write, t.endsHere = t.claim.startEnding(end)
		r.returned <- t
	}()
	if err := r.checkStart(t); err != nil {
		r.group.Stop(err)
		return
	}
	ctx, stop := t.claim.workContext(ctx, &t.options)
	defer stop()

	// This stands if the function does not return.
	t.ran = true
	t.err = supervise.ErrNoReturn
	end = ending{state: Interrupted}
	r.group.Protect(func() {
		result, err := r.Do(ctx, t.claim, t.item)
		if err != nil {
			end, t.err = r.store.failure(ctx, err), err
			return
		}
		end = r.store.completion(result, nil)
		t.err = end.dropped
	})
}

// checkStart fails if the run is stopping, or the item's key may be in other hands.
func (r *batchRun[T]) checkStart(t *task[T]) error {
	if r.Ahead == 0 { // the claim is fresh from its commit
		return r.store.checkOpen(r.group.Stopping)
	}
	return t.claim.confirm(r.group.Stopping)
}
