package boltfile

import (
	"encoding/binary"
	"math/rand/v2"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"
)

func numberKey(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n)[8-numberSize:] }

func TestAMapSeeksAsACursorDoes(t *testing.T) {
	const keys, limit = 20000, 1<<48 - 1
	rng := rand.New(rand.NewPCG(1, 0))
	for name, draw := range map[string]func() uint64{
		"uniform": func() uint64 { return rng.Uint64N(limit) },
		"dense":   func() uint64 { return 1000 + rng.Uint64N(keys) },
		"skewed":  func() uint64 { return rng.Uint64N(limit) >> rng.IntN(48) },
	} {
		f, err := Create(filepath.Join(t.TempDir(), "file"))
		require.NoError(t, err)
		require.NoError(t, f.Bolt.Update(func(tx *bolt.Tx) error {
			b, err := tx.CreateBucket([]byte(name))
			for i := 0; i < keys && err == nil; i++ {
				err = b.Put(numberKey(draw()), make([]byte, 1+rng.IntN(200)))
			}
			return err
		}))
		require.NoError(t, f.View(func(tx *bolt.Tx) error {
			b, pages := tx.Bucket([]byte(name)), f.MapOf(tx)
			for range keys {
				n := []uint64{draw(), draw(), 0, limit}[rng.IntN(4)]
				wantKey, wantValue := b.Cursor().Seek(numberKey(n))
				key, value := pages.Seek(b, n, draw())
				require.Equal(t, wantKey, key, "%s %d", name, n)
				require.Len(t, value, len(wantValue))
			}
			return nil
		}))
		require.NoError(t, f.Close())
	}
}

func FuzzSeek(f *testing.F) {
	const pageSize = 64
	leaf := make([]byte, 2*pageSize)
	copy(leaf[pageSize:], "\x01\x00\x00\x00\x00\x00\x00\x00\x02\x00\x01\x00\x00\x00\x00\x00"+
		"\x00\x00\x00\x00\x10\x00\x00\x00\x06\x00\x00\x00\x01\x00\x00\x00numberv")
	f.Add(leaf, uint64(7), uint64(9))
	f.Fuzz(func(t *testing.T, pages []byte, n, limit uint64) {
		if key, _ := (Map{bytes: pages, pageSize: pageSize}).seek(1, n>>16, limit>>16); key != nil {
			require.Len(t, key, numberSize)
		}
	})
}
