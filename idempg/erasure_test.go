package idempg_test

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/internal/pgtest"
)

// filesWith lists the files of tables and indexes that hold text, the catalogs' included.
func (s *site) filesWith(text string) (paths []string) {
	s.exec(`CHECKPOINT`)
	var dir string
	require.NoError(s.t, s.admin.QueryRow(bg, `SHOW data_directory`).Scan(&dir))
	require.NoError(s.t, filepath.WalkDir(filepath.Join(dir, "base"), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		if bytes.Contains(data, []byte(text)) {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}

// It follows docs/postgres.md, on a server where no other transaction holds up vacuum.
func TestErasingLeavesNothingInTheDatabasesFiles(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	const private = "4111-1111"
	at := siteOn(t, pgtest.Private(t, "autovacuum=off"))
	store := at.openWithGrace(time.Hour) // so no heartbeat is under way during the vacuum
	start := func(key, value string, ttl time.Duration) *idemstore.Claim {
		claim := begin(t, store, key, idemstore.WithNote([]byte(private)), idemstore.WithFingerprint([]byte(value)), idemstore.WithTTL(ttl))
		_, err := idemstore.Step(bg, claim, value, func(context.Context) (string, error) { return private, nil })
		require.NoError(t, err)
		return claim
	}
	var toForget []string
	for i := range 3 {
		completed, interrupted := fmt.Sprint(private, " completed ", i), fmt.Sprint(private, " interrupted ", i)
		require.NoError(t, start(completed, private, time.Hour).Complete([]byte(private)))
		require.NoError(t, start(interrupted, private, time.Hour).Abandon())
		require.NoError(t, start(fmt.Sprint(private, " expired ", i), private, time.Nanosecond).Complete([]byte(private)))
		require.NoError(t, start(fmt.Sprint("kept ", i), "public", time.Hour).Complete(nil))
		toForget = append(toForget, completed, interrupted)
	}
	at.exec(`ANALYZE @.keys, @.steps`)
	assert.Zero(t, at.number(`SELECT count(*) FROM pg_stats s JOIN information_schema.columns c
		ON (c.table_schema, c.table_name, c.column_name) = (s.schemaname, s.tablename, s.attname)
		WHERE s.schemaname = '@' AND c.data_type = 'bytea'`), "columns of which the planner keeps samples")

	for _, key := range toForget {
		require.NoError(t, store.Forget(bg, key))
	}
	require.NoError(t, errorOf(store.Sweep(bg)))
	require.NotEmpty(t, at.filesWith(private), "the control: deleting alone leaves the bytes")

	at.exec(`VACUUM FULL @.keys, @.steps`)
	assert.Empty(t, at.filesWith(private))
	assert.Equal(t, idemstore.Completed, stateOf(t, store, "kept 0"))
}
