package idempg_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/internal/conformance/history"
	"github.com/idemstore/idemstore/internal/pgtest"
)

// chaos returns a rule that gives every nth request for a key the next of faults.
// Pass stands for a delay.
func chaos(n int64, faults ...pgtest.Fault) (rule pgtest.Rule, count *atomic.Int64) {
	var requests atomic.Int64
	count = new(atomic.Int64)
	return func(request []byte) pgtest.Fault {
		if !bytes.Contains(request, []byte("order-")) || requests.Add(1)%n != 0 {
			return pgtest.Pass
		}
		fault := faults[int(count.Add(1))%len(faults)]
		if fault == pgtest.Pass {
			time.Sleep(300 * time.Millisecond)
		}
		return fault
	}, count
}

func TestTrialABadNetwork(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	// Each client charges each key until it has an answer, and is quick to give up a call.
	run := func(t *testing.T, keys int, onRetry idemstore.Option, faults ...pgtest.Fault) error {
		at := newSite(t)
		trial := newTrial(t)
		rule, count := chaos(10, faults...)
		// Requests that share a batch count once, so it may take more keys to meet every fault.
		goesOn := func(i int) bool { return i < keys || i < 10*keys && int(count.Load()) < len(faults) }
		var clients sync.WaitGroup
		for range 3 {
			viaProxy, proxy := at.proxied()
			store := viaProxy.openWithGrace(quickGrace)
			proxy.SetRule(rule)
			for client := range 4 {
				clients.Go(func() {
					for i := client; goesOn(i); i += 4 {
						var option idemstore.Option
						for deadline := time.Now().Add(patience); assert.True(t, time.Now().Before(deadline), "a key stays in progress"); {
							ctx, cancel := context.WithTimeout(bg, 100*time.Millisecond)
							err := trial.charge(ctx, store, fmt.Sprint("order-", i), option)
							cancel()
							if err == nil || errors.Is(err, idemstore.ErrInterrupted) {
								break
							}
							option = onRetry
							time.Sleep(20 * time.Millisecond)
						}
					}
				})
			}
		}
		clients.Wait()
		assert.GreaterOrEqual(t, int(count.Load()), len(faults), "faults")
		return trial.judge(t, at.open())
	}
	t.Run("trial", func(t *testing.T) {
		t.Parallel()
		require.NoError(t, run(t, sized(0, 40), nil,
			pgtest.CutReply, pgtest.DropRequest, pgtest.CutRequest, pgtest.Pass, pgtest.DropReply, pgtest.CutReply, pgtest.Pass, pgtest.DropTail))
	})
	t.Run("control: clients that force their retries", func(t *testing.T) {
		t.Parallel()
		require.ErrorIs(t, run(t, 40, idemstore.WithForce(), pgtest.CutReply, pgtest.Pass), errRanTwice)
	})
}

// A recorder keeps the history of calls on one key.
type recorder struct {
	start  time.Time
	serial atomic.Int64
	mu     sync.Mutex
	calls  []*history.Call
}

const contestedKey = "order-1"

// record times one call, which fills in its own answer.
func (r *recorder) record(call history.Call, run func(*history.Call)) {
	call.Result = fmt.Sprint(r.serial.Add(1))
	call.Called = time.Since(r.start)
	run(&call)
	call.Returned = time.Since(r.start)
	call.Unanswered = call.Err != nil && strings.Contains(call.Err.Error(), "may or may not")
	r.mu.Lock()
	defer r.mu.Unlock()
	r.calls = append(r.calls, &call)
}

// attempt asks for a claim and, if it gets one, ends it. The checker is not told of sabotage.
func (r *recorder) attempt(store *idemstore.Store, session int64, rng *rand.Rand, sabotage idemstore.Option) {
	var claim *idemstore.Claim
	id := r.serial.Add(1)
	r.record(history.Call{Op: history.Begin, Session: session, Claim: id, Resume: true}, func(c *history.Call) {
		claim, c.Record, c.Err = store.Begin(bg, contestedKey, idemstore.WithResume(), sabotage)
		c.Claimed = claim != nil
		c.Resumed = claim != nil && claim.Resumed()
	})
	if claim == nil {
		return
	}
	if rng.IntN(3) == 0 {
		r.record(history.Call{Op: history.Step, Session: session, Claim: id}, func(c *history.Call) {
			_, c.Err = idemstore.Step(bg, claim, c.Result, func(context.Context) (int, error) { return 0, nil })
		})
	}
	op := []history.Op{history.Complete, history.Abort, history.Abandon}[rng.IntN(3)]
	r.record(history.Call{Op: op, Session: session, Claim: id}, func(c *history.Call) {
		switch op {
		case history.Complete:
			c.Err = claim.Complete([]byte(c.Result))
		case history.Abort:
			c.Err = claim.Abort()
		default:
			c.Err = claim.Abandon()
		}
	})
}

func TestTrialLinearizableWhileConnectionsAreCut(t *testing.T) {
	t.Parallel()
	run := func(t *testing.T, turns int, sabotage idemstore.Option) error {
		at := newSite(t)
		r := &recorder{start: time.Now()}
		rule, count := chaos(15, pgtest.CutReply, pgtest.CutRequest, pgtest.CutReply)
		var callers sync.WaitGroup
		for session := int64(1); session <= 3; session++ {
			viaProxy, proxy := at.proxied()
			store := viaProxy.open()
			proxy.SetRule(rule)
			rng := rand.New(rand.NewPCG(uint64(session), 0))
			callers.Go(func() {
				for range turns {
					r.attempt(store, session, rng, sabotage)
					r.record(history.Call{Op: history.Get, Session: session}, func(c *history.Call) { c.Record, c.Err = store.Get(bg, contestedKey) })
					// Two who forget at once may both succeed, if one's answer is lost.
					// A control forgets nothing, since forcing a key that is absent does no harm.
					if session == 1 && sabotage == nil {
						r.record(history.Call{Op: history.Forget, Session: session}, func(c *history.Call) { c.Err = store.Forget(bg, contestedKey) })
					}
				}
			})
		}
		callers.Wait()
		assert.Greater(t, count.Load(), int64(3), "faults")
		return history.Check(r.calls)
	}
	t.Run("trial", func(t *testing.T) { require.NoError(t, run(t, sized(20, 100), nil)) })
	t.Run("control: stores that force every claim", func(t *testing.T) {
		require.ErrorIs(t, run(t, 20, idemstore.WithForce()), history.ErrNotLinearizable)
	})
}
