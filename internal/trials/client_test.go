//go:build linux

package trials

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/idemstore/idemstore"
)

const (
	paidPrefix  = "paid/"  // completed only together with a receipt
	briefPrefix = "brief/" // expires at once
	large       = 9 << 10  // a value of this size gets pages of its own
)

var serial atomic.Int64

// A client makes calls on a store and keeps the ledger.
type client struct {
	caller
	ledger  *ledger
	verdict *verdict
}

// A claim is a client's hold on a key.
type claim struct {
	client
	id      int64
	key     string
	steps   int
	resumed bool
}

// write makes a call that takes q.Key to next.
func (c client) write(q Request, next fact) Reply {
	acknowledged := c.ledger.intend(q.Key, next)
	if next.state == idemstore.Completed && strings.HasPrefix(q.Key, briefPrefix) {
		c.ledger.intend(q.Key, fact{})
	}
	r := c.call(q)
	if r.Failure == nil {
		acknowledged()
	}
	return r
}

// get reads a key, which binds the store to the answer.
func (c client) get(key string) (idemstore.Record, error) {
	from := c.ledger.lastTold(key)
	r := c.call(Request{Op: opGet, Key: key})
	if err := r.err(); err != nil && !errors.Is(err, idemstore.ErrNotFound) {
		return r.Record, err
	}
	index, err := c.ledger.find(key, from, factOf(r.Record))
	if err != nil {
		c.verdict.report(errLost, "Get: %v", err)
	}
	c.ledger.tell(key, index)
	return r.Record, nil
}

// begin claims a key that keeps that many steps of earlier attempts.
func (c client) begin(q Request, steps int) (*claim, error) {
	q.Op, q.Claim = opBegin, serial.Add(1)
	r := c.write(q, fact{state: idemstore.Interrupted, steps: steps})
	if r.Claimed != (r.Failure == nil) {
		c.verdict.report(errWrongReply, "Begin of %s: claimed is %v beside the error %v", q.Key, r.Claimed, r.err())
	}
	return &claim{c, q.Claim, q.Key, steps, r.Resumed}, r.err()
}

// step runs the step with that number, or replays it if it is finished.
func (c *claim) step(number int) error {
	q := Request{Op: opStep, Claim: c.id, Key: c.key, Name: fmt.Sprint("step ", number)}
	q.Value = strings.Repeat(c.key+q.Name, 1+number/2*large/len(c.key+q.Name))
	isNew := number == c.steps
	if isNew {
		c.steps++
	}
	r := c.write(q, fact{state: idemstore.Interrupted, steps: c.steps})
	if r.Failure == nil && (r.Ran != isNew || r.Value != q.Value) {
		c.verdict.report(errTwice, "%s of %s: new is %v, ran is %v, and its value has %d bytes", q.Name, c.key, isNew, r.Ran, len(r.Value))
	}
	return r.err()
}

func (c *claim) end(op Op, value string) error {
	next := fact{state: idemstore.Interrupted, steps: c.steps}
	switch {
	case op == opComplete:
		next.state, next.result = idemstore.Completed, value
	case op == opCompleteTx:
		next.state, next.result = idemstore.Completed, packed(value)
	case op == opAbort && !c.resumed && c.steps > 0:
		next.state = idemstore.Aborted
	case op == opAbort && !c.resumed:
		next = fact{}
	}
	return c.write(Request{Op: op, Claim: c.id, Key: c.key, Value: value}, next).err()
}

func (c client) doTx(key, value string) error {
	return c.write(Request{Op: opDoTx, Key: key, Value: value}, fact{state: idemstore.Completed, result: packed(value)}).err()
}

func (c client) forget(key string) error {
	return c.write(Request{Op: opForget, Key: key}, fact{}).err()
}

func (c client) resolve(key, value string, steps int) error {
	return c.write(Request{Op: opResolve, Key: key, Value: value}, fact{idemstore.Completed, value, steps}).err()
}

// batch runs a job on keys that are new. ifStopped is what else may follow an item's claim.
func (c client) batch(keys []string, value string, ifStopped ...fact) error {
	var done []func()
	for _, key := range keys {
		claimed, completed := fact{state: idemstore.Interrupted}, fact{state: idemstore.Completed, result: key + value}
		done = append(done, c.ledger.intend(key, slices.Concat([]fact{claimed}, ifStopped, []fact{completed})...))
	}
	r := c.call(Request{Op: opBatch, Keys: keys, Value: value})
	if r.Failure != nil {
		return r.Failure
	} else if int(r.Count) != len(keys) {
		return fmt.Errorf("a batch did %d of %d items", r.Count, len(keys))
	}
	for _, acknowledged := range done {
		acknowledged()
	}
	return nil
}

// A mix is a workload of every kind of write.
type mix struct {
	// excused lists the errors that the trial gives calls a reason to return.
	excused []error
	// splitPayments is a control: receipts get a commit of their own.
	splitPayments bool
	// lateCommits says that a failed commit can appear at any time. A sharer whose sync
	// has failed shows that commit only from its next turn at the file.
	lateCommits   bool
	calls, failed atomic.Int64

	mu   sync.Mutex
	idle []string // used keys that no worker has
}

