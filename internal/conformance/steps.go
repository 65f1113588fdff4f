package conformance

import (
	"context"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

var stepCases = []testCase{
	{"FinishedOnesAreSkippedByLaterAttempts", testFinishedStepsAreSkipped},
	{"ANameIsUsedOnceInAnAttempt", testStepNameUsedTwice},
	{"AbortWithOneInDoubtAbandons", testAbortWithAStepInDoubt},
	{"OneWithADroppedValueStaysDone", testStepWithADroppedValue},
	{"Concurrent", testConcurrentSteps},
	{"StepKey", testStepKey},
}

func testFinishedStepsAreSkipped(t *testing.T, f *fixture) {
	s, peer := f.openPair()
	large := strings.Repeat("x", 20000)
	c := begin(t, s, "k")
	finishStep(t, c, "reserve", large)
	_, err := step(c, "pay", "", errDeclined)
	require.ErrorIs(t, err, errDeclined)
	assert.Equal(t, []string{"reserve"}, get(t, peer, "k").Steps)
	require.NoError(t, c.Abort())
	assert.Equal(t, idemstore.Aborted, get(t, peer, "k").State)

	c = begin(t, peer, "k")
	requireSkipped(t, c, "reserve", large)
	finishStep(t, c, "pay", "paid")
	require.NoError(t, c.Complete(nil))
	assert.Equal(t, []string{"reserve", "pay"}, get(t, s, "k").Steps)
	_, err = step(c, "late", "", errDeclined)
	require.ErrorIs(t, err, idemstore.ErrClaimDone)
}

func testStepNameUsedTwice(t *testing.T, f *fixture) {
	s := f.open()
	for range 2 { // it is an error whether the first use ran or was skipped
		c := begin(t, s, "k")
		finishStep(t, c, "pay", "paid")
		_, err := step(c, "pay", "", nil)
		require.ErrorContains(t, err, "used twice")
		require.NoError(t, c.Abort())
	}

	c := begin(t, s, "k")
	_, err := step(c, "failed", "", errDeclined)
	require.ErrorIs(t, err, errDeclined)
	finishStep(t, c, "failed", "retried")

	_, err = step(c, "in doubt", "", context.DeadlineExceeded)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	_, err = step(c, "in doubt", "", nil)
	require.ErrorContains(t, err, "used twice")

	for _, name := range []string{"", strings.Repeat("n", idemstore.MaxKeySize+1)} {
		_, err = step(c, name, "", nil)
		require.ErrorIs(t, err, idemstore.ErrInvalidKey)
	}
}

func testAbortWithAStepInDoubt(t *testing.T, f *fixture) {
	s := f.open()
	c := begin(t, s, "panicked")
	assert.Panics(t, func() {
		_, _ = idemstore.Step(bg, c, "pay", func(context.Context) (int, error) { panic("boom") })
	})
	require.NoError(t, c.Abort())
	assert.Equal(t, idemstore.Interrupted, get(t, s, "panicked").State)

	c = begin(t, s, "running")
	v, err := idemstore.Step(bg, c, "pay", func(context.Context) (int, error) { return 1, c.Abort() })
	assert.ErrorIs(t, err, idemstore.ErrNotRecorded)
	assert.Equal(t, 1, v)
	assert.Equal(t, idemstore.Interrupted, get(t, s, "running").State)
}

func testStepWithADroppedValue(t *testing.T, f *fixture) {
	s := f.openWith(idemstore.Options{MaxResultSize: 4})
	c := begin(t, s, "k")
	v, err := step(c, "pay", "too long", nil)
	require.ErrorIs(t, err, idemstore.ErrResultDropped)
	assert.Equal(t, "too long", v)
	require.NoError(t, c.Abort())
	_, err = step(begin(t, s, "k"), "pay", "", errDeclined)
	require.ErrorIs(t, err, idemstore.ErrResultDropped)
}

func testConcurrentSteps(t *testing.T, f *fixture) {
	s, peer := f.openPair()
	names := numbered("step", sized(30, 200))
	c := begin(t, s, "k")
	var steps sync.WaitGroup
	for _, name := range names {
		steps.Go(func() {
			_, err := step(c, name, "value of "+name, nil)
			assert.NoError(t, err)
		})
	}
	steps.Wait()
	assert.Equal(t, c.Record().Steps, get(t, peer, "k").Steps)
	require.NoError(t, c.Abort())

	c = begin(t, peer, "k")
	for _, name := range names {
		requireSkipped(t, c, name, "value of "+name)
	}
}

func testStepKey(t *testing.T, f *fixture) {
	s := f.open()
	// printf 'idemstore step\0\0\0\0\7order-1pay' | sha256sum
	assert.Equal(t, "00adc6c1fba3b40dd0078a2e9259823eb6f9c6be56143a6d95c7bb767c549abc", begin(t, s, "order-1").StepKey("pay"))
	assert.NotEqual(t, begin(t, s, "a").StepKey("bc"), begin(t, s, "ab").StepKey("c"))
}
