package release_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/internal/release"
)

const maxResultSize = 1 << 20

var (
	largeValue = strings.Repeat("0123456789", 90_000)
	longestKey = strings.Repeat("é", idemstore.MaxKeySize/2)
	order      = release.Order{
		ID:     "order-1",
		Cents:  3_000_000_000,
		Placed: time.Unix(1_800_000_000, 5).UTC(),
		Items:  []string{"tea", "café"},
		Labels: map[string]string{"gift": "yes"},
	}
	errRanAgain = errors.New("finished work ran again")
)

func TestStoresThatTheReleaseWroteOpenWhole(t *testing.T) {
	program := release.Build(t)
	for _, c := range []struct {
		name           string
		shared, killed bool
	}{
		{name: "unshared and closed"},
		{name: "unshared and killed", killed: true},
		{name: "shared and closed", shared: true},
		{name: "shared and killed", shared: true, killed: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "store.db")
			old := program.Start(t)
			old.Must(release.Request{Op: release.Open, Path: path, Shared: c.shared, MaxResultSize: maxResultSize})
			want := writeSample(t, old)
			if c.killed {
				old.Kill()
			} else {
				old.Must(release.Request{Op: release.Close})
			}

			// The last look shows that the store's first write, which may
			// change its format, has lost nothing either.
			reader := open(t, path, idemstore.Options{Shared: c.shared, ReadOnly: true})
			requireRecords(t, reader, want)
			require.NoError(t, reader.Close())

			writer := open(t, path, idemstore.Options{Shared: c.shared})
			requireRecords(t, writer, want)
			claim, _, err := writer.Begin(t.Context(), "new")
			require.NoError(t, err)
			require.NoError(t, claim.Abort())
			require.NoError(t, writer.Close())

			s := open(t, path, idemstore.Options{Shared: c.shared})
			requireRecords(t, s, want)
			requireReplays(t, s)
			requireSteps(t, s)
			requireData(t, s)
			require.NoError(t, s.Check(t.Context()))
		})
	}
}

