package idemstore_test

import (
	"bytes"
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

// folderHolds reports whether any file under dir has text in its name or content.
func folderHolds(t *testing.T, dir, text string) (found bool) {
	t.Helper()
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		found = found || strings.Contains(entry.Name(), text) || bytes.Contains(content, []byte(text))
		return err
	}))
	return found
}

// writeSecrets leaves records and data that hold the word SECRET, padded to size. The
// function that it returns has them all forgotten, dropped or expired.
func writeSecrets(t *testing.T, s *idemstore.Store, m *machine, size int) (discard func()) {
	secret := "SECRET" + strings.Repeat(".", size)
	claim := func(key string, ttl time.Duration) *idemstore.Claim {
		c := begin(t, s, key, idemstore.WithTTL(ttl), idemstore.WithNote([]byte("SECRET note")))
		must(idemstore.Step(bg, c, "step", func(context.Context) (string, error) { return secret, nil }))
		return c
	}
	for fate, ttl := range map[string]time.Duration{"forgotten": idemstore.Forever, "expired": time.Minute} {
		require.NoError(t, claim("SECRET completed "+fate, ttl).Complete([]byte(secret)))
		require.NoError(t, claim("SECRET interrupted "+fate, ttl).Abandon())
		require.NoError(t, claim("SECRET aborted "+fate, ttl).Abort())
	}
	open := claim("completed later", idemstore.Forever)
	require.NoError(t, claim("resolved later", idemstore.Forever).Abandon())
	require.NoError(t, s.Update(bg, func(tx *idemstore.Tx) error { return tx.Put("SECRET entry", []byte(secret)) }))

	return func() {
		for _, state := range []string{"completed", "interrupted", "aborted"} {
			require.NoError(t, s.Forget(bg, "SECRET "+state+" forgotten"))
		}
		require.NoError(t, open.Complete([]byte("public result")))
		require.NoError(t, s.Resolve(bg, "resolved later", nil))
		require.NoError(t, s.Update(bg, func(tx *idemstore.Tx) error { return tx.Delete("SECRET entry") }))
		m.pass(time.Minute)
	}
}

func TestCompactErasesWhatWasRemoved(t *testing.T) {
	for name, c := range map[string]struct{ size, laterKeys int }{
		"in the log":   {0, 0},
		"in the trees": {0, 3000},
		"large":        {600 << 10, 10},
	} {
		t.Run(name, func(t *testing.T) {
			bothModes(t, func(t *testing.T, opts *idemstore.Options) {
				path, m := tempPath(t), &machine{wall: today}
				s := m.open(t, path, opts)
				discard := writeSecrets(t, s, m, c.size)
				fill(t, s, "public", c.laterKeys, time.Hour)
				discard()
				require.True(t, folderHolds(t, filepath.Dir(path), "SECRET"), "the control")

				require.NoError(t, s.Compact(bg))
				assert.False(t, folderHolds(t, filepath.Dir(path), "SECRET"))
				assert.Equal(t, "public result", string(get(t, s, "completed later").Result))
				require.NoError(t, s.Close())
				assert.False(t, folderHolds(t, filepath.Dir(path), "SECRET"), "after Close")
			})
		})
	}
}
