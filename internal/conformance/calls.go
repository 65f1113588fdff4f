package conformance

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

// This file has the calls that many cases make, and that have to succeed.

// patience is how long a case waits for something that must happen.
const patience = time.Minute

var (
	bg          = context.Background()
	errDeclined = errors.New("declined")
)

func begin(t testingT, s *idemstore.Store, key string, opts ...idemstore.Option) *idemstore.Claim {
	t.Helper()
	c, _, err := s.Begin(bg, key, opts...)
	require.NoError(t, err, key)
	return c
}

// refused returns the record beside a Begin that has to fail with want.
func refused(t testingT, s *idemstore.Store, key string, want error, opts ...idemstore.Option) idemstore.Record {
	t.Helper()
	c, rec, err := s.Begin(bg, key, opts...)
	require.ErrorIs(t, err, want, key)
	require.Nil(t, c, key)
	return rec
}

func complete(t testingT, s *idemstore.Store, key, result string, opts ...idemstore.Option) {
	t.Helper()
	require.NoError(t, begin(t, s, key, opts...).Complete([]byte(result)), key)
}

func get(t testingT, s *idemstore.Store, key string) idemstore.Record {
	t.Helper()
	rec, err := s.Get(bg, key)
	require.NoError(t, err, key)
	return rec
}

func requireAbsent(t testingT, s *idemstore.Store, key string) {
	t.Helper()
	_, err := s.Get(bg, key)
	require.ErrorIs(t, err, idemstore.ErrNotFound, key)
}

func stats(t testingT, s *idemstore.Store) idemstore.Stats {
	t.Helper()
	st, err := s.Stats(bg)
	require.NoError(t, err)
	return st
}

func sweep(t testingT, s *idemstore.Store) int {
	t.Helper()
	removed, err := s.Sweep(bg)
	require.NoError(t, err)
	return removed
}

func listKeys(t testingT, s *idemstore.Store, filter idemstore.Filter) (keys []string) {
	t.Helper()
	for rec, err := range s.List(bg, filter) {
		require.NoError(t, err)
		keys = append(keys, rec.Key)
	}
	return keys
}

// step calls Step with a function that returns value and err.
func step(c *idemstore.Claim, name, value string, err error) (string, error) {
	return idemstore.Step(bg, c, name, func(context.Context) (string, error) { return value, err })
}

func finishStep(t testingT, c *idemstore.Claim, name, value string) {
	t.Helper()
	got, err := step(c, name, value, nil)
	require.NoError(t, err, name)
	require.Equal(t, value, got, name)
}

// requireSkipped checks that an earlier attempt finished the step with that value.
func requireSkipped(t testingT, c *idemstore.Claim, name, value string) {
	t.Helper()
	got, err := step(c, name, "", errors.New("a finished step ran again"))
	require.NoError(t, err, name)
	require.Equal(t, value, got, name)
}

func withPayload(payload string) idemstore.Option { return idemstore.WithFingerprint([]byte(payload)) }

func fingerprintOf(payload string) []byte {
	sum := sha256.Sum256([]byte(payload))
	return sum[:]
}

// seededTTL is the TTL of the keys that seed makes. It is not the default.
const seededTTL = 5 * time.Hour

// seed leaves key in a state, with the fingerprint of "payload", the step
// "first" and, if it is completed, the result "result".
func seed(t testingT, s *idemstore.Store, key string, state idemstore.State) {
	t.Helper()
	c := begin(t, s, key, withPayload("payload"), idemstore.WithTTL(seededTTL))
	finishStep(t, c, "first", "value")
	switch state {
	case idemstore.Completed:
		require.NoError(t, c.Complete([]byte("result")))
	case idemstore.Interrupted:
		require.NoError(t, c.Abandon())
	case idemstore.Aborted:
		require.NoError(t, c.Abort())
	}
}

// seedEachState makes a key in each state, with the state's name.
func seedEachState(t testingT, s *idemstore.Store) {
	t.Helper()
	for state := idemstore.InProgress; state <= idemstore.Aborted; state++ {
		seed(t, s, state.String(), state)
	}
}

func itemsOf[T any](items ...T) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for _, item := range items {
			if !yield(item, nil) {
				return
			}
		}
	}
}

func upTo(n int) iter.Seq2[int, error] {
	return func(yield func(int, error) bool) {
		for i := range n {
			if !yield(i, nil) {
				return
			}
		}
	}
}

// numbered returns the keys prefix0 to prefix(n-1).
func numbered(prefix string, n int) (keys []string) {
	for i := range n {
		keys = append(keys, fmt.Sprint(prefix, i))
	}
	return keys
}

// completeAll completes keys that are new, each with itself as its result.
func completeAll(t testingT, s *idemstore.Store, keys []string, ttl time.Duration) {
	t.Helper()
	counts, err := idemstore.Batch[string]{
		Key:   func(key string) string { return key },
		Do:    func(_ context.Context, _ *idemstore.Claim, key string) ([]byte, error) { return []byte(key), nil },
		Ahead: 100,
		TTL:   ttl,
	}.Run(bg, s, itemsOf(keys...))
	require.NoError(t, err)
	require.Equal(t, idemstore.BatchCounts{Done: len(keys)}, counts)
}

// withoutTimes returns the part of a record that can be compared exactly.
func withoutTimes(rec idemstore.Record) idemstore.Record {
	rec.StartedAt = time.Time{}
	rec.ExpiresAt = time.Time{}
	return rec
}

// beginOptions are the options of a Begin, as values that a checker can read.
type beginOptions struct {
	payload             string
	ttl                 time.Duration
	wait, resume, force bool
}

func (o beginOptions) list() (opts []idemstore.Option) {
	if o.payload != "" {
		opts = append(opts, withPayload(o.payload))
	}
	if o.ttl != 0 {
		opts = append(opts, idemstore.WithTTL(o.ttl))
	}
	if o.wait {
		opts = append(opts, idemstore.WithWait())
	}
	if o.resume {
		opts = append(opts, idemstore.WithResume())
	}
	if o.force {
		opts = append(opts, idemstore.WithForce())
	}
	return opts
}
