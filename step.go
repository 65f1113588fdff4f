package idemstore

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/idemstore/idemstore/internal/codec"
	"github.com/idemstore/idemstore/internal/storage"
	"github.com/idemstore/idemstore/internal/values"
)

// Step runs fn and records its value, unless an earlier attempt at the claim's
// key finished the step of that name: then it returns that value. Values are
// stored as in [Do]. Steps of one claim may run concurrently.
//
// An error from fn does not end the claim. It means that the step did nothing,
// and the step may be tried again. But a panic, or an error after which [Do]
// would abandon its claim, leaves the step in doubt, and [Claim.Abort] then acts
// as [Claim.Abandon].
// Any other second use of a name in one attempt is an error.
//
// Once fn has succeeded Step returns its value, even beside [ErrResultDropped]
// or [ErrNotRecorded].
func Step[T any](ctx context.Context, c *Claim, name string, fn func(context.Context) (T, error)) (v T, err error) {
	s := c.store
	if err := values.Storable[T](s.codecFor(&c.terms)); err != nil {
		return v, err
	}
	step, err := c.startStep(ctx, name)
	switch {
	case err != nil:
		return v, err
	case step.earlier != nil && step.earlier.Dropped:
		return v, fmt.Errorf("step %q was finished earlier: %w; %s", name, ErrResultDropped, settleDroppedStep)
	case step.earlier != nil:
		return decodeValue[T](s, &c.terms, step.earlier.Value)
	}

	if v, err = fn(withClaim(ctx, c)); err != nil {
		if !s.mayHaveLanded(ctx, err) {
			c.forgetStep(step)
		}
		return v, err
	}
	value, dropped := s.fit(encodeValue(s, &c.terms, &v))
	if err := c.saveStep(step, codec.Step{Name: name, Value: value, Dropped: dropped != nil}); err != nil {
		return v, fmt.Errorf("step %q: %w: %w", name, ErrNotRecorded, err)
	}
	if dropped != nil {
		return v, fmt.Errorf("step %q: %w; %s", name, dropped, settleDroppedStep)
	}
	return v, nil
}

const settleDroppedStep = "the step is done and will not run again, so finish the work without its stored value, " +
	"or settle the key with Resolve (Forget would run every step again)"

// StepKey returns an idempotency key to give to the service that the named step
// calls, so that a step which is resumed in doubt is safe to repeat. It is 64
// hexadecimal digits and depends only on the claim's key and the name: it stays
// the same after [WithForce], Forget or expiry.
func (c *Claim) StepKey(name string) string {
	key := c.key.Name()
	b := binary.BigEndian.AppendUint32([]byte("idemstore step\x00"), uint32(len(key)))
	sum := sha256.Sum256(append(append(b, key...), name...))
	return hex.EncodeToString(sum[:])
}

type stepStatus uint8

const (
	stepInDoubt stepStatus = iota // running, or over with no outcome on record
	stepQueued
	stepSaved
)

type step struct {
	name    string
	status  stepStatus
	used    bool        // Step has been called for it in this attempt
	earlier *codec.Step // set if an earlier attempt finished it
}

// A stepLog is a claim's steps. The claim's mutex guards it.
type stepLog struct {
	byName   map[string]*step
	finished []*step // in the order of their commits
	unsaved  int
	written  bool // this attempt has queued a step
}

func (l *stepLog) carryOn(earlier []codec.Step) {
	for i := range earlier {
		s := &step{name: earlier[i].Name, status: stepSaved, earlier: &earlier[i]}
		l.add(s)
		l.finished = append(l.finished, s)
	}
}

func (l *stepLog) add(s *step) {
	if l.byName == nil {
		l.byName = map[string]*step{}
	}
	l.byName[s.name] = s
}

func (l *stepLog) inDoubt() bool { return l.unsaved > 0 }

func (l *stepLog) names(statuses ...stepStatus) (names []string) {
	for _, s := range l.finished {
		if slices.Contains(statuses, s.status) {
			names = append(names, s.name)
		}
	}
	return names
}

func (c *Claim) startStep(ctx context.Context, name string) (*step, error) {
	if err := checkKey("step's name", name); err != nil {
		return nil, err
	}
	if c.store.isClosing() {
		return nil, ErrClosed // the key may be in other hands by now
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.steps.byName[name]
	switch {
	case c.ended != 0:
		return nil, ErrClaimDone
	case s != nil && s.used:
		return nil, fmt.Errorf("idemstore: step %q is used twice in one attempt", name)
	case s == nil && ctx.Err() != nil:
		return nil, ctx.Err()
	case s == nil:
		s = &step{name: name}
		c.steps.add(s)
		c.steps.unsaved++
	}
	s.used = true
	return s, nil
}

// forgetStep notes that a step did nothing.
func (c *Claim) forgetStep(s *step) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.steps.byName, s.name)
	c.steps.unsaved--
}

func (c *Claim) saveStep(s *step, finished codec.Step) error {
	db, part := c.store.db, finished.Encode()
	if err := db.Hold(context.Background(), storage.Patient); err != nil {
		return err
	}
	defer db.Release(storage.Patient)
	op := &storage.Op{Apply: func(tx *storage.Tx) error { return tx.Append(c.key, part) }}

	// Queueing under the mutex puts the step ahead of the claim's ending.
	c.mu.Lock()
	if c.ended != 0 {
		c.mu.Unlock()
		return ErrClaimDone
	}
	s.status, c.steps.written = stepQueued, true
	c.steps.finished = append(c.steps.finished, s)
	pending := db.Enqueue(op)
	c.mu.Unlock()
	_ = pending.Wait(context.Background()) // fails only if its context ends

	c.mu.Lock()
	defer c.mu.Unlock()
	if s.status = stepInDoubt; op.Err == nil {
		s.status = stepSaved
		c.steps.unsaved--
	}
	return op.Err
}
