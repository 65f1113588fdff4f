//go:build linux

package trials

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/internal/conformance/history"
)

// The conformance suite checks histories on every back end. This trial adds what
// is particular to a file: kill -9 in mid-call, transactions, compaction, and
// expiry by the real clock.

// A session is a store from its Open to its Close or its process's death.
type session struct {
	caller
	id   int64
	end  func()
	over chan struct{} // closed once another has taken its place
}

// A race has callers fight over a few keys, while their stores are reopened.
type race struct {
	shared bool
	turns  int
	// tamper is a control. It stands between the callers and each store.
	tamper func(path string, q Request, store caller) Reply

	path  string
	start time.Time
	seats []atomic.Pointer[session]

	mu    sync.Mutex
	calls map[string][]*history.Call
}

var (
	raceKeys = []string{"a", "b", "c", "d"}
	raceTTLs = []time.Duration{0, 0, time.Millisecond, 5 * time.Millisecond, 15 * time.Millisecond, idemstore.Forever}
)

func (r *race) record(call *history.Call, keys ...string) {
	call.Returned = time.Since(r.start)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, key := range keys {
		r.calls[key] = append(r.calls[key], call)
	}
}

func (r *race) call(s *session, q Request) Reply {
	called := time.Since(r.start)
	var reply Reply
	if r.tamper != nil {
		reply = r.tamper(r.path, q, s)
	} else {
		reply = s.call(q)
	}
	call := &history.Call{
		Op:          history.Op(q.Op), // both are the method's name
		Session:     s.id,
		Claim:       q.Claim,
		Result:      q.Value,
		TTL:         q.TTL,
		Payload:     q.Fingerprint,
		Wait:        q.Wait,
		Resume:      q.Resume,
		Force:       q.Force,
		HasDeadline: q.Timeout != 0,
		Called:      called,
		Err:         reply.err(),
		Record:      reply.Record,
		Claimed:     reply.Claimed || reply.Ran,
		Resumed:     reply.Resumed,
		Replayed:    packed(reply.Value),
		Unanswered:  errors.Is(reply.err(), errDied),
	}
	if q.Op == opDoTx || q.Op == opCompleteTx {
		call.Result = packed(q.Value)
	}
	if q.Op == opCompleteTx {
		call.Op = history.Complete
	}
	r.record(call, q.Key)
	return reply
}

// open starts a session, in this process or in one that will be killed.
func (r *race) open(t *testing.T, killed bool) *session {
	s := &session{caller: new(Agent), id: serial.Add(1), over: make(chan struct{})}
	s.end = func() { require.NoError(t, s.call(Request{Op: opClose}).err()) }
	if killed {
		p := spawn(t)
		s.caller, s.end = p, p.stop
	}
	require.NoError(t, s.call(Request{Op: opOpen, Path: r.path, Shared: r.shared, Sweep: 3 * time.Millisecond}).err())
	return s
}

func (r *race) end(s *session) {
	call := &history.Call{Op: history.EndSession, Session: s.id, Called: time.Since(r.start)}
	s.end()
	r.record(call, raceKeys...)
}

// turn makes a call and, if it gets a claim, ends that.
func (r *race) turn(s *session, rng *rand.Rand) error {
	q := Request{
		Op:    pick(rng, opBegin, opBegin, opBegin, opBegin, opDoTx, opGet, opGet, opForget, opResolve),
		Key:   pick(rng, raceKeys...),
		Claim: serial.Add(1),
	}
	value := fmt.Sprint(q.Claim)
	q.Value = packed(value)
	if q.Op == opBegin || q.Op == opDoTx {
		q.Value = value
		q.TTL = pick(rng, raceTTLs...)
		q.Fingerprint = pick(rng, "", "", "x", "x", "y")
		q.Wait = rng.IntN(3) == 0
		q.Resume = rng.IntN(2) == 0
		q.Force = rng.IntN(6) == 0
	}
	if rng.IntN(4) == 0 {
		q.Timeout = time.Duration(1+rng.IntN(1500)) * time.Microsecond
	}
	reply := r.call(s, q)
	if !reply.Claimed {
		return reply.err()
	}
	if rng.IntN(3) == 0 {
		if err := r.call(s, Request{Op: opStep, Key: q.Key, Claim: q.Claim, Name: value}).err(); err != nil {
			r.call(s, Request{Op: opAbandon, Key: q.Key, Claim: q.Claim})
			return err
		}
	}
	time.Sleep(pick(rng, 0, 0, 0, time.Millisecond))
	q = Request{Op: pick(rng, opComplete, opCompleteTx, opAbort, opAbort, opAbandon), Key: q.Key, Claim: q.Claim, Value: value}
	if q.Op == opComplete {
		q.Value = packed(value)
	}
	return r.call(s, q).err()
}

