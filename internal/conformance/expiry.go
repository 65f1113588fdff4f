package conformance

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

var expiryCases = []testCase{
	{"AnExpiredRecordIsInvisibleAtOnce", testExpiredRecordIsInvisible},
	{"ClaimsAndForeverNeverExpire", testWhatNeverExpires},
	{"ADeadOwnersTTLStartsWhenItIsReported", testDeadOwnersTTL},
	{"SweepRemovesOnlyWhatHasExpired", testSweep},
	{"AStoreSweepsByItself", testBackgroundSweep},
}

func testExpiredRecordIsInvisible(t *testing.T, f *fixture) {
	s := f.openWith(idemstore.Options{TTL: time.Hour})
	complete(t, s, "k", "first", withPayload("payload"))
	f.requireLasts(s, "k", time.Hour)
	assert.Empty(t, listKeys(t, s, idemstore.Filter{}))

	complete(t, s, "k", "second", withPayload("another"))
	assert.Zero(t, sweep(t, s), "the key has been used again")
	assert.Equal(t, 1, get(t, s, "k").Attempts)
}

func testWhatNeverExpires(t *testing.T, f *fixture) {
	s, peer := f.openPair()
	slow := begin(t, s, "slow", idemstore.WithTTL(time.Hour))
	complete(t, s, "forever", "", idemstore.WithTTL(idemstore.Forever))
	complete(t, s, "nearly forever", "", idemstore.WithTTL(idemstore.Forever-1))
	f.advance(10 * 365 * 24 * time.Hour)

	assert.Zero(t, sweep(t, peer))
	assert.Zero(t, get(t, peer, "forever").ExpiresAt)
	assert.Equal(t, idemstore.Forever-1, get(t, peer, "nearly forever").TTL)
	refused(t, peer, "slow", idemstore.ErrInProgress, idemstore.WithResume())
	require.NoError(t, slow.Complete(nil))
	f.requireLasts(peer, "slow", time.Hour)
}

func testDeadOwnersTTL(t *testing.T, f *fixture) {
	doomed := f.open()
	begin(t, doomed, "killed", idemstore.WithTTL(time.Hour), withPayload("payload"))
	f.kill(doomed)
	closed := f.open()
	begin(t, closed, "closed", idemstore.WithTTL(time.Hour), withPayload("payload"))
	require.NoError(t, closed.Close())
	f.advance(7 * 24 * time.Hour)

	// Only ErrInterrupted tells a caller that the outcome is unknown.
	s := f.open()
	assert.Zero(t, sweep(t, s))
	for _, key := range []string{"killed", "closed"} {
		refused(t, s, key, idemstore.ErrMismatch, withPayload("other"))
		f.advance(2 * time.Hour)
		assert.Zero(t, get(t, s, key).ExpiresAt)

		f.requireExpiresIn(time.Hour, refused(t, s, key, idemstore.ErrInterrupted))
		f.advance(20 * time.Minute)
		refused(t, s, key, idemstore.ErrInterrupted)
		f.requireLasts(s, key, 40*time.Minute)
		assert.Equal(t, 1, sweep(t, s))
	}
}

func testSweep(t *testing.T, f *fixture) {
	s, peer := f.openPair()
	brief := numbered("brief", sized(100, 2500))
	completeAll(t, s, brief, seededTTL)
	seedEachState(t, s)
	complete(t, s, "kept", "", idemstore.WithTTL(seededTTL+f.tick()))
	commits := stats(t, peer).Commits
	assert.Zero(t, sweep(t, peer))
	f.requireCommits(peer, commits)
	f.advance(seededTTL)

	expired := len(brief) + 3
	assert.Equal(t, expired, sweep(t, peer))
	assert.ElementsMatch(t, []string{"in-progress", "kept"}, listKeys(t, s, idemstore.Filter{}))
	st := stats(t, peer)
	assert.Equal(t, []int64{1, 1, 0, 0}, countsByState(st))
	assert.EqualValues(t, expired, st.Swept)
	assert.EqualValues(t, 2, st.Sweeps)
	assert.Zero(t, sweep(t, peer))
}

func testBackgroundSweep(t *testing.T, f *fixture) {
	s := f.openWith(idemstore.Options{SweepInterval: 5 * time.Millisecond})
	complete(t, s, "brief", "", idemstore.WithTTL(time.Hour))
	complete(t, s, "kept", "")
	f.advance(time.Hour)
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		st, err := s.Stats(bg)
		require.NoError(t, err)
		assert.EqualValues(t, 1, st.Completed)
		assert.EqualValues(t, 1, st.Swept)
	}, patience, 5*time.Millisecond)
}
