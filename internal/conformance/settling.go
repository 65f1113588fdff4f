package conformance

import (
	"bytes"
	"context"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

var settlingCases = []testCase{
	{"ReclaimTakesOnlyAnInterruptedKey", testReclaimTable},
	{"OneOfManyReconcilersWins", testRacingReconcilers},
	{"OnlyReleaseFreesAReclaimedKey", testEndingsOfAReclaim},
	{"ReleaseFreesAKeyWithAStepInDoubt", testReleaseDespiteAStep},
	{"AReconcilersCrashLosesNothing", testKilledReconciler},
	{"Notes", testNotes},
	{"ValuesFollowTheStoresCodec", testSettlingWithValues},
}

func reclaim(t testingT, s *idemstore.Store, key string) (*idemstore.Claim, idemstore.Record) {
	t.Helper()
	c, rec, err := s.Reclaim(bg, key)
	require.NoError(t, err, key)
	return c, rec
}

func withNote(note string) idemstore.Option { return idemstore.WithNote([]byte(note)) }

// beginPayment claims key with all that a reconciler may need, and finishes a step.
func beginPayment(t testingT, s *idemstore.Store, key string) *idemstore.Claim {
	t.Helper()
	c := begin(t, s, key, withPayload("payload"), withNote("ref-1"), idemstore.WithTTL(seededTTL))
	finishStep(t, c, "first", "value")
	return c
}

// requirePaymentKept checks that rec still has all that beginPayment gave it.
func requirePaymentKept(t testingT, rec idemstore.Record, state idemstore.State) {
	t.Helper()
	require.Equal(t, state, rec.State, rec.Key)
	require.Equal(t, "ref-1", string(rec.Note), rec.Key)
	require.Equal(t, fingerprintOf("payload"), rec.Fingerprint, rec.Key)
	require.Equal(t, seededTTL, rec.TTL, rec.Key)
	require.Equal(t, []string{"first"}, rec.Steps, rec.Key)
}

func testReclaimTable(t *testing.T, f *fixture) {
	s, peer := f.openPair()
	seedEachState(t, s)
	for key, want := range map[string]error{
		"absent":      idemstore.ErrNotFound,
		"aborted":     idemstore.ErrNotFound,
		"in-progress": idemstore.ErrInProgress,
		"completed":   idemstore.ErrCompleted,
	} {
		before, _ := peer.Get(bg, key)
		c, _, err := peer.Reclaim(bg, key)
		require.ErrorIs(t, err, want, key)
		require.Nil(t, c, key)
		after, _ := peer.Get(bg, key)
		require.Equal(t, withoutTimes(before), withoutTimes(after), key)
	}
	c, _ := reclaim(t, peer, "interrupted")
	assert.True(t, c.Resumed())
	refused(t, s, "interrupted", idemstore.ErrInProgress, idemstore.WithResume())
}

func testRacingReconcilers(t *testing.T, f *fixture) {
	s, peer := f.openPair()
	require.NoError(t, beginPayment(t, s, "k").Abandon())
	const reconcilers = 32
	winners := make(chan idemstore.Record, reconcilers)
	var all sync.WaitGroup
	for i := range reconcilers {
		all.Go(func() {
			if _, rec, err := []*idemstore.Store{s, peer}[i%2].Reclaim(bg, "k"); err == nil {
				winners <- rec
			} else {
				assert.ErrorIs(t, err, idemstore.ErrInProgress)
			}
		})
	}
	all.Wait()
	require.Len(t, winners, 1)
	requirePaymentKept(t, <-winners, idemstore.InProgress)
}

func testEndingsOfAReclaim(t *testing.T, f *fixture) {
	s, peer := f.openPair()
	require.NoError(t, beginPayment(t, s, "k").Abandon())
	started := get(t, s, "k").StartedAt
	for _, end := range []func(*idemstore.Claim) error{(*idemstore.Claim).Abort, (*idemstore.Claim).Abandon} {
		f.advance(seededTTL / 2)
		c, _ := reclaim(t, peer, "k")
		require.NoError(t, end(c))
		rec := refused(t, s, "k", idemstore.ErrInterrupted)
		requirePaymentKept(t, rec, idemstore.Interrupted)
		assert.True(t, started.Equal(rec.StartedAt), "the age of the doubt is kept")
	}

	c, _ := reclaim(t, peer, "k")
	require.NoError(t, c.Release())
	require.ErrorIs(t, c.Release(), idemstore.ErrClaimDone)
	requirePaymentKept(t, get(t, s, "k"), idemstore.Aborted)
	retry := begin(t, s, "k")
	assert.False(t, retry.Resumed())
	requireSkipped(t, retry, "first", "value")

	require.NoError(t, begin(t, s, "no steps").Abandon())
	c, _ = reclaim(t, peer, "no steps")
	require.NoError(t, c.Release())
	requireAbsent(t, s, "no steps")
}

func testReleaseDespiteAStep(t *testing.T, f *fixture) {
	s := f.open()
	c := beginPayment(t, s, "k")
	_, err := step(c, "second", "", context.DeadlineExceeded)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.NoError(t, c.Release())
	requirePaymentKept(t, get(t, s, "k"), idemstore.Aborted)
}

func testKilledReconciler(t *testing.T, f *fixture) {
	payer := f.open()
	beginPayment(t, payer, "k")
	f.kill(payer)
	reconciler := f.open()
	_, rec := reclaim(t, reconciler, "k")
	requirePaymentKept(t, rec, idemstore.InProgress)
	f.kill(reconciler)

	s := f.open()
	requirePaymentKept(t, refused(t, s, "k", idemstore.ErrInterrupted), idemstore.Interrupted)
	c, _ := reclaim(t, s, "k")
	requireSkipped(t, c, "first", "value")
}

func testNotes(t *testing.T, f *fixture) {
	s, peer := f.openPair()
	c := beginPayment(t, s, "k")
	assert.Equal(t, "ref-1", string(refused(t, peer, "k", idemstore.ErrInProgress, withNote("retry")).Note))
	require.NoError(t, c.Abandon())
	refused(t, peer, "k", idemstore.ErrInterrupted, withNote("retry"))
	var listed []string
	for rec, err := range peer.List(bg, idemstore.Filter{State: idemstore.Interrupted}) {
		require.NoError(t, err)
		listed = append(listed, string(rec.Note))
	}
	assert.Equal(t, []string{"ref-1"}, listed)

	require.NoError(t, begin(t, s, "k", idemstore.WithResume()).Abandon())
	assert.Equal(t, "ref-1", string(get(t, peer, "k").Note))
	c = begin(t, s, "k", idemstore.WithResume(), withNote("ref-2"))
	assert.Equal(t, "ref-2", string(get(t, peer, "k").Note))
	require.NoError(t, c.Complete(nil))
	assert.Nil(t, get(t, peer, "k").Note)

	require.NoError(t, beginPayment(t, s, "resolved").Abandon())
	require.NoError(t, peer.Resolve(bg, "resolved", nil))
	assert.Nil(t, get(t, s, "resolved").Note)
	require.NoError(t, beginPayment(t, s, "forced").Abandon())
	begin(t, s, "forced", idemstore.WithForce())
	assert.Nil(t, get(t, peer, "forced").Note)

	largest := bytes.Repeat([]byte{0, 0xff}, 2048)
	begin(t, s, "largest", idemstore.WithNote(largest))
	assert.Equal(t, largest, get(t, peer, "largest").Note)
	_, _, err := s.Begin(bg, "too large", idemstore.WithNote(append(largest, 0)))
	require.ErrorContains(t, err, "4097 bytes, and the limit is 4096")
	requireAbsent(t, s, "too large")
}

func testSettlingWithValues(t *testing.T, f *fixture) {
	type receipt struct {
		ID string `json:"id"`
	}
	s := f.openWith(idemstore.Options{Codec: idemstore.JSON})
	require.NoError(t, beginPayment(t, s, "k").Abandon())
	c, _ := reclaim(t, s, "k")
	finishStep(t, c, "own", "own value")
	for name, want := range map[string]string{"first": "value", "own": "own value", "never run": ""} {
		got, finished, err := idemstore.StepValue[string](c, name)
		require.NoError(t, err)
		assert.Equal(t, want, got)
		assert.Equal(t, want != "", finished)
	}
	_, finished, err := idemstore.StepValue[int](c, "first")
	require.Error(t, err)
	assert.True(t, finished)
	requireSkipped(t, c, "first", "value")

	require.NoError(t, idemstore.CompleteValue(c, receipt{"r-1"}))
	assert.Contains(t, string(get(t, s, "k").Result), `{"id":"r-1"}`)
	got, replayed, err := idemstore.Do(bg, s, "k", func(context.Context, *idemstore.Claim) (receipt, error) {
		return receipt{}, errDeclined
	})
	require.NoError(t, err)
	assert.True(t, replayed)
	assert.Equal(t, receipt{"r-1"}, got)

	c = begin(t, s, "unstorable")
	require.Error(t, idemstore.CompleteValue(c, make(chan int)))
	require.NoError(t, c.Abort())
	assert.Equal(t, idemstore.Interrupted, get(t, s, "unstorable").State, "the work was done")
}
