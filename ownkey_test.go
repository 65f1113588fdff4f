package idemstore_test

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

func waitForKey(ctx context.Context, s *idemstore.Store, key string) error {
	_, _, err := idemstore.Do(ctx, s, key, func(context.Context, *idemstore.Claim) (int, error) { return 0, nil }, idemstore.WithWait())
	return err
}

// In a bubble, a wait that cannot end fails the test at once.
func TestWorkCannotWaitForItsOwnKey(t *testing.T) {
	waits := map[string]func(context.Context, *idemstore.Store, string) error{
		"Do": waitForKey,
		"Begin": func(ctx context.Context, s *idemstore.Store, key string) error {
			_, _, err := s.Begin(ctx, key, idemstore.WithWait())
			return err
		},
		"DoTx": func(ctx context.Context, s *idemstore.Store, key string) error {
			_, _, err := idemstore.DoTx(ctx, s, key, func(*idemstore.Tx) (int, error) { return 0, nil }, idemstore.WithWait())
			return err
		},
		"through another key": func(ctx context.Context, s *idemstore.Store, key string) error {
			return guardedCalls["Do"](ctx, s, "inner "+key, func(ctx context.Context) error { return waitForKey(ctx, s, key) })
		},
	}
	synctest.Test(t, func(t *testing.T) {
		s := openForValues(t, "", idemstore.Options{SweepInterval: -1})
		for callName, call := range guardedCalls {
			for waitName, wait := range waits {
				key := waitName + " in " + callName
				err := call(t.Context(), s, key, func(ctx context.Context) error { return wait(ctx, s, key) })
				require.ErrorIs(t, err, idemstore.ErrInProgress, key)
				assert.ErrorContains(t, err, "wait for itself", key)
			}
		}
	})
}

func TestWorkStillWaitsForClaimsThatAreNotItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := openForValues(t, "", idemstore.Options{SweepInterval: -1})
		other := openForValues(t, "", idemstore.Options{SweepInterval: -1})
		requireWaits := func(ctx context.Context, s *idemstore.Store, key string) {
			holder, _, err := s.Begin(t.Context(), key, idemstore.WithForce())
			require.NoError(t, err)
			waited := make(chan error, 1)
			go func() { waited <- waitForKey(ctx, s, key) }()
			synctest.Wait()
			require.Empty(t, waited)
			require.NoError(t, holder.Abort())
			require.NoError(t, <-waited)
		}

		var ended context.Context
		require.NoError(t, guardedCalls["Do"](t.Context(), s, "k", func(ctx context.Context) error {
			requireWaits(ctx, s, "another key")
			requireWaits(ctx, other, "k")
			ended = ctx
			return nil
		}))
		requireWaits(ended, s, "k")
	})
}
