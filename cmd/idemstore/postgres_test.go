//go:build unix

package main

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idempg"
	"github.com/idemstore/idemstore/internal/pgtest"
)

// A host has a state folder of its own, and shares only a database with the others.
type host struct {
	*sandbox
	name, url string
}

func (s *sandbox) host(name, url string) host { return host{s, name, url} }

func (h host) idemstore(args ...string) *process {
	p := h.sandbox.idemstore(args...)
	p.Env = append(p.Env, "IDEMSTORE_DB="+h.url, "XDG_STATE_HOME="+h.path(h.name))
	return p
}

// untilRemoved is shell code that waits for the file "hold" to go.
const untilRemoved = `while [ -e hold ]; do sleep 0.02; done`

func openOnPostgres(t *testing.T, url string) *idemstore.Store {
	pool, err := pgxpool.New(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	store, err := idempg.Open(t.Context(), pool, nil)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	return store
}

func TestTwoHostsRunACommandOnce(t *testing.T) {
	s := newSandbox(t)
	direct := pgtest.URL(t)
	a, b := s.host("a", direct), s.host("b", strings.Replace(pgtest.Pooled(t, direct), "postgres://", "postgresql://", 1))
	job := []string{"--key", "k", "--", "sh", "-c", "echo charge >>ledger; " + untilRemoved + "; echo receipt"}

	s.write("hold", "")
	first := a.idemstore(append([]string{"run"}, job...)...).start()
	s.awaitLines("ledger", 1)
	b.idemstore(append([]string{"run"}, job...)...).exits(exitInProgress)
	waiter := b.idemstore(append([]string{"run", "--wait"}, job...)...).start()
	require.NoError(t, os.Remove(s.path("hold")))
	assert.Contains(t, first.exits(0), "receipt")
	assert.Contains(t, waiter.exits(0), "receipt")
	assert.Equal(t, "charge\n", s.read("ledger"))

	assert.Contains(t, b.idemstore("list").exits(0), "completed")
	assert.Contains(t, b.idemstore("stats", "--json").exits(0), `"completed": 1`)
	b.idemstore("sweep").exits(0)
	b.idemstore("forget", "k").exits(0)
	a.idemstore("show", "k").exits(exitNo)
}

func TestTwoHostsShareAList(t *testing.T) {
	s := newSandbox(t)
	url := pgtest.URL(t) + "&schema=Odd%20%22name"
	var items []string
	for i := range 40 {
		items = append(items, fmt.Sprint("item", i))
	}
	s.write("list", strings.Join(items, "\n"))
	each := func(name string) *process {
		return s.host(name, url).idemstore("each", "-j", "3", "list", "--", "sh", "-c", `echo "$1" >>ledger`, "sh", "{}")
	}
	a, b := each("a").start(), each("b").start()
	assert.Subset(t, []int{0, exitInProgress}, []int{a.status(), b.status()})
	each("c").exits(0)
	assert.ElementsMatch(t, items, strings.Fields(s.read("ledger")))
}

func TestAHostSeesItsOwnProcessesByAnyURL(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("processes are tracked only on Linux")
	}
	s := newSandbox(t)
	direct := pgtest.URL(t) + "&grace=2s"
	a, again := s.host("a", direct), s.host("a", pgtest.Pooled(t, direct))

	inner := `idemstore run --db "$0" --wait --key self -- sh -c "$1" "$0" "$1"`
	out := a.idemstore("run", "--key", "self", "--", "sh", "-c", inner, again.url, inner).exits(exitInProgress)
	assert.Contains(t, out, "part of the run")

	s.write("hold", "")
	job := []string{"--key", "k", "--", "sh", "-c", `trap "" TERM; echo charge >>ledger; ` + untilRemoved}
	wrapper := a.idemstore(append([]string{"run"}, job...)...)
	wrapper.Stdout, wrapper.Stderr = nil, nil // or Wait would wait for the survivor
	wrapper.start()
	s.awaitLines("ledger", 1)
	wrapper.kill()
	s.until("the grace to end", func() bool { return strings.Contains(a.idemstore("show", "k").exits(0), "interrupted") })
	assert.Contains(t, again.idemstore(append([]string{"run", "--resume"}, job...)...).exits(exitInProgress), "still alive")
	assert.Equal(t, "charge\n", s.read("ledger"))
	require.NoError(t, os.Remove(s.path("hold")))
}

func TestOnlyJobsCreateAStoreOnPostgres(t *testing.T) {
	h := newSandbox(t).host("a", pgtest.URL(t))
	for _, line := range []string{"forget k", "sweep", "resolve k", "list", "stats", "copy new.db"} {
		assert.Contains(t, h.idemstore(strings.Fields(line)...).exits(exitFailure), "there is no store", line)
	}
	h.idemstore("run", "--key", "k", "--", "true").exits(0)
	for _, line := range []string{"check", "compact", "backup new.db", "repair new.db", "bench"} {
		assert.Contains(t, h.idemstore(strings.Fields(line)...).exits(exitFailure), "needs a store in a file", line)
	}
	assert.NoFileExists(t, h.path("new.db"))
}

