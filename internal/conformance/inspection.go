package conformance

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

var inspectionCases = []testCase{
	{"Stats", testStats},
	{"ListFilters", testListFilters},
	{"ListLetsItsLoopWrite", testListLetsItsLoopWrite},
}

// countsByState returns the numbers of records, in the order of the states.
func countsByState(st idemstore.Stats) []int64 {
	return []int64{st.InProgress, st.Completed, st.Interrupted, st.Aborted}
}

func testStats(t *testing.T, f *fixture) {
	s, peer := f.openPair()
	seedEachState(t, s)
	refused(t, s, "completed", idemstore.ErrCompleted)
	refused(t, s, "completed", idemstore.ErrCompleted)
	refused(t, s, "completed", idemstore.ErrMismatch, withPayload("other"))
	refused(t, s, "in-progress", idemstore.ErrInProgress)
	refused(t, s, "interrupted", idemstore.ErrInterrupted)
	refused(t, s, "", idemstore.ErrInvalidKey)
	sweep(t, s)

	st := stats(t, s)
	assert.Equal(t, []int64{1, 1, 1, 1}, countsByState(st))
	assert.Equal(t, []int64{9, 2, 3, 1, 0}, []int64{st.Begins, st.Replays, st.Conflicts, st.Sweeps, st.Swept})
	f.requireCommits(s, 11)

	if f.Peers {
		st = stats(t, peer)
		assert.Equal(t, []int64{1, 1, 1, 1}, countsByState(st))
		assert.Zero(t, st.Begins, "a store counts only its own calls")
	}
}

func testListFilters(t *testing.T, f *fixture) {
	s, peer := f.openPair()
	seedEachState(t, s)
	for state := idemstore.InProgress; state <= idemstore.Aborted; state++ {
		assert.Equal(t, []string{state.String()}, listKeys(t, peer, idemstore.Filter{State: state}))
	}
	assert.ElementsMatch(t, []string{"in-progress", "interrupted"}, listKeys(t, peer, idemstore.Filter{Prefix: "in"}))
	assert.Empty(t, listKeys(t, peer, idemstore.Filter{Prefix: "in", State: idemstore.Completed}))

	var errs []error
	for _, err := range peer.List(bg, idemstore.Filter{State: idemstore.Aborted + 1}) {
		errs = append(errs, err)
	}
	require.Len(t, errs, 1)
	assert.ErrorContains(t, errs[0], "unknown state")

	for rec, err := range peer.List(bg, idemstore.Filter{}) {
		require.NoError(t, err)
		assert.Equal(t, withoutTimes(get(t, s, rec.Key)), withoutTimes(rec))
		break // a loop may stop early
	}
}

func testListLetsItsLoopWrite(t *testing.T, f *fixture) {
	s := f.open()
	keys := numbered("a", 1200)
	completeAll(t, s, keys, 0)
	seen := map[string]bool{}
	for rec, err := range s.List(bg, idemstore.Filter{Prefix: "a"}) {
		require.NoError(t, err)
		require.False(t, seen[rec.Key], "%s is listed twice", rec.Key)
		seen[rec.Key] = true
		if len(seen)%sized(400, 100) == 0 {
			complete(t, s, rec.Key, "again", idemstore.WithForce())
			completeAll(t, s, numbered("b"+rec.Key+"/", 200), 0)
			f.upkeep(s)
		}
	}
	assert.Len(t, seen, len(keys))
}
