package conformance

import (
	"cmp"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

// testingT is what a testing.T and a rapid.T have in common.
type testingT interface {
	require.TestingT
	Helper()
	Cleanup(func())
}

// A fixture is a harness whose failures fail the test, and whose stores are
// closed when the test ends.
type fixture struct {
	Backend
	t       testingT
	harness Harness
	killed  map[*idemstore.Store]bool
}

func newFixture(t testingT, backend Backend) *fixture {
	harness, err := backend.New()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, harness.Close()) })
	return &fixture{Backend: backend, t: t, harness: harness, killed: map[*idemstore.Store]bool{}}
}

// open opens a store in which only Sweep removes records.
func (f *fixture) open() *idemstore.Store {
	f.t.Helper()
	return f.openWith(idemstore.Options{})
}

// openWith is open with options. The store sweeps only if they give an interval.
func (f *fixture) openWith(opts idemstore.Options) *idemstore.Store {
	f.t.Helper()
	opts.SweepInterval = cmp.Or(opts.SweepInterval, -1)
	opts.LockTimeout = patience
	opts.Logger = slog.New(slog.DiscardHandler)
	s, err := f.harness.Open(opts)
	require.NoError(f.t, err)
	f.t.Cleanup(func() {
		if err := s.Close(); !f.killed[s] {
			require.NoError(f.t, err)
		}
	})
	return s
}

// openPair opens a store and its peer. Where there are no peers, both are the
// same store.
func (f *fixture) openPair() (s, peer *idemstore.Store) {
	f.t.Helper()
	s = f.open()
	if !f.Peers {
		return s, s
	}
	return s, f.open()
}

func (f *fixture) needPeers(t *testing.T) {
	t.Helper()
	if !f.Peers {
		t.Skip("this back end has one store at a time")
	}
}

func (f *fixture) advance(d time.Duration) {
	f.t.Helper()
	require.NoError(f.t, f.harness.Advance(d))
}

func (f *fixture) kill(s *idemstore.Store) {
	f.t.Helper()
	f.killed[s] = true
	require.NoError(f.t, f.harness.Kill(s))
}

func (f *fixture) upkeep(s *idemstore.Store) {
	f.t.Helper()
	require.NoError(f.t, f.harness.Upkeep(s))
}

// tick returns the least time that the back end's clock can be trusted to show.
func (f *fixture) tick() time.Duration {
	if f.ExactClock {
		return time.Nanosecond
	}
	return time.Minute
}

// requireNear checks that two instants are less than a tick apart.
func (f *fixture) requireNear(want, got time.Time, what string) {
	f.t.Helper()
	require.WithinDuration(f.t, want, got, f.tick()-1, what)
}

func (f *fixture) requireExpiresIn(left time.Duration, rec idemstore.Record) {
	f.t.Helper()
	f.requireNear(f.harness.Now().Add(left), rec.ExpiresAt, "the expiry of "+rec.Key)
}

// requireLasts checks that key is there for just that much longer.
func (f *fixture) requireLasts(s *idemstore.Store, key string, left time.Duration) {
	f.t.Helper()
	f.requireExpiresIn(left, get(f.t, s, key))
	f.advance(left - f.tick())
	get(f.t, s, key)
	f.advance(f.tick())
	requireAbsent(f.t, s, key)
}

func (f *fixture) requireCommits(s *idemstore.Store, want int64) {
	f.t.Helper()
	if f.CountsCommits {
		require.Equal(f.t, want, stats(f.t, s).Commits, "commits")
	}
}

func (f *fixture) requireReserved(s *idemstore.Store, want int) {
	f.t.Helper()
	if f.Reserved != nil {
		require.Equal(f.t, want, f.Reserved(s), "keys held in memory")
	}
}
