//go:build linux

package main

import (
	"io"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore/internal/pgtest"
)

func TestPostgresComparison(t *testing.T) {
	out := t.TempDir()
	cfg, err := parseFlags([]string{"-postgres", "-records=500", "-duration=10ms", "-repeats=1", "-out", out})
	require.NoError(t, err)
	pgtest.Require(t, run(t.Context(), cfg, io.Discard, t.Output()))
	text := readFile(t, out, "postgres.md")
	for _, w := range postgresWorkloads {
		assert.Regexp(t, `\| `+regexp.QuoteMeta(w.title)+` \| (0\.0*)?[1-9][0-9,]* \| hand-written \| (0\.0*)?[1-9]`, text)
	}
}

func TestHandWrittenSQLRunsAKeyOnce(t *testing.T) {
	s, err := onServer(pgtest.Private(t), "hand-written", rival, openHandWritten).open("")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.close()) })
	for _, wantReplay := range []bool{false, true} {
		result, replayed, err := s.once(nthKey(1), func(k key) []byte {
			_, _, err := s.once(k, usualWork)
			assert.ErrorIs(t, err, errClaimed)
			return usualWork(k)
		})
		require.NoError(t, err)
		assert.Equal(t, wantReplay, replayed)
		assert.Equal(t, usualWork(nthKey(1)), result)
	}
}
