package conformance

import (
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

var ownerCases = []testCase{
	{"AKilledOwnersClaimIsInterrupted", testKilledOwner},
	{"AWaiterLearnsThatTheOwnerHasGone", testWaiterOutlivesTheOwner},
	{"Close", testClose},
	{"CloseUnderLoadKeepsWhatWasAcknowledged", testCloseUnderLoad},
}

func testKilledOwner(t *testing.T, f *fixture) {
	doomed := f.open()
	seedEachState(t, doomed)
	f.kill(doomed)

	s := f.open()
	assert.Equal(t, "result", string(get(t, s, "completed").Result))
	assert.Equal(t, []int64{0, 1, 2, 1}, countsByState(stats(t, s)))
	assert.Empty(t, listKeys(t, s, idemstore.Filter{State: idemstore.InProgress}))
	assert.ElementsMatch(t, []string{"in-progress", "interrupted"}, listKeys(t, s, idemstore.Filter{State: idemstore.Interrupted}))

	assert.Zero(t, sweep(t, s))
	c := begin(t, s, "in-progress", idemstore.WithResume())
	assert.True(t, c.Resumed())
	requireSkipped(t, c, "first", "value")
}

func testWaiterOutlivesTheOwner(t *testing.T, f *fixture) {
	f.needPeers(t)
	s, bystander := f.openPair()
	begin(t, bystander, "live")
	for key, end := range map[string]func(*idemstore.Store){
		"killed": f.kill,
		"closed": func(owner *idemstore.Store) { require.NoError(t, owner.Close()) },
	} {
		owner := f.open()
		begin(t, owner, key)
		await := startWaiter(t, s, key)
		end(owner)
		assert.Equal(t, idemstore.Interrupted, get(t, s, key).State)
		require.ErrorIs(t, await().err, idemstore.ErrInterrupted, key)
		refused(t, s, "live", idemstore.ErrInProgress, idemstore.WithResume())
	}
}

func testClose(t *testing.T, f *fixture) {
	s := f.open()
	c := begin(t, s, "k")
	await := startWaiter(t, s, "k")
	require.NoError(t, s.Close())
	require.NoError(t, s.Close())

	errs := map[string]error{
		"a waiter": await().err,
		"Forget":   s.Forget(bg, "k"),
		"Resolve":  s.Resolve(bg, "k", nil),
	}
	_, _, errs["Begin"] = s.Begin(bg, "new")
	_, errs["Get"] = s.Get(bg, "k")
	_, errs["Sweep"] = s.Sweep(bg)
	_, errs["Stats"] = s.Stats(bg)
	_, errs["Step"] = step(c, "first", "", errDeclined)
	errs["Complete"] = c.Complete(nil)
	errs["List"] = nil
	for _, err := range s.List(bg, idemstore.Filter{}) {
		errs["List"] = err
	}
	for call, err := range errs {
		assert.ErrorIs(t, err, idemstore.ErrClosed, call)
	}
	assert.ErrorIs(t, errs["Complete"], idemstore.ErrNotRecorded)
	assert.Equal(t, idemstore.Interrupted, get(t, f.open(), "k").State)
}

func testCloseUnderLoad(t *testing.T, f *fixture) {
	s := f.open()
	acknowledged := make(chan string, 1<<16)
	var workers sync.WaitGroup
	for worker := range 32 {
		workers.Go(func() {
			for i := 0; ; i++ {
				key := fmt.Sprint(worker, "-", i)
				c, _, err := s.Begin(bg, key)
				if err == nil {
					err = c.Complete([]byte(key))
				}
				if err != nil {
					assert.ErrorIs(t, err, idemstore.ErrClosed)
					return
				}
				acknowledged <- key
			}
		})
	}
	go func() {
		workers.Wait()
		close(acknowledged)
	}()
	var keys []string
	for key := range acknowledged {
		keys = append(keys, key)
		if len(keys) == sized(100, 500) {
			assert.NoError(t, s.Close())
		}
	}

	s = f.open()
	for _, key := range keys {
		require.Equal(t, key, string(get(t, s, key).Result))
	}
	assert.EqualValues(t, len(keys), stats(t, s).Completed)
}