func open(t *testing.T, path string, opts idemstore.Options) *idemstore.Store {
	t.Helper()
	s, err := idemstore.Open(path, &opts)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

// writeSample has the release write every kind of record. It returns them as the
// release shows them, but with its open claim interrupted.
func writeSample(t *testing.T, old *release.Process) map[string]idemstore.Record {
	var keys []string
	begin := func(q release.Request) {
		q.Op = release.Begin
		old.Must(q)
		keys = append(keys, q.Key)
	}

	// These are enough for the index to hold some, beside the latest writes.
	for i := range 300 {
		key := fmt.Sprint("key", i)
		begin(release.Request{Key: key, TTL: time.Duration(i+1) * time.Hour})
		old.Must(release.Request{Op: release.Complete, Key: key, Value: key})
	}
	for _, key := range []string{"open", "completed", "interrupted", "aborted", "resolved"} {
		begin(release.Request{Key: key, Fingerprint: "payload"})
		old.Must(release.Request{Op: release.Step, Key: key, Name: "small", Value: key})
		old.Must(release.Request{Op: release.Step, Key: key, Name: "large", Value: largeValue})
	}
	old.Must(release.Request{Op: release.Complete, Key: "completed", Value: "result"})
	old.Must(release.Request{Op: release.Abandon, Key: "interrupted"})
	old.Must(release.Request{Op: release.Abort, Key: "aborted"})
	old.Must(release.Request{Op: release.Abandon, Key: "resolved"})
	old.Must(release.Request{Op: release.Begin, Key: "resolved", Resume: true})
	old.Must(release.Request{Op: release.Abandon, Key: "resolved"})
	old.Must(release.Request{Op: release.Resolve, Key: "resolved", Value: "by hand"})

	begin(release.Request{Key: longestKey, TTL: idemstore.Forever})
	old.Must(release.Request{Op: release.Complete, Key: longestKey, Value: largeValue})
	begin(release.Request{Key: "dropped"})
	dropped := old.Call(release.Request{Op: release.Complete, Key: "dropped", Value: largeValue + largeValue})
	require.Contains(t, dropped.Error, "not kept")

	old.Must(release.Request{Op: release.Do, Key: "forgotten"})
	old.Must(release.Request{Op: release.Forget, Key: "forgotten"})
	old.Must(release.Request{Op: release.Do, Key: "expired", TTL: time.Nanosecond})
	old.Must(release.Request{Op: release.Do, Key: "text", Value: "receipt", Fingerprint: "payload"})
	old.Must(release.Request{Op: release.DoOrder, Key: "order", Order: order})
	old.Must(release.Request{Op: release.DoTx, Key: "transaction", Name: "balance", Value: "70"})
	old.Must(release.Request{Op: release.Put, Name: "document", Value: largeValue})
	keys = append(keys, "text", "order", "transaction")

	records := map[string]idemstore.Record{}
	for _, key := range keys {
		record := old.Must(release.Request{Op: release.Get, Key: key}).Record
		if key == "open" {
			record.State = idemstore.Interrupted
		}
		records[key] = record
	}
	return records
}

func requireRecords(t *testing.T, s *idemstore.Store, want map[string]idemstore.Record) {
	t.Helper()
	listed := 0
	for record, err := range s.List(t.Context(), idemstore.Filter{}) {
		require.NoError(t, err)
		requireSame(t, want[record.Key], record)
		listed++
	}
	require.Equal(t, len(want), listed)
	for key := range want {
		record, err := s.Get(t.Context(), key)
		require.NoError(t, err, key)
		requireSame(t, want[key], record)
	}
	for _, key := range []string{"forgotten", "expired"} {
		_, err := s.Get(t.Context(), key)
		require.ErrorIs(t, err, idemstore.ErrNotFound, key)
	}
	stats, err := s.Stats(t.Context())
	require.NoError(t, err)
	require.Equal(t, []int64{0, 2, 1}, []int64{stats.InProgress, stats.Interrupted, stats.Aborted})
}

func requireSame(t *testing.T, want, got idemstore.Record) {
	t.Helper()
	require.WithinDuration(t, want.StartedAt, got.StartedAt, 0, got.Key)
	// An expiry is kept in the store's own time, which meets the wall clock anew in each run.
	require.WithinDuration(t, want.ExpiresAt, got.ExpiresAt, 2*time.Second, got.Key)
	got.StartedAt = want.StartedAt
	got.ExpiresAt = want.ExpiresAt
	require.Equal(t, want, got)
}

func replay[T any](t *testing.T, s *idemstore.Store, key string, opts ...idemstore.Option) (T, error) {
	value, _, err := idemstore.Do(t.Context(), s, key, func(context.Context, *idemstore.Claim) (zero T, err error) {
		return zero, errRanAgain
	}, opts...)
	return value, err
}

func requireReplays(t *testing.T, s *idemstore.Store) {
	t.Helper()
	text, err := replay[string](t, s, "text", idemstore.WithFingerprint([]byte("payload")))
	require.NoError(t, err)
	assert.Equal(t, "receipt", text)
	_, err = replay[string](t, s, "text", idemstore.WithFingerprint([]byte("another")))
	require.ErrorIs(t, err, idemstore.ErrMismatch)

	got, err := replay[release.Order](t, s, "order")
	require.NoError(t, err)
	got.Placed = got.Placed.UTC()
	assert.Equal(t, order, got)

	_, err = replay[string](t, s, "dropped")
	require.ErrorIs(t, err, idemstore.ErrResultDropped)
	_, err = replay[string](t, s, "open")
	require.ErrorIs(t, err, idemstore.ErrInterrupted)
}

func requireSteps(t *testing.T, s *idemstore.Store) {
	t.Helper()
	for _, key := range []string{"open", "interrupted", "aborted"} {
		claim, _, err := s.Begin(t.Context(), key, idemstore.WithResume(), idemstore.WithFingerprint([]byte("payload")))
		require.NoError(t, err, key)
		assert.Equal(t, key != "aborted", claim.Resumed(), key)
		for name, want := range map[string]string{"small": key, "large": largeValue} {
			got, err := idemstore.Step(t.Context(), claim, name, func(context.Context) (string, error) { return "", errRanAgain })
			require.NoError(t, err, key)
			assert.True(t, got == want, "step %s of %s has another value", name, key)
		}
		require.NoError(t, claim.Complete(nil), key)
	}
}

func requireData(t *testing.T, s *idemstore.Store) {
	t.Helper()
	balance, _, err := idemstore.DoTx(t.Context(), s, "transaction", func(*idemstore.Tx) (string, error) { return "", errRanAgain })
	require.NoError(t, err)
	assert.Equal(t, "70", balance)

	data := map[string]string{}
	require.NoError(t, s.View(t.Context(), func(tx *idemstore.Tx) error {
		for name, value := range tx.Range("") {
			data[name] = string(value)
		}
		return nil
	}))
	assert.Equal(t, map[string]string{"balance": "70", "document": largeValue}, data)
}
