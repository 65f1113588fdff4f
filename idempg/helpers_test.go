package idempg_test

import (
	"bytes"
	"cmp"
	"context"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idempg"
	"github.com/idemstore/idemstore/internal/pgtest"
)

var long = flag.Bool("long", false, "run the conformance suite in every setup, and make the trials long")

func TestMain(m *testing.M) {
	if job := os.Getenv(workerVariable); job != "" {
		runWorker(job)
		return
	}
	// Most tests spend their time waiting. The command line still overrides this.
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	defer pgtest.CloseShared()
	m.Run()
}

const (
	// patience is how long a test waits for something that must happen.
	patience = time.Minute
	// shortGrace is for owners that a test wants to see die.
	shortGrace = 400 * time.Millisecond
	// mortalGrace is for owners that must die when they are cut off, and not before.
	// While its connection lasts, an owner rides out a stall of three graces.
	mortalGrace = 2 * time.Second
)

var (
	bg      = context.Background()
	schemas atomic.Int64
)

func newSchemaName() string { return fmt.Sprint("test", schemas.Add(1)) }

// sized picks the size of a trial.
func sized(short, usual int) int {
	switch {
	case *long:
		return 10 * usual
	case testing.Short():
		return short
	}
	return usual
}

func skipIfShort(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("it takes seconds")
	}
}

func newPool(t *testing.T, url string) *pgxpool.Pool {
	t.Helper()
	pool, err := pgxpool.New(bg, url)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}

// A site is a schema of a test's own, and a way to reach it.
type site struct {
	t       *testing.T
	url     string
	address string
	schema  string
	admin   *pgxpool.Pool // always direct
	log     *logBuffer
}

// newSite returns a site on the shared server.
func newSite(t *testing.T) *site { return siteOn(t, pgtest.Shared(t)) }

func siteOn(t *testing.T, server *pgtest.Server) *site {
	return &site{t: t, url: server.URL(), address: server.Address(), schema: newSchemaName(), admin: newPool(t, server.URL()), log: new(logBuffer)}
}

// at returns the same site at another URL.
func (s site) at(url string) *site {
	s.url = url
	return &s
}

// proxied returns the same site behind a proxy of its own.
func (s *site) proxied() (*site, *pgtest.Proxy) {
	proxy := pgtest.NewProxy(s.t, s.address)
	return s.at(pgtest.Via(s.url, proxy.Address())), proxy
}

func (s *site) tryOpen(opts idempg.Options) (*idemstore.Store, error) {
	opts.Schema = s.schema
	opts.SweepInterval = cmp.Or(opts.SweepInterval, -1)
	opts.Logger = slog.New(slog.NewTextHandler(s.log, nil))
	store, err := idempg.Open(bg, newPool(s.t, s.url), &opts)
	if err == nil {
		s.t.Cleanup(func() { _ = store.Close() }) // its server may be gone
	}
	return store, err
}

func (s *site) openWith(opts idempg.Options) *idemstore.Store {
	s.t.Helper()
	store, err := s.tryOpen(opts)
	require.NoError(s.t, err)
	return store
}

// open opens a store that no stall of the machine makes look dead.
func (s *site) open() *idemstore.Store { return s.openWith(idempg.Options{Grace: 20 * time.Second}) }

func (s *site) openWithGrace(grace time.Duration) *idemstore.Store {
	return s.openWith(idempg.Options{Grace: grace})
}

// sql puts the schema's name in place of each @.
func (s *site) sql(text string) string { return strings.ReplaceAll(text, "@", s.schema) }

func (s *site) exec(sql string, args ...any) {
	s.t.Helper()
	_, err := s.admin.Exec(bg, s.sql(sql), args...)
	require.NoError(s.t, err)
}

func (s *site) number(sql string, args ...any) (n int64) {
	s.t.Helper()
	require.NoError(s.t, s.admin.QueryRow(bg, s.sql(sql), args...).Scan(&n))
	return n
}

// kill ends a store as the death of its process would, and lets its grace pass at once.
func (s *site) kill(store *idemstore.Store) {
	s.t.Helper()
	id := idempg.OwnerID(store)
	idempg.Vanish(store)
	s.exec(`UPDATE @.owners SET grace = '0' WHERE id = $1`, id)
}

// locksOf counts the sessions that hold an owner's lock.
func (s *site) locksOf(owner int64) int64 {
	return s.number(`SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND (classid::bigint << 32 | objid::bigint) = $1`, owner)
}

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) has(text string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.Contains(b.text.String(), text)
}

func begin(t *testing.T, s *idemstore.Store, key string, opts ...idemstore.Option) *idemstore.Claim {
	t.Helper()
	claim, _, err := s.Begin(bg, key, opts...)
	require.NoError(t, err, key)
	return claim
}

func refused(t *testing.T, s *idemstore.Store, key string, want error, opts ...idemstore.Option) idemstore.Record {
	t.Helper()
	ctx, cancel := context.WithTimeout(bg, patience)
	defer cancel()
	_, record, err := s.Begin(ctx, key, opts...)
	require.ErrorIs(t, err, want, key)
	return record
}

// stateOf returns zero for a key that is absent.
func stateOf(t *testing.T, s *idemstore.Store, key string) idemstore.State {
	t.Helper()
	record, err := s.Get(bg, key)
	if err != nil {
		require.ErrorIs(t, err, idemstore.ErrNotFound)
	}
	return record.State
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "still not so: %s", what)
	}
}

func awaitState(t *testing.T, s *idemstore.Store, key string, want idemstore.State) {
	t.Helper()
	eventually(t, fmt.Sprintf("%s is %v", key, want), func() bool { return stateOf(t, s, key) == want })
}

// inBackground starts call, and returns a channel for its error.
func inBackground(call func() error) <-chan error {
	outcome := make(chan error, 1)
	go func() { outcome <- call() }()
	return outcome
}

func await(t *testing.T, outcome <-chan error) error {
	t.Helper()
	select {
	case err := <-outcome:
		return err
	case <-time.After(patience):
		require.FailNow(t, "a call has not returned")
		return nil
	}
}

// assertPending gives a call that must block a moment in which to return.
func assertPending(t *testing.T, outcome <-chan error) {
	t.Helper()
	time.Sleep(100 * time.Millisecond)
	assert.Empty(t, outcome, "a call has returned early")
}

// onRequest returns a rule that calls fault for the nth request that holds text,
// counted from 1, and a channel that is closed when that request comes.
func onRequest(text string, n int, fault func() pgtest.Fault) (pgtest.Rule, <-chan struct{}) {
	var seen atomic.Int64
	reached := make(chan struct{})
	return func(request []byte) pgtest.Fault {
		if !bytes.Contains(request, []byte(text)) || seen.Add(1) != int64(n) {
			return pgtest.Pass
		}
		close(reached)
		return fault()
	}, reached
}

// failOnce gives a fault to the next request that holds text.
func failOnce(proxy *pgtest.Proxy, text string, fault pgtest.Fault) (reached <-chan struct{}) {
	rule, reached := onRequest(text, 1, func() pgtest.Fault { return fault })
	proxy.SetRule(rule)
	return reached
}

// disconnect ends a proxy's connections and refuses new ones, until its rule is replaced.
func disconnect(proxy *pgtest.Proxy) {
	proxy.SetRule(pgtest.Always(pgtest.CutRequest))
	proxy.CutAll()
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
