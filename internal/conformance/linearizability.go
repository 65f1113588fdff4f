package conformance

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/internal/conformance/history"
)

func testLinearizability(t *testing.T, backend Backend) {
	for seed := range uint64(sized(1, 2)) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			r := &race{fixture: newFixture(t, backend)}
			require.NoError(t, r.run(seed))
		})
	}
	t.Run("control: a store that forces every claim is caught", func(t *testing.T) {
		r := &race{fixture: newFixture(t, backend), sabotage: idemstore.WithForce()}
		require.ErrorIs(t, r.run(0), history.ErrNotLinearizable)
	})
}

const (
	raceCallers   = 6
	turnsPerRound = 12 // for each caller
	// No multiple of roundLength is near one of the TTLs, so it does not matter
	// whether the store also counts real time, as the history does.
	roundLength = 25 * time.Minute
)

var (
	raceKeys = []string{"a", "b", "c"}
	raceTTLs = []time.Duration{0, 10 * time.Minute, 10 * time.Minute, time.Hour, idemstore.Forever}
)

// A race has callers fight over a few keys, in rounds. During each round a store
// is closed under them and replaced. Between rounds time passes, and once a
// store is killed.
type race struct {
	*fixture
	sabotage idemstore.Option // added to every Begin, unknown to the checker

	start    time.Time
	advanced time.Duration // changes only between rounds
	serial   atomic.Int64
	seats    []atomic.Pointer[session]

	mu    sync.Mutex
	calls map[string][]*history.Call
}

// A session is a store from its Open to its end.
type session struct {
	store    *idemstore.Store
	id       int64
	replaced chan struct{}
}

