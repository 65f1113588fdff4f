package boltfile

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"
)

func FuzzPage(f *testing.F) {
	path := filepath.Join(f.TempDir(), "store.db")
	file, err := Create(path)
	require.NoError(f, err)
	require.NoError(f, file.Bolt.Update(func(tx *bolt.Tx) error {
		for name, entries := range map[string]int{"inline": 2, "with a branch": 300} {
			b, err := tx.CreateBucket([]byte(name))
			require.NoError(f, err)
			for i := range entries {
				require.NoError(f, b.Put(fmt.Append(nil, i), []byte("value")))
			}
		}
		return nil
	}))
	require.NoError(f, file.Close())
	content, err := os.ReadFile(path)
	require.NoError(f, err)
	for page := range slices.Chunk(bytes.TrimRight(content, "\x00"), os.Getpagesize()) {
		f.Add(page)
	}
	f.Fuzz(func(t *testing.T, page []byte) {
		Values(page, func(key, value []byte) { require.LessOrEqual(t, len(key)+len(value), len(page)) })
	})
}
