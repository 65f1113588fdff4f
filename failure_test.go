package idemstore_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

// guardedCalls run work under a key in each of the ways that judge its error.
var guardedCalls = map[string]func(ctx context.Context, s *idemstore.Store, key string, work func(context.Context) error) error{
	"Do": func(ctx context.Context, s *idemstore.Store, key string, work func(context.Context) error) error {
		_, _, err := idemstore.Do(ctx, s, key, func(ctx context.Context, _ *idemstore.Claim) (int, error) { return 0, work(ctx) })
		return err
	},
	"Step": func(ctx context.Context, s *idemstore.Store, key string, work func(context.Context) error) error {
		c, _, err := s.Begin(ctx, key)
		if err != nil {
			return err
		}
		_, err = idemstore.Step(ctx, c, "pay", func(ctx context.Context) (int, error) { return 0, work(ctx) })
		return errors.Join(err, c.Abort())
	},
	"Batch": func(ctx context.Context, s *idemstore.Store, key string, work func(context.Context) error) error {
		var itemErr error
		_, err := idemstore.Batch[string]{
			Key:      func(key string) string { return key },
			Do:       func(ctx context.Context, _ *idemstore.Claim, _ string) ([]byte, error) { return nil, work(ctx) },
			Progress: func(_ string, err error, _ idemstore.BatchCounts) { itemErr = err },
		}.Run(ctx, s, func(yield func(string, error) bool) { yield(key, nil) })
		return errors.Join(itemErr, err)
	},
}

func TestOnlyACertainFailureLetsTheWorkRunAgain(t *testing.T) {
	lost := errors.New("no reply")
	declined := idemstore.NotDone(errors.New("declined"))
	cases := map[string]struct {
		err                   error
		contextEnds           bool
		byDefault, withStrict int // charges after a retry
	}{
		"unrecognised":                  {err: lost, byDefault: 2, withStrict: 1},
		"timeout":                       {err: context.DeadlineExceeded, byDefault: 1, withStrict: 1},
		"context ended":                 {err: lost, contextEnds: true, byDefault: 1, withStrict: 1},
		"NotDone":                       {err: declined, byDefault: 2, withStrict: 2},
		"NotDone, wrapped":              {err: fmt.Errorf("pay: %w", declined), byDefault: 2, withStrict: 2},
		"NotDone, context ended":        {err: declined, contextEnds: true, byDefault: 2, withStrict: 2},
		"NotDone of a timeout":          {err: idemstore.NotDone(context.DeadlineExceeded), byDefault: 2, withStrict: 2},
		"NotDone joined with a timeout": {err: errors.Join(declined, context.DeadlineExceeded), byDefault: 1, withStrict: 1},
		"NotDone joined with another":   {err: errors.Join(declined, lost), byDefault: 2, withStrict: 1},
	}
	for _, strict := range []bool{false, true} {
		s := openForValues(t, "", idemstore.Options{Strict: strict})
		for callName, call := range guardedCalls {
			for name, tc := range cases {
				key := fmt.Sprintf("%s, %s, strict=%v", callName, name, strict)
				ctx, cancel := context.WithCancel(t.Context())
				charges := 0
				work := func(context.Context) error {
					charges++
					if tc.contextEnds {
						cancel()
					}
					return tc.err
				}
				require.ErrorIs(t, call(ctx, s, key, work), tc.err, key)
				retryErr := call(t.Context(), s, key, work)
				cancel()

				want := tc.byDefault
				if strict {
					want = tc.withStrict
				}
				assert.Equal(t, want, charges, key)
				assert.Equal(t, want == 1, errors.Is(retryErr, idemstore.ErrInterrupted), key)
			}
		}
	}
}

func TestNotDoneIsTransparent(t *testing.T) {
	require.NoError(t, idemstore.NotDone(nil))
	cause := &fs.PathError{Op: "open", Path: "card", Err: fs.ErrNotExist}
	err := idemstore.NotDone(cause)
	var found *fs.PathError
	require.ErrorAs(t, err, &found)
	assert.ErrorIs(t, err, fs.ErrNotExist)
	assert.EqualError(t, err, cause.Error())
}

func TestNotDoneClearsNoEarlierDoubt(t *testing.T) {
	s := openForValues(t, "", idemstore.Options{Strict: true})
	_, _, err := idemstore.Do(t.Context(), s, "k", func(ctx context.Context, c *idemstore.Claim) (int, error) {
		_, err := idemstore.Step(ctx, c, "pay", func(context.Context) (int, error) { return 0, errors.New("no reply") })
		return 0, idemstore.NotDone(err)
	})
	require.ErrorContains(t, err, "no reply")
	_, _, err = doValue(t, s, "k", 1)
	require.ErrorIs(t, err, idemstore.ErrInterrupted, "after a step in doubt")

	_, _, err = idemstore.Do(t.Context(), s, "k", func(context.Context, *idemstore.Claim) (int, error) {
		return 0, idemstore.NotDone(errors.New("declined"))
	}, idemstore.WithResume())
	require.ErrorContains(t, err, "declined")
	_, _, err = doValue(t, s, "k", 1)
	require.ErrorIs(t, err, idemstore.ErrInterrupted, "after a resumed claim")
}

func TestAbortAndAFailedDoTxAreCertainUnderStrict(t *testing.T) {
	s := openForValues(t, "", idemstore.Options{Strict: true})
	_, _, abortErr := idemstore.Do(t.Context(), s, "aborted", func(_ context.Context, c *idemstore.Claim) (int, error) {
		return 0, errors.Join(c.Abort(), context.DeadlineExceeded)
	})
	_, _, txErr := idemstore.DoTx(t.Context(), s, "rolled back", func(*idemstore.Tx) (int, error) { return 0, context.DeadlineExceeded })
	for key, err := range map[string]error{"aborted": abortErr, "rolled back": txErr} {
		require.ErrorIs(t, err, context.DeadlineExceeded)
		_, err = s.Get(t.Context(), key)
		assert.ErrorIs(t, err, idemstore.ErrNotFound, key)
	}
}
