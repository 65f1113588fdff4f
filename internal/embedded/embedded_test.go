package embedded

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore/internal/backend"
	"github.com/idemstore/idemstore/internal/storeerr"
)

func tempPath(t *testing.T) string { return filepath.Join(t.TempDir(), "store.db") }

func testConfig(shared bool) Config {
	return Config{Config: backend.Config{
		Shared: shared, LockTimeout: time.Minute, ShareTimeout: time.Minute, Logger: slog.New(slog.DiscardHandler),
	}}
}

func open(t *testing.T, path string, config Config) *Backend {
	t.Helper()
	b, err := Open(path, config)
	require.NoError(t, err)
	t.Cleanup(func() {
		if !b.isClosing() {
			require.NoError(t, b.Close())
		}
	})
	return b
}

func commit(t *testing.T, b *Backend, w backend.Write) backend.Result {
	t.Helper()
	results := make([]backend.Result, 1)
	b.Commit(t.Context(), []backend.Write{w}, results)
	require.NoError(t, results[0].Err)
	return results[0]
}

func get(t *testing.T, b *Backend, key string) backend.Row {
	t.Helper()
	row, err := b.Get(t.Context(), key)
	require.NoError(t, err)
	return row
}

func claim(key string) backend.Write {
	content := backend.Content{State: backend.InProgress, TTL: time.Hour, Attempts: 1, Note: []byte("note")}
	return backend.Write{Key: key, Action: backend.Claim, If: backend.IfAbsent, Content: content}
}

func completion(key string, token backend.Token, result string) backend.Write {
	content := backend.Content{State: backend.Completed, TTL: time.Hour, Attempts: 1, Result: []byte(result)}
	return backend.Write{Key: key, Action: backend.Put, If: backend.IfClaimed, Token: token, Content: content, ExpiresIn: time.Hour}
}

func TestALateEndingIsFencedByItsToken(t *testing.T) {
	path := tempPath(t)
	first, second := open(t, path, testConfig(true)), open(t, path, testConfig(true))
	token := commit(t, first, claim("k")).Row.Token
	step := backend.Step{Name: "charge", Value: []byte("receipt")}
	commit(t, first, backend.Write{Key: "k", Action: backend.AddSteps, If: backend.IfClaimed, Token: token, Steps: []backend.Step{step}})
	assert.Equal(t, backend.InProgress, commit(t, second, claim("k")).Row.State)

	owners, err := filepath.Glob(path + ".locks/owner-*")
	require.NoError(t, err)
	for _, owner := range owners {
		require.NoError(t, os.Remove(owner))
	}
	_, err = second.Sweep(t.Context())
	require.NoError(t, err)
	row := get(t, second, "k")
	assert.True(t, row.State == backend.Interrupted && row.Orphaned)
	assert.Equal(t, []any{token, "note", []string{"charge"}}, []any{row.Token, string(row.Note), row.StepNames})

	resume := claim("k")
	resume.If, resume.Seen, resume.KeepSteps = backend.IfUnchanged, row.Version, true
	resumed := commit(t, second, resume)
	assert.Equal(t, []backend.Step{step}, resumed.Steps)
	assert.True(t, commit(t, first, completion("k", token, "late")).Conflict)
	assert.False(t, commit(t, second, completion("k", resumed.Row.Token, "result")).Conflict)
	assert.Equal(t, "result", string(get(t, first, "k").Result))

	commit(t, first, claim("next"))
	assert.Equal(t, backend.InProgress, get(t, second, "next").State, "the owner file is made again")
}

func TestAnUnsharedReaderIsRefusedBesideALiveClaim(t *testing.T) {
	path := tempPath(t)
	commit(t, open(t, path, testConfig(true)), claim("k"))
	config := testConfig(false)
	config.ReadOnly = true
	_, err := Open(path, config)
	require.ErrorIs(t, err, storeerr.ErrLocked)
}

func TestATTLThatNeverEndsLeavesNoOrphan(t *testing.T) {
	path := tempPath(t)
	b := open(t, path, testConfig(false))
	w := claim("k")
	w.Content.TTL = backend.Forever - 1
	commit(t, b, w)
	require.NoError(t, b.Close())
	row := get(t, open(t, path, testConfig(false)), "k")
	assert.Equal(t, backend.Interrupted, row.State)
	assert.False(t, row.Orphaned)
}

func TestRowsWhoseKeyWasLostAreCountedButNotListed(t *testing.T) {
	path, repaired := tempPath(t), tempPath(t)
	b := open(t, path, testConfig(false))
	for _, key := range []string{"sound key", "doomed key"} {
		commit(t, b, completion(key, commit(t, b, claim(key)).Row.Token, "result"))
	}
	require.NoError(t, b.Compact(t.Context()))
	require.NoError(t, b.Close())
	file, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, bytes.ReplaceAll(file, []byte("doomed"), []byte("ruined")), 0o600))
	_, err = Repair(t.Context(), path, repaired)
	require.NoError(t, err)

	b = open(t, repaired, testConfig(false))
	unnamed, err := b.CountUnnamed(t.Context())
	require.NoError(t, err)
	assert.Equal(t, 1, unnamed)
	var listed []string
	for row, err := range b.List(t.Context(), "", backend.Absent) {
		require.NoError(t, err)
		listed = append(listed, row.Key)
	}
	assert.Equal(t, []string{"sound key"}, listed)
}
