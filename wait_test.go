package idemstore_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

func TestShutdownAnswersTheWaitersOfALiveClaim(t *testing.T) {
	for name, tc := range map[string]struct {
		end  func(*idemstore.Claim) error
		want error
	}{
		"completed": {func(c *idemstore.Claim) error { return c.Complete(nil) }, idemstore.ErrCompleted},
		"abandoned": {(*idemstore.Claim).Abandon, idemstore.ErrInterrupted},
		"aborted":   {(*idemstore.Claim).Abort, idemstore.ErrClosed},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := openForValues(t, "", idemstore.Options{SweepInterval: -1})
			live, _, err := s.Begin(t.Context(), "k")
			require.NoError(t, err)
			answers := make(chan error, 16)
			addWaiters := func(n int) {
				for range n {
					go func() {
						_, _, err := s.Begin(t.Context(), "k", idemstore.WithWait())
						answers <- err
					}()
				}
				synctest.Wait()
			}

			addWaiters(cap(answers) / 2)
			closed := make(chan error)
			go func() { closed <- s.Shutdown(t.Context()) }()
			synctest.Wait()
			addWaiters(cap(answers) / 2)
			require.NoError(t, tc.end(live))

			require.NoError(t, <-closed)
			for range cap(answers) {
				assert.ErrorIs(t, <-answers, tc.want, name)
			}
		})
	}
}

func TestShutdownReportsThatItCutATransactionShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := openForValues(t, "", idemstore.Options{SweepInterval: -1})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, _, err := idemstore.DoTx(t.Context(), s, "k", func(*idemstore.Tx) (int, error) {
			assert.ErrorIs(t, s.Shutdown(ctx), context.DeadlineExceeded)
			return 1, nil
		})
		require.ErrorIs(t, err, idemstore.ErrClosed)

		idle := openForValues(t, "", idemstore.Options{SweepInterval: -1})
		assert.NoError(t, idle.Shutdown(ctx), "nothing was cut short")
	})
}
