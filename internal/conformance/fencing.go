package conformance

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

// In these cases an owner is taken for dead, and then carries on.
var fencingCases = []testCase{
	{"ALateCallChangesNothingOnceTheKeyIsTaken", testLateCalls},
	{"AStepThatWasRunningIsNotRecorded", testStepOverlapsATakeover},
	{"DoReturnsItsValueBesideTheLoss", testDoOverlapsATakeover},
	{"ALateCompleteSucceedsIfNobodyTookTheKey", testLateCompleteOfAnUntakenKey},
}

func (f *fixture) feignDeath(s *idemstore.Store) {
	f.t.Helper()
	require.NoError(f.t, f.harness.FeignDeath(s))
}

func requireLost(t *testing.T, err error, key string) {
	t.Helper()
	require.ErrorIs(t, err, idemstore.ErrClaimLost, key)
	require.ErrorIs(t, err, idemstore.ErrNotRecorded, key)
}

func testLateCalls(t *testing.T, f *fixture) {
	f.needPeers(t)
	s, peer := f.openPair()
	lateCalls := map[string]func(*idemstore.Claim) error{
		"Step": func(c *idemstore.Claim) error {
			_, err := idemstore.Step(bg, c, "late", func(context.Context) (int, error) {
				t.Error("a step ran on a key that is another claim's")
				return 0, nil
			})
			return err
		},
	}
	for _, ending := range endings {
		lateCalls[ending.name] = ending.end
	}
	// Each takeover returns the successor's claim, if that is still open.
	takeovers := map[string]func(key string) *idemstore.Claim{
		"resumed": func(key string) *idemstore.Claim { return begin(t, peer, key, idemstore.WithResume()) },
		"forced":  func(key string) *idemstore.Claim { return begin(t, peer, key, idemstore.WithForce()) },
		"forgotten and claimed": func(key string) *idemstore.Claim {
			require.NoError(t, peer.Forget(bg, key))
			return begin(t, peer, key)
		},
		"resumed and completed": func(key string) *idemstore.Claim {
			complete(t, peer, key, "the successor's", idemstore.WithResume())
			return nil
		},
		"resumed and abandoned": func(key string) *idemstore.Claim {
			require.NoError(t, begin(t, peer, key, idemstore.WithResume()).Abandon())
			return nil
		},
		"resolved": func(key string) *idemstore.Claim {
			require.NoError(t, peer.Resolve(bg, key, []byte("by hand")))
			return nil
		},
	}

	// Abort deletes a key that has no steps and rewrites one that has, so both are tried.
	type trial struct {
		key      string
		claim    *idemstore.Claim
		takeOver func(string) *idemstore.Claim
		lateCall func(*idemstore.Claim) error
	}
	var trials []trial
	for call, lateCall := range lateCalls {
		for takeover, takeOver := range takeovers {
			key := call + " of a key that was " + takeover
			stepped := begin(t, s, key+", with a step")
			finishStep(t, stepped, "first", "value")
			trials = append(trials,
				trial{key, begin(t, s, key), takeOver, lateCall},
				trial{key + ", with a step", stepped, takeOver, lateCall},
			)
		}
	}
	f.feignDeath(s)

	for _, trial := range trials {
		successor := trial.takeOver(trial.key)
		before := get(t, peer, trial.key)
		requireLost(t, trial.lateCall(trial.claim), trial.key)
		after := get(t, peer, trial.key)
		require.Equal(t, withoutTimes(before), withoutTimes(after))
		f.requireNear(before.ExpiresAt, after.ExpiresAt, "the expiry of "+trial.key)
		if successor != nil {
			require.NoError(t, successor.Complete([]byte("the successor's")), trial.key)
			assert.Equal(t, "the successor's", string(get(t, peer, trial.key).Result))
		}
	}

	complete(t, s, "the owner goes on working", "result")
	refused(t, peer, "the owner goes on working", idemstore.ErrCompleted)
}

func testStepOverlapsATakeover(t *testing.T, f *fixture) {
	f.needPeers(t)
	s, peer := f.openPair()
	late := begin(t, s, "k")
	var successor *idemstore.Claim
	got, err := idemstore.Step(bg, late, "pay", func(context.Context) (string, error) {
		f.feignDeath(s)
		successor = begin(t, peer, "k", idemstore.WithResume())
		finishStep(t, successor, "pay", "the successor's")
		return "the first owner's", nil
	})
	requireLost(t, err, "k")
	assert.Equal(t, "the first owner's", got)
	requireLost(t, late.Abort(), "k")

	require.NoError(t, successor.Abandon())
	third := begin(t, peer, "k", idemstore.WithResume())
	assert.Equal(t, []string{"pay"}, third.Record().Steps)
	requireSkipped(t, third, "pay", "the successor's")
}

func testDoOverlapsATakeover(t *testing.T, f *fixture) {
	f.needPeers(t)
	s, peer := f.openPair()
	got, _, err := idemstore.Do(bg, s, "k", func(context.Context, *idemstore.Claim) (string, error) {
		f.feignDeath(s)
		_, _, err := idemstore.Do(bg, peer, "k", returning("the successor's", nil), idemstore.WithResume())
		return "the first owner's", err
	})
	requireLost(t, err, "k")
	assert.Equal(t, "the first owner's", got)

	got, _, err = idemstore.Do(bg, s, "k", returning("", errDeclined))
	require.NoError(t, err)
	assert.Equal(t, "the successor's", got)
	f.requireReserved(s, 0)
}

func testLateCompleteOfAnUntakenKey(t *testing.T, f *fixture) {
	f.needPeers(t)
	s, peer := f.openPair()
	// A sweep sees every key, so it comes last.
	meanwhile := []struct {
		key    string
		happen func(key string)
	}{
		{"read", func(key string) { require.Equal(t, idemstore.Interrupted, get(t, peer, key).State) }},
		{"reported", func(key string) { refused(t, peer, key, idemstore.ErrInterrupted) }},
		{"forgotten", func(key string) { require.NoError(t, peer.Forget(bg, key)) }},
		{"reported and expired", func(key string) {
			refused(t, peer, key, idemstore.ErrInterrupted)
			f.requireLasts(peer, key, time.Hour)
		}},
		{"swept", func(string) { sweep(t, peer) }},
	}
	claims := map[string]*idemstore.Claim{}
	for _, event := range meanwhile {
		claims[event.key] = begin(t, s, event.key, idemstore.WithTTL(time.Hour))
		finishStep(t, claims[event.key], "first", "value")
	}
	f.feignDeath(s)

	for _, event := range meanwhile {
		event.happen(event.key)
		require.NoError(t, claims[event.key].Complete([]byte("result")), event.key)
		rec := refused(t, peer, event.key, idemstore.ErrCompleted)
		assert.Equal(t, "result", string(rec.Result), event.key)
		assert.Equal(t, []string{"first"}, rec.Steps, event.key)
		f.requireExpiresIn(time.Hour, rec)
	}
}
