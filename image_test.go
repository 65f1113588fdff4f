package idemstore_test

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/binary"
	"io"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"
)

// An image is a store's file, for tests that damage a chosen spot.
type image []byte

var (
	native       = binary.NativeEndian
	pageSize     = os.Getpagesize()
	littleEndian = native.Uint16([]byte{1, 0}) == 1
)

func unzip(t *testing.T, path string) image {
	t.Helper()
	in, err := gzip.NewReader(bytes.NewReader(readImage(path)))
	require.NoError(t, err)
	return must(io.ReadAll(in))
}

func readImage(path string) image { return must(os.ReadFile(path)) }

func (f image) save(t *testing.T) string {
	t.Helper()
	path := tempPath(t)
	require.NoError(t, os.WriteFile(path, f, 0o600))
	return path
}

// tableRoot returns the root page of a table in a closed store, or for "" that of the file.
func tableRoot(t *testing.T, path, table string) (root int) {
	t.Helper()
	db := must(bolt.Open(path, 0o600, &bolt.Options{ReadOnly: true}))
	defer db.Close()
	require.NoError(t, db.View(func(tx *bolt.Tx) error {
		root = int(cmp.Or(tx.Bucket([]byte(table)), tx.Cursor().Bucket()).Root())
		return nil
	}))
	require.NotZero(t, root, "table %s has no page of its own", table)
	return root
}

// log returns the blocks of the write-ahead log, which follow the first page of its bucket.
func (f image) log(t *testing.T) []byte {
	t.Helper()
	first := tableRoot(t, f.save(t), "wal")
	return f[(first+1)*pageSize:][:int(native.Uint32(f.page(first)[12:]))*pageSize]
}

func (f image) page(id int) []byte       { return f[id*pageSize:][:pageSize] }
func (f image) count(id int) int         { return int(native.Uint16(f.page(id)[10:])) }
func (f image) element(id, i int) []byte { return f.page(id)[16+16*i:] }
func (f image) child(id, i int) int      { return int(native.Uint64(f.element(id, i)[8:])) }

func (f image) firstLeaf(id int) int {
	for native.Uint16(f.page(id)[8:]) == 1 {
		id = f.child(id, 0)
	}
	return id
}

func (f image) lastLeaf(id int) int {
	for native.Uint16(f.page(id)[8:]) == 1 {
		id = f.child(id, f.count(id)-1)
	}
	return id
}

// withRefFlipped returns a copy with one bit flipped in the number of a leaf's middle record.
func (f image) withRefFlipped(leaf, bit int) image {
	f = bytes.Clone(f)
	e := f.element(leaf, f.count(leaf)/2)
	e[int(native.Uint32(e[4:]))+5-bit/8] ^= 1 << (bit % 8)
	return f
}
