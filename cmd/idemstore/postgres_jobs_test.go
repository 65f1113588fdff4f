//go:build unix

package main

import (
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/rogpeppe/go-internal/testscript"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore/internal/pgtest"
)

func TestJobScriptsOnPostgres(t *testing.T) {
	server := pgtest.Shared(t)
	runScripts(t, "job_*.txtar", func(env *testscript.Env) string {
		env.Setenv("XDG_STATE_HOME", filepath.Join(env.WorkDir, "state"))
		url, err := server.NewDatabase()
		if err != nil {
			env.T().Fatal(err)
		}
		return url
	})
}

// query returns the one value that sql selects.
func (h host) query(sql string) string {
	conn, err := pgx.Connect(h.Context(), strings.Split(h.url, "&grace=")[0])
	require.NoError(h, err)
	defer func() { require.NoError(h, conn.Close(h.Context())) }()
	var value string
	require.NoError(h, conn.QueryRow(h.Context(), sql).Scan(&value))
	return value
}

func TestAKilledJobOnPostgresIsPreviewedAndSettled(t *testing.T) {
	h := newSandbox(t).host("a", pgtest.URL(t)+"&grace=2s")
	h.write("list.csv", "id\na\nb\nc\n")
	h.write("job.sh", `echo "$1" >>ledger; [ "$1" != b ] || kill -9 $PPID`)
	each := func(flags ...string) *process {
		args := append([]string{"each", "--key", "k", "--id", "id"}, flags...)
		return h.idemstore(append(args, "list.csv", "--", "sh", "job.sh", "{id}")...)
	}
	dryRuns := func() {
		each("--dry-run", "--log", "log", "--resume").exits(0)
		each("--dry-run", "--mark-done").exits(0)
		each("--dry-run", "--accept").exits(0)
		h.idemstore("run", "--dry-run", "--force", "--key", "r", "--per", "day", "--no-overlap", "--", "true").exits(0)
		assert.NoFileExists(t, h.path("log"))
	}

	dryRuns()
	assert.Equal(t, "0", h.query("SELECT count(*)::text FROM pg_namespace WHERE nspname = 'idemstore'"))
	assert.NoDirExists(t, h.path(h.name))

	each().diesOf(syscall.SIGKILL)
	h.until("the grace to end", func() bool { return h.idemstore("status").status() == exitInterrupted })
	const versions = `SELECT concat(
		(SELECT string_agg(xmin::text, ' ' ORDER BY key) FROM idemstore.keys), '/',
		(SELECT string_agg(xmin::text, ' ' ORDER BY id) FROM idemstore.owners))`
	before := h.query(versions)
	dryRuns()
	h.idemstore("forget", "--dry-run", "--job", "k", "--all").exits(0)
	h.idemstore("resolve", "--dry-run", "--job", "k", "b").exits(0)
	assert.Equal(t, before, h.query(versions))

	h.idemstore("forget", "--state", "interrupted", "--job", "k", "a").exits(exitNo)
	h.until("the killed item to end", func() bool {
		return h.idemstore("forget", "--state", "interrupted", "--job", "k", "b").status() == 0
	})
	h.write("job.sh", `echo "$1" >>ledger`)
	each().exits(0)
	assert.Equal(t, "a\nb\nb\nc\n", h.read("ledger"))
}