func TestThePasswordIsNeverShown(t *testing.T) {
	s := newSandbox(t)
	good := pgtest.URL(t)
	parts, err := url.Parse(good)
	require.NoError(t, err)
	password, _ := parts.User.Password()
	inQuery := strings.Replace(good, ":"+password, "", 1) + "&password=" + password
	s.idemstore("run", "--db", good, "--key", "k", "--", "sh", "-c", "exit 124").exits(124)

	for _, url := range []string{
		good, inQuery,
		strings.Replace(good, password, password+"x", 1),
		strings.Replace(good, password, password+"%zz", 1),
		strings.Replace(good, "://", ":/", 1),
		inQuery + "&sslmode=nonsense&sslrootcert=missing",
		"jdbc:" + inQuery,
		"password=" + password,
	} {
		for _, line := range []string{
			"run --db URL --key k -- sh -c JOB", "stats --db URL", "stats --json --db=URL", "show --db URL missing",
			"compact --db URL", "--db URL --help", "URL", "list URL", "backup URL", "run --ttl=URL true", "each URL -- echo {}",
		} {
			args := strings.Fields(line)
			for i := range args {
				args[i] = strings.NewReplacer("URL", url, "JOB", "exit 124").Replace(args[i])
			}
			p := s.host("a", url).idemstore(args...)
			p.status()
			require.NotEmpty(t, p.out.String(), args)
			assert.NotContains(t, p.out.String(), password, args)
		}
	}
	assert.NoFileExists(t, s.path("password="+password))
}

// fillWithEveryKind gives a store a record in each state that can be copied.
func fillWithEveryKind(t *testing.T, store *idemstore.Store) {
	begin := func(key string, ttl time.Duration) *idemstore.Claim {
		claim, _, err := store.Begin(t.Context(), key, idemstore.WithTTL(ttl),
			idemstore.WithFingerprint([]byte(key)), idemstore.WithNote([]byte("note of "+key)))
		require.NoError(t, err)
		for _, name := range []string{"second\x00", "first"} {
			_, err = idemstore.Step(t.Context(), claim, name, func(context.Context) (string, error) { return key + name, nil })
			require.NoError(t, err)
		}
		return claim
	}
	require.NoError(t, begin("done\xff\x00", time.Hour).Complete([]byte("result\x00")))
	require.NoError(t, begin("for ever", idemstore.Forever).Complete(nil))
	require.ErrorIs(t, begin("dropped", time.Hour).Complete(make([]byte, 5<<20)), idemstore.ErrResultDropped)
	require.NoError(t, begin("aborted", 2*time.Hour).Abort())
	require.NoError(t, begin("abandoned", 3*time.Hour).Abandon())
	require.NoError(t, begin("expired", time.Nanosecond).Complete(nil))
	begin("orphan", time.Hour)
	require.NoError(t, store.Update(t.Context(), func(tx *idemstore.Tx) error { return tx.Put("data", []byte("1")) }))
	require.NoError(t, store.Close())
}

func recordsOf(t *testing.T, store *idemstore.Store) map[string]idemstore.Record {
	records := map[string]idemstore.Record{}
	for record, err := range store.List(t.Context(), idemstore.Filter{}) {
		require.NoError(t, err)
		records[record.Key] = record
	}
	return records
}

func requireSameRecords(t *testing.T, want, got map[string]idemstore.Record) {
	require.Len(t, got, len(want))
	for key, record := range want {
		other := got[key]
		assert.WithinDuration(t, record.StartedAt, other.StartedAt, time.Millisecond, key)
		assert.WithinDuration(t, record.ExpiresAt, other.ExpiresAt, patience, key)
		other.StartedAt, other.ExpiresAt = record.StartedAt, record.ExpiresAt
		assert.Equal(t, string(record.Result), string(other.Result), key)
		other.Result = record.Result
		assert.Equal(t, record, other, key)
	}
}

func TestCopyThereAndBack(t *testing.T) {
	s := newSandbox(t)
	url := pgtest.URL(t)
	fillWithEveryKind(t, s.store())
	want := recordsOf(t, s.store())
	require.Len(t, want, 6)

	out := s.idemstore("copy", url).exits(0)
	assert.Contains(t, out, "Copied 6 records")
	assert.Contains(t, out, "left behind")
	assert.Contains(t, s.idemstore("copy", url).exits(0), "had 6 records already")
	requireSameRecords(t, want, recordsOf(t, openOnPostgres(t, url)))

	assert.NotContains(t, s.idemstore("copy", "--db", url, "back.db").exits(0), "left behind")
	back, err := idemstore.Open(s.path("back.db"), nil)
	require.NoError(t, err)
	defer back.Close()
	require.NoError(t, back.Check(t.Context()))
	requireSameRecords(t, want, recordsOf(t, back))
	claim, _, err := back.Reclaim(t.Context(), "orphan")
	require.NoError(t, err)
	value, _, err := idemstore.StepValue[string](claim, "first")
	require.NoError(t, err)
	assert.Equal(t, "orphanfirst", value)
}

func TestCopyKeepsWhatTheTargetHas(t *testing.T) {
	s := newSandbox(t)
	url := pgtest.URL(t)
	source, target := s.store(), openOnPostgres(t, url)
	put(t, source, "both", "the source's")
	put(t, target, "both", "the target's")
	put(t, source, "new", "result")

	out := s.idemstore("copy", url).exits(exitNo)
	assert.Contains(t, out, "Copied 1 record.")
	assert.Contains(t, out, "keeps its own: both")
	assert.Equal(t, "the target's", string(recordsOf(t, target)["both"].Result))
}

func TestCopyRefusesASourceWithALiveClaim(t *testing.T) {
	s := newSandbox(t)
	url := pgtest.URL(t)
	for from, source := range map[string]*idemstore.Store{"store.db": s.store(), url: openOnPostgres(t, url)} {
		_, _, err := source.Begin(t.Context(), "busy")
		require.NoError(t, err)
		assert.Contains(t, s.idemstore("copy", "--db", from, "new.db").exits(exitInProgress), "busy is in progress")
		assert.NoFileExists(t, s.path("new.db"))
	}
}