// run records one history.
func (r *race) run(t *testing.T, rng *rand.Rand) {
	r.path = filepath.Join(t.TempDir(), storeName)
	r.start = time.Now()
	r.calls = map[string][]*history.Call{}
	r.seats = make([]atomic.Pointer[session], 1)
	if r.shared {
		r.seats = make([]atomic.Pointer[session], 3)
	}
	for i := range r.seats {
		r.seats[i].Store(r.open(t, i == 1))
	}
	var turns atomic.Int64
	var callers sync.WaitGroup
	for i := range 6 {
		rng := fork(rng)
		callers.Go(func() {
			for turns.Add(1) <= int64(r.turns) {
				s := r.seats[i%len(r.seats)].Load()
				if isAny(r.turn(s, rng), idemstore.ErrClosed, errDied) {
					<-s.over
				}
				// Without pauses a key would seldom be left alone until it expires.
				time.Sleep(pick(rng, 0, 0, 0, 0, 0, 0, 0, 4*time.Millisecond))
			}
		})
	}
	for until := 40; until < r.turns; until += 20 + rng.IntN(80) {
		await(t, "calls", func() bool { return turns.Load() >= int64(until) })
		seat := &r.seats[rng.IntN(len(r.seats))]
		s := seat.Load()
		if rng.IntN(4) == 0 {
			require.NoError(t, s.call(Request{Op: opCompact}).err())
			continue
		}
		r.end(s)
		seat.Store(r.open(t, rng.IntN(2) == 0))
		close(s.over)
	}
	callers.Wait()
	for i := range r.seats {
		r.end(r.seats[i].Load())
	}
}

// check checks the history of each key.
func (r *race) check() error {
	for _, calls := range r.calls {
		if err := history.Check(calls); err != nil {
			return err
		}
	}
	return nil
}

func TestLinearizability(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, shared bool) {
		rng, histories, seen := random(5), sized(3, 8, 150), map[string]int{}
		for range histories {
			r := &race{shared: shared, turns: 500}
			r.run(t, rng)
			require.NoError(t, r.check(), "seed %d", *seed)
			r.tally(seen)
		}
		t.Logf("seed %d: %d histories: %v", *seed, histories, seen)
		require.Len(t, seen, 7, "the histories lack a kind of event")
	})
}

func (r *race) tally(seen map[string]int) {
	for key, calls := range r.calls {
		for _, c := range calls {
			for kind, is := range map[string]bool{
				"calls":     c.Op != history.EndSession,
				"claims":    c.Op == history.Begin && c.Claimed,
				"waits":     c.Wait,
				"cancelled": errors.Is(c.Err, context.DeadlineExceeded),
				"expiring":  c.Op == history.Begin && c.Claimed && c.Record.TTL < time.Second,
				"cut off":   isAny(c.Err, errDied, idemstore.ErrClosed),
				"sessions":  c.Op == history.EndSession && key == raceKeys[0],
			} {
				if is {
					seen[kind]++
				}
			}
		}
	}
}

func TestLinearizabilityControls(t *testing.T) {
	t.Parallel()
	editing := func(edit func(*Request)) func(string, Request, caller) Reply {
		return func(_ string, q Request, store caller) Reply { edit(&q); return store.call(q) }
	}
	// stretching makes the store keep records for another time than they show.
	stretching := func(asked, kept time.Duration) func(string, Request, caller) Reply {
		return func(_ string, q Request, store caller) Reply {
			if q.TTL == asked {
				q.TTL = kept
			}
			r := store.call(q)
			if r.Record.TTL == kept {
				r.Record.TTL = asked
			}
			return r
		}
	}
	for name, r := range map[string]*race{
		"the owners' lock files are removed": {shared: true, tamper: func(path string, q Request, store caller) Reply {
			removeOwnerFiles(path)
			return store.call(q)
		}},
		"waiters do not wait":  {tamper: editing(func(q *Request) { q.Wait = false })},
		"records expire early": {tamper: stretching(idemstore.Forever, 2*time.Millisecond)},
		"records expire late":  {tamper: stretching(time.Millisecond, time.Hour)},
		"a cancelled Begin leaves its claim": {tamper: func(_ string, q Request, store caller) Reply {
			r := store.call(q)
			if r.Claimed && q.Timeout != 0 {
				store.call(Request{Op: opAbandon, Claim: q.Claim})
				return Reply{Failure: failure(context.DeadlineExceeded)}
			}
			return r
		}},
	} {
		t.Run(name, func(t *testing.T) {
			rng := random(6)
			for try := range 50 {
				r.turns = 200
				r.run(t, rng)
				if err := r.check(); err != nil {
					require.ErrorIs(t, err, history.ErrNotLinearizable)
					t.Logf("caught in history %d", try+1)
					return
				}
			}
			t.Fatal("every history passed")
		})
	}
}
