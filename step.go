package idemstore

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/idemstore/idemstore/internal/backend"
	"github.com/idemstore/idemstore/internal/group"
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
// or [ErrNotRecorded]. If another caller has taken the key, fn does not start, and
// Step returns [ErrClaimLost].
func Step[T any](ctx context.Context, c *Claim, name string, fn func(context.Context) (T, error)) (v T, err error) {
	s := c.store
	if err := values.Storable[T](c.codec); err != nil {
		return v, err
	}
	step, err := c.startStep(name)
	if err != nil {
		return v, err
	}
	if step.inherited {
		return savedValue[T](c, step)
	}
	if err := c.confirm(ctx); err != nil {
		c.forgetStep(step)
		return v, err
	}

	v, err = fn(withClaim(ctx, c))
	if err != nil {
		if s.failure(ctx, err).state == Aborted {
			c.forgetStep(step)
		}
		return v, err
	}
	done := valueCompletion(s, c.codec, &v)
	if err := c.saveStep(step, done); err != nil {
		return v, fmt.Errorf("step %q: %w", name, err)
	}
	if done.dropped != nil {
		return v, fmt.Errorf("step %q: %w; %s", name, done.dropped, settleDroppedStep)
	}
	return v, nil
}

// StepValue returns the value of the claim's finished step of that name, without
// running anything. If finished is set, an error means that the value was not
// kept or does not fit a T.
func StepValue[T any](c *Claim, name string) (v T, finished bool, err error) {
	if err := checkKey("step's name", name); err != nil {
		return v, false, err
	}
	c.mu.Lock()
	step := c.steps.byName[name]
	finished = step != nil && step.saved
	c.mu.Unlock()
	if finished {
		v, err = savedValue[T](c, step)
	}
	return v, finished, err
}

func savedValue[T any](c *Claim, step *step) (v T, err error) {
	if step.ValueDropped {
		return v, fmt.Errorf("step %q was finished earlier: %w; %s", step.Name, ErrResultDropped, settleDroppedStep)
	}
	v, err = decodeValue[T](c.store, c.codec, step.Value)
	if err != nil {
		return v, fmt.Errorf("step %q was finished earlier: %w", step.Name, err)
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
	input := []byte("idemstore step\x00")
	input = binary.BigEndian.AppendUint32(input, uint32(len(c.row.Key)))
	input = append(input, c.row.Key...)
	input = append(input, name...)
	sum := sha256.Sum256(input)
	return hex.EncodeToString(sum[:])
}

type step struct {
	backend.Step
	inherited bool  // an earlier attempt finished it
	used      bool  // Step has been called for it in this attempt
	saved     bool  // it is on record
	saveErr   error // the outcome of its commit
}

// A stepLog is a claim's steps. The claim's mutex guards it.
type stepLog struct {
	byName   map[string]*step
	finished []string // in the order of their commits

	// queue writes finished steps, one commit at a time. It is made for the first,
	// and never once the claim's ending has started.
	queue *group.Queue[*step]
	// committing is closed when the commit under way has ended. It is nil if there is none.
	committing chan struct{}
}

func (l *stepLog) inherit(earlier []backend.Step) {
	for _, finished := range earlier {
		l.add(&step{Step: finished, inherited: true, saved: true})
		l.finished = append(l.finished, finished.Name)
	}
}

func (l *stepLog) add(s *step) {
	if l.byName == nil {
		l.byName = map[string]*step{}
	}
	l.byName[s.Name] = s
}

// inDoubt reports whether a step is running, or is over with no outcome on record.
func (l *stepLog) inDoubt() bool { return len(l.byName) > len(l.finished) }

func (l *stepLog) finishedNames() []string { return slices.Clone(l.finished) }

func (c *Claim) startStep(name string) (*step, error) {
	if err := checkKey("step's name", name); err != nil {
		return nil, err
	}
	if err := c.store.checkOpen(context.Background()); err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.steps.byName[name]
	switch {
	case c.endsAs != 0:
		return nil, ErrClaimDone
	case s == nil:
		s = &step{Step: backend.Step{Name: name}}
		c.steps.add(s)
	case s.used:
		return nil, fmt.Errorf("idemstore: step %q is used twice in one attempt", name)
	}
	s.used = true
	return s, nil
}

// forgetStep notes that a step did nothing.
func (c *Claim) forgetStep(s *step) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.steps.byName, s.Name)
}

// saveStep returns once the step is on record.
func (c *Claim) saveStep(s *step, done ending) error {
	c.mu.Lock()
	if c.endsAs != 0 {
		c.mu.Unlock()
		return fmt.Errorf("%w: %w", ErrNotRecorded, ErrClaimDone)
	}
	if c.steps.queue == nil {
		c.steps.queue = group.New(c.commitSteps)
	}
	s.Value, s.ValueDropped = done.result, done.dropped != nil
	ticket, _ := c.steps.queue.Add(s) // only an ending closes the queue
	c.mu.Unlock()

	_ = ticket.Wait(context.Background()) // fails only if its context ends
	return s.saveErr
}

// commitSteps writes the steps that finished while the last ones were written.
func (c *Claim) commitSteps(steps []*step) {
	write := backend.Write{Key: c.row.Key, Action: backend.AddSteps, If: backend.IfClaimed, Token: c.row.Token}
	for _, s := range steps {
		write.Steps = append(write.Steps, s.Step)
	}
	c.mu.Lock()
	c.steps.committing = make(chan struct{})
	c.mu.Unlock()
	result := c.store.commit(context.Background(), &write)
	err := recordingError(&result)

	c.mu.Lock()
	defer c.mu.Unlock()
	close(c.steps.committing)
	c.steps.committing = nil
	for _, s := range steps {
		s.saveErr = err
		if err == nil {
			s.saved = true
			c.steps.finished = append(c.steps.finished, s.Name)
		}
	}
}

// stepCommit returns the end of the commit of steps that is under way, or nil.
func (c *Claim) stepCommit() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.steps.committing
}
