package conformance

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

var endingCases = []testCase{
	{"Table", testEndings},
	{"RecordOfACompletedKey", testRecordOfACompletedKey},
	{"ConcurrentOnesHaveOneWinner", testConcurrentEndings},
}

// endings are the calls that end a claim.
var endings = [...]struct {
	name string
	end  func(*idemstore.Claim) error
}{
	{"Complete", func(c *idemstore.Claim) error { return c.Complete([]byte("result")) }},
	{"Abort", (*idemstore.Claim).Abort},
	{"Abandon", (*idemstore.Claim).Abandon},
}

func testEndings(t *testing.T, f *fixture) {
	s, peer := f.openPair()
	fresh := func(key string) *idemstore.Claim { return begin(t, s, key, idemstore.WithTTL(seededTTL)) }
	failedStep := func(cause error) func(string) *idemstore.Claim {
		return func(key string) *idemstore.Claim {
			c := fresh(key)
			_, err := step(c, "first", "", cause)
			require.ErrorIs(t, err, cause)
			return c
		}
	}
	for _, row := range []struct {
		name       string
		claim      func(key string) *idemstore.Claim
		steps      []string
		afterAbort idemstore.State
	}{
		{name: "a new claim", claim: fresh},
		{name: "a failed step", claim: failedStep(errDeclined)},
		{name: "a step in doubt", claim: failedStep(context.DeadlineExceeded), afterAbort: idemstore.Interrupted},
		{name: "a finished step", steps: []string{"first"}, afterAbort: idemstore.Aborted, claim: func(key string) *idemstore.Claim {
			c := fresh(key)
			finishStep(t, c, "first", "value")
			return c
		}},
		{name: "an earlier attempt's step", steps: []string{"first"}, afterAbort: idemstore.Aborted, claim: func(key string) *idemstore.Claim {
			seed(t, s, key, idemstore.Aborted)
			return begin(t, s, key)
		}},
		{name: "a resumed claim", afterAbort: idemstore.Interrupted, claim: func(key string) *idemstore.Claim {
			require.NoError(t, fresh(key).Abandon())
			return begin(t, s, key, idemstore.WithResume())
		}},
		{name: "a forced claim", claim: func(key string) *idemstore.Claim {
			seed(t, s, key, idemstore.Interrupted)
			return begin(t, s, key, idemstore.WithForce(), idemstore.WithTTL(seededTTL))
		}},
	} {
		states := [len(endings)]idemstore.State{idemstore.Completed, row.afterAbort, idemstore.Interrupted}
		for i, ending := range endings {
			key := ending.name + " after " + row.name
			c := row.claim(key)
			want := withoutTimes(c.Record())
			want.State = states[i]
			want.Steps = row.steps
			if want.State == idemstore.Completed {
				want.Result = []byte("result")
			}

			f.advance(time.Hour) // the TTL counts from the ending, not from Begin
			require.NoError(t, ending.end(c), key)
			for _, second := range endings {
				require.ErrorIs(t, second.end(c), idemstore.ErrClaimDone, key)
			}
			if want.State == 0 {
				requireAbsent(t, peer, key)
				continue
			}
			rec := get(t, peer, key)
			assert.Equal(t, want, withoutTimes(rec))
			f.requireExpiresIn(seededTTL, rec)
		}
	}
	f.requireReserved(s, 0)
}

func testRecordOfACompletedKey(t *testing.T, f *fixture) {
	s := f.open()
	started := f.harness.Now()
	c := begin(t, s, "k", withPayload("payload"))
	f.advance(48 * time.Hour)
	assert.Zero(t, get(t, s, "k").ExpiresAt)
	result := []byte("result")
	require.NoError(t, c.Complete(result))

	// The store shares no memory with its callers.
	result[0] = 'X'
	get(t, s, "k").Result[1] = 'X'
	get(t, s, "k").Fingerprint[0]++

	rec := get(t, s, "k")
	f.requireNear(started, rec.StartedAt, "the start")
	f.requireExpiresIn(24*time.Hour, rec)
	assert.Equal(t, idemstore.Record{
		Key:         "k",
		State:       idemstore.Completed,
		Result:      []byte("result"),
		TTL:         24 * time.Hour,
		Attempts:    1,
		Fingerprint: fingerprintOf("payload"),
	}, withoutTimes(rec))
}

func testConcurrentEndings(t *testing.T, f *fixture) {
	c := begin(t, f.open(), "k")
	var winners atomic.Int32
	var callers sync.WaitGroup
	for _, ending := range endings {
		callers.Go(func() {
			if err := ending.end(c); err != nil {
				assert.ErrorIs(t, err, idemstore.ErrClaimDone)
				return
			}
			winners.Add(1)
		})
	}
	callers.Wait()
	assert.EqualValues(t, 1, winners.Load())
}
