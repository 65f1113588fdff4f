package idemstore_test

import (
	"fmt"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

func TestSweeperRemovesOnlyWhatHasExpired(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t, &idemstore.Options{TTL: time.Minute})
		begin(t, s, "live")
		for round := range 5 {
			fill(t, s, fmt.Sprint("kept", round, "-"), 100, idemstore.Forever)
			fill(t, s, fmt.Sprint("brief", round, "-"), 700, time.Minute)
		}
		time.Sleep(time.Minute)
		synctest.Wait()
		st := stats(t, s)
		assert.Equal(t, []int64{1, 500, 3500, 1}, []int64{st.InProgress, st.Completed, st.Swept, st.Sweeps})

		time.Sleep(time.Hour)
		assert.Equal(t, st.Commits, stats(t, s).Commits, "a sweep with nothing due writes nothing")
	})
}

func TestShortLivedProgramsKeepTheirStoreSmall(t *testing.T) {
	path, m := tempPath(t), &machine{wall: today}
	var settled int64
	for run := range 30 {
		s := m.open(t, path, nil)
		fill(t, s, fmt.Sprint(run, "-"), 1000, time.Hour)
		require.NoError(t, s.Close())
		m.pass(time.Hour)
		if run == 9 {
			settled = must(os.Stat(path)).Size()
		}
	}
	assert.Less(t, must(os.Stat(path)).Size(), 2*settled)
	assert.EqualValues(t, 1000, stats(t, m.open(t, path, manual())).Completed)
}

func TestFirstCommitSweepsForProgramsThatNeverClose(t *testing.T) {
	path, m := tempPath(t), &machine{wall: today}
	s := m.open(t, path, nil)
	fill(t, s, "old", 50, time.Hour)
	require.NoError(t, s.Close())
	m.pass(time.Hour)

	s = m.open(t, path, nil)
	begin(t, s, "new")
	st := stats(t, s)
	assert.Equal(t, []int64{0, 50, 1}, []int64{st.Completed, st.Swept, st.Commits})
}