func pick[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

// run records a history and checks it.
func (r *race) run(seed uint64) error {
	rng := rand.New(rand.NewPCG(seed, 0))
	r.start = time.Now()
	r.calls = map[string][]*history.Call{}
	r.seats = make([]atomic.Pointer[session], 1)
	if r.Peers {
		r.seats = make([]atomic.Pointer[session], 2)
	}
	for i := range r.seats {
		r.seats[i].Store(r.openSession())
	}
	for round := range sized(3, 5) {
		r.playRound(rng)
		if round == 1 {
			r.killAnOwner(rng)
		}
		r.advance(roundLength)
		r.advanced += roundLength
	}
	for _, key := range raceKeys {
		if err := history.Check(r.calls[key]); err != nil {
			return fmt.Errorf("key %s: %w", key, err)
		}
	}
	return nil
}

func (r *race) openSession() *session {
	store := r.open()
	return &session{store: store, id: r.serial.Add(1), replaced: make(chan struct{})}
}

// replace ends the session in a seat, and opens another there.
func (r *race) replace(seat *atomic.Pointer[session], end func(*idemstore.Store)) {
	old := seat.Load()
	defer close(old.replaced)
	call := r.newCall(old, history.EndSession)
	end(old.store)
	r.record(call, raceKeys...)
	seat.Store(r.openSession())
}

func (r *race) playRound(rng *rand.Rand) {
	var callers sync.WaitGroup
	defer callers.Wait()
	halfway := make(chan struct{})
	for i := range raceCallers {
		rng := rand.New(rand.NewPCG(rng.Uint64(), 0))
		callers.Go(func() {
			for turn := range turnsPerRound {
				if i == 0 && turn == turnsPerRound/2 {
					close(halfway)
				}
				s := r.seats[i%len(r.seats)].Load()
				if err := r.takeTurn(s, rng); errors.Is(err, idemstore.ErrClosed) {
					<-s.replaced
				}
			}
		})
	}
	sweep(r.t, r.seats[0].Load().store)
	<-halfway
	r.replace(&r.seats[rng.IntN(len(r.seats))], func(s *idemstore.Store) { require.NoError(r.t, s.Close()) })
}

// killAnOwner kills a store that holds every key.
func (r *race) killAnOwner(rng *rand.Rand) {
	seat := &r.seats[rng.IntN(len(r.seats))]
	for _, key := range raceKeys {
		_, call := r.begin(seat.Load(), key, beginOptions{force: true, ttl: pick(rng, raceTTLs...)}, patience)
		require.NoError(r.t, call.Err)
	}
	r.replace(seat, r.kill)
}

func (r *race) now() time.Duration { return time.Since(r.start) + r.advanced }

func (r *race) newCall(s *session, op history.Op) *history.Call {
	return &history.Call{Op: op, Session: s.id, Result: fmt.Sprint(r.serial.Add(1)), Called: r.now()}
}

func (r *race) record(call *history.Call, keys ...string) {
	call.Returned = r.now()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, key := range keys {
		r.calls[key] = append(r.calls[key], call)
	}
}

// takeTurn makes a call, and returns its error.
func (r *race) takeTurn(s *session, rng *rand.Rand) error {
	key := pick(rng, raceKeys...)
	if rng.IntN(2) == 0 {
		return r.attempt(s, key, rng)
	}
	call := r.newCall(s, pick(rng, history.Get, history.Get, history.Forget, history.Resolve))
	switch call.Op {
	case history.Get:
		call.Record, call.Err = s.store.Get(bg, key)
	case history.Forget:
		call.Err = s.store.Forget(bg, key)
	default:
		call.Err = s.store.Resolve(bg, key, []byte(call.Result))
	}
	r.record(call, key)
	return call.Err
}

// attempt asks for a claim and, if it gets one, ends it.
func (r *race) attempt(s *session, key string, rng *rand.Rand) error {
	o := beginOptions{
		payload: pick(rng, "", "", "x", "x", "y"),
		ttl:     pick(rng, raceTTLs...),
		wait:    rng.IntN(3) == 0,
		resume:  rng.IntN(2) == 0,
		force:   rng.IntN(4) == 0,
	}
	soon := time.Duration(1+rng.IntN(1500)) * time.Microsecond
	claim, begun := r.begin(s, key, o, pick(rng, soon, patience, patience, patience))
	if claim == nil {
		return begun.Err
	}
	if rng.IntN(3) == 0 {
		if err := r.useClaim(s, key, claim, begun.Claim, history.Step); err != nil {
			return errors.Join(err, r.useClaim(s, key, claim, begun.Claim, history.Abandon))
		}
	}
	return r.useClaim(s, key, claim, begun.Claim, pick(rng, history.Complete, history.Abort, history.Abandon))
}

func (r *race) begin(s *session, key string, o beginOptions, timeout time.Duration) (*idemstore.Claim, *history.Call) {
	call := r.newCall(s, history.Begin)
	call.Claim = r.serial.Add(1)
	call.Payload = o.payload
	call.TTL = o.ttl
	call.Wait = o.wait
	call.Resume = o.resume
	call.Force = o.force
	call.HasDeadline = timeout < patience

	ctx, cancel := context.WithTimeout(bg, timeout)
	defer cancel()
	claim, rec, err := s.store.Begin(ctx, key, append(o.list(), r.sabotage)...)
	call.Record = rec
	call.Err = err
	call.Claimed = claim != nil
	call.Resumed = claim != nil && claim.Resumed()
	r.record(call, key)
	return claim, call
}

// useClaim makes a step or an ending on the claim that the history knows as id.
func (r *race) useClaim(s *session, key string, claim *idemstore.Claim, id int64, op history.Op) error {
	call := r.newCall(s, op)
	call.Claim = id
	switch op {
	case history.Step:
		_, call.Err = step(claim, call.Result, "", nil)
	case history.Complete:
		call.Err = claim.Complete([]byte(call.Result))
	case history.Abort:
		call.Err = claim.Abort()
	default:
		call.Err = claim.Abandon()
	}
	r.record(call, key)
	return call.Err
}
