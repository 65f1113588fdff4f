package job

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/list"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/rows"
)

// payouts returns a job of one row, which has the fields id, ID and name.
func payouts(t *testing.T, idField, period string) Each {
	t.Helper()
	path := filepath.Join(t.TempDir(), "list.jsonl")
	require.NoError(t, os.WriteFile(path, []byte(`{"id":1,"ID":2,"name":"Ada"}`+"\n"), 0o600))
	file, err := list.OpenCopy(path)
	require.NoError(t, err)
	t.Cleanup(file.Close)
	template, err := list.NewRowTemplate([]string{"pay"})
	require.NoError(t, err)
	source, err := ReadRows(file, rows.JSONLines, []string{idField}, template)
	require.NoError(t, err)
	return Each{Keys: ItemKeys{Job: "payouts/", Period: period}, Source: source}
}

func TestOneSchemeWinsWhenAJobIsStartedTwiceAtOnce(t *testing.T) {
	for name, second := range map[string]struct{ idField, period, refusal string }{
		"the same":       {"id", "2026-11", ""},
		"another period": {"id", "2026-12", ""},
		"another unit":   {"id", "2026-11-01", "has run with --per month; running it with --per day"},
		"no unit":        {"id", "", "has run with --per month; running it without --per"},
		"another field":  {"name", "2026-11", "by --id id; knowing them by --id name"},
		"a twin field":   {"ID", "2026-11", "by --id id; knowing them by --id ID"},
	} {
		t.Run(name, func(t *testing.T) {
			store, err := idemstore.Open(filepath.Join(t.TempDir(), "store.db"), nil)
			require.NoError(t, err)
			t.Cleanup(func() { assert.NoError(t, store.Close()) })
			winner := payouts(t, "id", "2026-11")
			loser := payouts(t, second.idField, second.period)
			require.NoError(t, winner.Check(t.Context(), store))
			require.NoError(t, loser.Check(t.Context(), store))
			require.NoError(t, winner.RememberScheme(t.Context(), store))

			err = loser.RememberScheme(t.Context(), store)

			if second.refusal == "" {
				assert.NoError(t, err)
			} else {
				assert.ErrorContains(t, err, second.refusal)
			}
		})
	}
}

// A failure here means that an upgrade could not read what a job has remembered.
func TestSchemeIsPinned(t *testing.T) {
	store, err := idemstore.Open(filepath.Join(t.TempDir(), "store.db"), nil)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close()) })
	require.NoError(t, payouts(t, "id", "2026-11").RememberScheme(t.Context(), store))

	record, err := store.Get(t.Context(), "payouts/%id")

	require.NoError(t, err)
	assert.JSONEq(t, `{"id":["id"],"per":"month"}`, string(record.Result))
}
