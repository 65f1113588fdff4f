package idemstore_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/internal/clock"
)

var (
	bg   = context.Background()
	long = flag.Bool("long", false, "run the damage and soak trials at length")

	errDeclined = errors.New("declined")
)

func TestMain(m *testing.M) {
	if role := os.Getenv(roleVariable); role != "" {
		playRole(role, os.Args[1:])
		return
	}
	goleak.VerifyTestMain(m)
}

func tempPath(t testing.TB) string { return filepath.Join(t.TempDir(), "store.db") }

// manual returns options under which only Sweep removes records.
func manual() *idemstore.Options { return &idemstore.Options{SweepInterval: -1} }

// openAt opens a store that is closed when the test ends.
func openAt(t testing.TB, path string, opts *idemstore.Options) *idemstore.Store {
	t.Helper()
	s, err := idemstore.Open(path, opts)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

// newStore opens a new store, and checks its file when the test ends.
func newStore(t testing.TB, opts *idemstore.Options) *idemstore.Store {
	t.Helper()
	path := tempPath(t)
	t.Cleanup(func() { requireSound(t, path) })
	return openAt(t, path, opts)
}

func requireSound(t testing.TB, path string) {
	t.Helper()
	s, err := idemstore.Open(path, &idemstore.Options{ReadOnly: true})
	require.NoError(t, err)
	defer s.Close()
	require.NoError(t, s.Check(bg))
}

// bothModes runs test on an unshared store and on a shared one.
func bothModes(t *testing.T, test func(*testing.T, *idemstore.Options)) {
	t.Run("unshared", func(t *testing.T) { test(t, manual()) })
	t.Run("shared", func(t *testing.T) { test(t, &idemstore.Options{SweepInterval: -1, Shared: true}) })
}

func begin(t testing.TB, s *idemstore.Store, key string, opts ...idemstore.Option) *idemstore.Claim {
	t.Helper()
	c, _, err := s.Begin(bg, key, opts...)
	require.NoError(t, err)
	return c
}

func complete(t testing.TB, s *idemstore.Store, key, result string, opts ...idemstore.Option) {
	t.Helper()
	require.NoError(t, begin(t, s, key, opts...).Complete([]byte(result)))
}

func get(t testing.TB, s *idemstore.Store, key string) idemstore.Record {
	t.Helper()
	rec, err := s.Get(bg, key)
	require.NoError(t, err)
	return rec
}

func requireAbsent(t testing.TB, s *idemstore.Store, key string) {
	t.Helper()
	_, err := s.Get(bg, key)
	require.ErrorIs(t, err, idemstore.ErrNotFound)
}

func stats(t testing.TB, s *idemstore.Store) idemstore.Stats {
	t.Helper()
	st, err := s.Stats(bg)
	require.NoError(t, err)
	return st
}

func listKeys(t testing.TB, s *idemstore.Store, f idemstore.Filter) (keys []string) {
	t.Helper()
	for rec, err := range s.List(bg, f) {
		require.NoError(t, err)
		keys = append(keys, rec.Key)
	}
	return keys
}

func finishStep(t testing.TB, c *idemstore.Claim, name string) {
	t.Helper()
	_, err := idemstore.Step(bg, c, name, func(context.Context) (string, error) { return "value of " + name, nil })
	require.NoError(t, err)
}

// inState leaves key in a state, with the fingerprint of "payload".
func inState(t *testing.T, s *idemstore.Store, key string, state idemstore.State) {
	t.Helper()
	if state == 0 {
		return
	}
	c := begin(t, s, key, idemstore.WithFingerprint([]byte("payload")))
	finishStep(t, c, "first")
	switch state {
	case idemstore.Completed:
		require.NoError(t, c.Complete([]byte("result")))
	case idemstore.Interrupted:
		require.NoError(t, c.Abandon())
	case idemstore.Aborted:
		require.NoError(t, c.Abort())
	}
}

// returning makes a function for Do.
func returning[T any](v T, err error) func(context.Context, *idemstore.Claim) (T, error) {
	return func(context.Context, *idemstore.Claim) (T, error) { return v, err }
}

func upTo(n int) iter.Seq2[int, error] {
	return func(yield func(int, error) bool) {
		for i := 0; i < n && yield(i, nil); i++ {
		}
	}
}

// fill completes the keys prefix0 to prefix(n-1), each with its key as result.
func fill(t testing.TB, s *idemstore.Store, prefix string, n int, ttl time.Duration) {
	t.Helper()
	key := func(i int) string { return fmt.Sprint(prefix, i) }
	counts, err := idemstore.Batch[int]{
		Key: key, Ahead: 500, TTL: ttl,
		Do: func(_ context.Context, _ *idemstore.Claim, i int) ([]byte, error) { return []byte(key(i)), nil },
	}.Run(bg, s, upTo(n))
	require.NoError(t, err)
	require.Equal(t, n, counts.Done)
}

// fillOneByOne is fill for tests that damage a chosen page. It is slower, but lays the records
// out alike in every run, where a batch numbers them as its rounds happen to fall.
func fillOneByOne(t testing.TB, s *idemstore.Store, prefix string, n int, ttl time.Duration) {
	t.Helper()
	for i := range n {
		key := fmt.Sprint(prefix, i)
		complete(t, s, key, key, idemstore.WithTTL(ttl))
	}
}

// A machine has clocks that move only when the test says so.
type machine struct {
	mu   sync.Mutex
	wall time.Time
	mono time.Duration
	boot uint64 // zero: the system does not tell boots apart
}

var today = time.Date(2026, 6, 1, 12, 0, 0, 0, time.UTC)

func (m *machine) Read() (time.Time, time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.wall, m.mono
}

func (m *machine) Boot() clock.Boot {
	m.mu.Lock()
	defer m.mu.Unlock()
	return clock.Boot{ID: m.boot, Millis: m.wall.Add(-m.mono).UnixMilli()}
}

func (m *machine) pass(d time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.wall, m.mono = m.wall.Add(d), m.mono+d
}

func (m *machine) setClock(wall time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.wall = wall
}

func (m *machine) reboot(wall time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.wall = wall
	m.mono = 0
	if m.boot != 0 {
		m.boot++
	}
}

func (m *machine) open(t testing.TB, path string, opts *idemstore.Options) *idemstore.Store {
	t.Helper()
	s, err := idemstore.OpenWith(path, opts, m, 0)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}