// start runs workers on each client until stop is called or its process dies.
func (m *mix) start(rng *rand.Rand, workers int, clients ...client) (stop func()) {
	var stopping atomic.Bool
	var all sync.WaitGroup
	loop := func(c client, turn func(client, *rand.Rand) error) {
		rng := fork(rng)
		all.Go(func() {
			for !stopping.Load() {
				if err := m.judge(c, turn(c, rng)); errors.Is(err, errDied) {
					return
				} else if err != nil {
					time.Sleep(2 * time.Millisecond)
				}
			}
		})
	}
	for _, c := range clients {
		loop(c, peek)
		for range workers {
			loop(c, m.turn)
		}
	}
	return func() { stopping.Store(true); all.Wait() }
}

func (m *mix) excuses(err error) bool { return isAny(err, m.excused...) }

func (m *mix) judge(c client, err error) error {
	if err != nil {
		m.failed.Add(1)
		if !m.excuses(err) {
			c.verdict.report(errWrongReply, "%v", err)
		}
	}
	return err
}

// peek reads a key that is being written, in case it shows before it is durable.
func peek(c client, rng *rand.Rand) (err error) {
	time.Sleep(time.Millisecond)
	if keys := c.ledger.unsettled(); len(keys) > 0 {
		_, err = c.get(pick(rng, keys...))
	}
	return err
}

func newKey(prefix string) string { return fmt.Sprint(prefix, serial.Add(1)) }

func newValue(rng *rand.Rand) string {
	size := rng.IntN(200)
	if rng.IntN(40) == 0 {
		size = large + rng.IntN(large)
	}
	return strings.Repeat(fmt.Sprintf("%08x", rng.Uint32()), size/8)
}

func (m *mix) turn(c client, rng *rand.Rand) error {
	m.calls.Add(1)
	switch n := rng.IntN(20); {
	case n < 3 && m.splitPayments:
		return c.call(Request{Op: opUpdate, Key: newKey(paidPrefix)}).err()
	case n < 3:
		return c.doTx(newKey(paidPrefix), newValue(rng))
	case n < 5:
		return attempt(c, rng, Request{Key: newKey(paidPrefix)}, 0, opCompleteTx)
	case n == 5 && rng.IntN(4) == 0:
		return c.call(Request{Op: opSweep}).err()
	case n < 9:
		claim, err := c.begin(Request{Key: newKey(briefPrefix), TTL: time.Millisecond}, 0)
		if err != nil {
			return err
		}
		return claim.end(opComplete, newValue(rng))
	case n < 10:
		keys := make([]string, 1+rng.IntN(16))
		for i := range keys {
			keys[i] = newKey("item/")
		}
		if m.excuses(syscall.ENOSPC) || m.excuses(idemstore.ErrClosed) {
			// A batch that a failed write or Close stops may free the items that it has claimed and not started.
			return c.batch(keys, fmt.Sprint(rng.Uint64()), fact{})
		}
		return c.batch(keys, fmt.Sprint(rng.Uint64()))
	}
	key := m.borrow(rng)
	defer m.giveBack(key)
	return m.readAndChange(c, rng, key)
}

// readAndChange reads a key that nobody else is writing, and changes it as its record allows.
// Only a late commit may get the change refused.
func (m *mix) readAndChange(c client, rng *rand.Rand, key string) error {
	failedWrites := c.ledger.untold(key) // before the Get, since a peek may be told of one right after it
	before, err := c.get(key)
	if err != nil || before.State == idemstore.InProgress {
		return err
	}
	refusal := changeAtRandom(c, rng, key, before)
	if !m.lateCommits || !isAny(refusal, idemstore.ErrInterrupted, idemstore.ErrCompleted, idemstore.ErrNotFound) {
		return refusal
	}
	after, err := c.get(key)
	if err != nil {
		return err
	}
	if factOf(after) != factOf(before) && slices.Contains(failedWrites, factOf(after)) {
		return nil
	}
	return fmt.Errorf("%s was %v, and is %v: %w", key, factOf(before), factOf(after), refusal)
}

// changeAtRandom makes one of the changes that key's record allows.
func changeAtRandom(c client, rng *rand.Rand, key string, r idemstore.Record) error {
	ending := pick(rng, opComplete, opComplete, opAbort, opAbandon, "")
	switch n := rng.IntN(4); {
	case r.State != 0 && n == 0:
		return c.forget(key)
	case r.State == idemstore.Completed:
		return attempt(c, rng, Request{Key: key, Force: true}, 0, ending)
	case r.State != 0 && n == 1:
		return c.resolve(key, newValue(rng), len(r.Steps))
	}
	return attempt(c, rng, Request{Key: key, Resume: r.State == idemstore.Interrupted}, len(r.Steps), ending)
}

// attempt claims a key, replays its finished steps, may add some, and ends the
// claim unless ending is empty.
func attempt(c client, rng *rand.Rand, q Request, steps int, ending Op) error {
	claim, err := c.begin(q, steps)
	if err != nil {
		return err
	}
	for i, n := 0, steps+pick(rng, 0, 0, 0, 0, 1, 2); i < n && err == nil; i++ {
		err = claim.step(i)
	}
	if err != nil {
		c.call(Request{Op: opAbandon, Claim: claim.id})
	} else if ending != "" {
		err = claim.end(ending, newValue(rng))
	}
	return err
}

func (m *mix) borrow(rng *rand.Rand) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.idle) == 0 || rng.IntN(3) == 0 {
		return newKey("key/")
	}
	i := rng.IntN(len(m.idle))
	key := m.idle[i]
	m.idle = slices.Delete(m.idle, i, i+1)
	return key
}

func (m *mix) giveBack(key string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.idle = append(m.idle, key)
}
