package conformance

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/big"
	"net/url"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

var doCases = []testCase{
	{"ReplaysItsValue", testDoReplays},
	{"RunsOnceAmongDuplicates", testDoAmongDuplicates},
	{"EndsTheClaimAsTheErrorWarrants", testDoAfterAnError},
	{"AbandonsWhenItsFunctionDoesNotReturn", testDoWithoutAReturn},
	{"RecordsWorkWhoseValueCannotBeEncoded", testDoWithAnUnencodableValue},
	{"NeverRerunsOverAValueOfAnotherType", testDoWithAnotherType},
	{"RefusesATypeThatWouldBeLost", testDoRefusesAType},
}

// returning makes a function for Do.
func returning[T any](v T, err error) func(context.Context, *idemstore.Claim) (T, error) {
	return func(context.Context, *idemstore.Claim) (T, error) { return v, err }
}

// requireReplayed checks that peer replays the value that s has stored.
func requireReplayed[T any](t *testing.T, s, peer *idemstore.Store, want T) {
	t.Helper()
	key := fmt.Sprintf("%T %v", want, want)
	got, replayed, err := idemstore.Do(bg, s, key, returning(want, nil))
	require.NoError(t, err)
	assert.Equal(t, want, got)
	assert.False(t, replayed)

	var zero T
	got, replayed, err = idemstore.Do(bg, peer, key, returning(zero, errDeclined))
	require.NoError(t, err)
	assert.Equal(t, want, got)
	assert.True(t, replayed)
}

func testDoReplays(t *testing.T, f *fixture) {
	type receipt struct {
		ID    string
		Lines []int
		Next  *receipt
	}
	s, peer := f.openPair()
	requireReplayed(t, s, peer, receipt{"r1", []int{1, 2}, &receipt{ID: "r2"}})
	requireReplayed(t, s, peer, (*receipt)(nil))
	requireReplayed(t, s, peer, struct{}{})
	requireReplayed(t, s, peer, map[string]int{"a": 1})
	requireReplayed(t, s, peer, *big.NewInt(12))
	requireReplayed(t, s, peer, time.Unix(5, 6))
}

func testDoAmongDuplicates(t *testing.T, f *fixture) {
	const keys, duplicates = 10, 8
	s, peer := f.openPair()
	var charges [keys]atomic.Int32
	var callers sync.WaitGroup
	for key := range keys {
		charge := func(context.Context, *idemstore.Claim) (int32, error) { return charges[key].Add(1), nil }
		for i := range duplicates {
			store := []*idemstore.Store{s, peer}[i%2]
			callers.Go(func() {
				got, _, err := idemstore.Do(bg, store, fmt.Sprint(key), charge, idemstore.WithWait())
				assert.NoError(t, err)
				assert.EqualValues(t, 1, got)
			})
		}
	}
	callers.Wait()
	for key := range keys {
		assert.EqualValues(t, 1, charges[key].Load())
	}
}

func testDoAfterAnError(t *testing.T, f *fixture) {
	s := f.open()
	for cause, inDoubt := range map[error]bool{
		errDeclined:      false,
		context.Canceled: true,
		fmt.Errorf("charge: %w", context.DeadlineExceeded):              true,
		&url.Error{Err: fmt.Errorf("read: %w", os.ErrDeadlineExceeded)}: true,
		errors.Join(&url.Error{Err: io.EOF}, os.ErrDeadlineExceeded):    true,
	} {
		key := cause.Error()
		_, _, err := idemstore.Do(bg, s, key, returning(0, cause))
		require.ErrorIs(t, err, cause)
		if inDoubt {
			assert.Equal(t, idemstore.Interrupted, get(t, s, key).State, key)
		} else {
			requireAbsent(t, s, key)
		}
	}

	ctx, cancel := context.WithCancel(bg)
	defer cancel()
	_, _, err := idemstore.Do(ctx, s, "caller left", func(context.Context, *idemstore.Claim) (int, error) {
		cancel()
		return 0, errDeclined
	})
	require.Equal(t, errDeclined, err)
	assert.Equal(t, idemstore.Interrupted, get(t, s, "caller left").State)

	_, _, err = idemstore.Do(bg, s, "aborted by hand", func(_ context.Context, c *idemstore.Claim) (int, error) {
		return 0, errors.Join(c.Abort(), context.Canceled)
	})
	require.NotErrorIs(t, err, idemstore.ErrClaimDone)
	requireAbsent(t, s, "aborted by hand")
}

func testDoWithoutAReturn(t *testing.T, f *fixture) {
	s := f.open()
	assert.PanicsWithValue(t, "boom", func() {
		_, _, _ = idemstore.Do(bg, s, "panic", func(context.Context, *idemstore.Claim) (int, error) { panic("boom") })
	})
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_, _, _ = idemstore.Do(bg, s, "exit", func(context.Context, *idemstore.Claim) (int, error) {
			runtime.Goexit()
			return 0, nil
		})
	}()
	<-exited
	assert.ElementsMatch(t, []string{"panic", "exit"}, listKeys(t, s, idemstore.Filter{State: idemstore.Interrupted}))
}

func testDoWithAnUnencodableValue(t *testing.T, f *fixture) {
	type holder struct{ Callback any }
	s := f.open()
	v, _, err := idemstore.Do(bg, s, "k", returning(holder{func() {}}, nil))
	require.ErrorIs(t, err, idemstore.ErrResultDropped)
	assert.NotNil(t, v.Callback)
	_, replayed, err := idemstore.Do(bg, s, "k", returning(holder{}, errDeclined))
	require.ErrorIs(t, err, idemstore.ErrResultDropped)
	assert.True(t, replayed)

	cycle := &holder{}
	cycle.Callback = cycle
	_, _, err = idemstore.Do(bg, s, "cycle", returning(cycle, nil))
	require.ErrorIs(t, err, idemstore.ErrResultDropped)
	require.ErrorContains(t, err, "contains itself")
}

func testDoWithAnotherType(t *testing.T, f *fixture) {
	s := f.open()
	_, _, err := idemstore.Do(bg, s, "k", returning("text", nil))
	require.NoError(t, err)
	_, _, err = idemstore.Do(bg, s, "k", returning(0, errDeclined))
	require.ErrorContains(t, err, "not a int")
}

func testDoRefusesAType(t *testing.T, f *fixture) {
	type private struct{ id int }
	s := f.open()
	_, _, structErr := idemstore.Do(bg, s, "k", returning([]*private{{id: 1}}, errDeclined))
	_, _, chanErr := idemstore.Do(bg, s, "k", returning(make(chan int), errDeclined))
	_, _, readerErr := idemstore.Do(bg, s, "k", returning[io.Reader](nil, errDeclined))
	_, _, fieldErr := idemstore.Do(bg, s, "k", returning(struct{ Amount private }{}, errDeclined))
	for _, err := range []error{structErr, fieldErr, chanErr, readerErr} {
		require.ErrorContains(t, err, "cannot be stored")
	}
	assert.Zero(t, stats(t, s).Begins)
	f.requireCommits(s, 0)
}
