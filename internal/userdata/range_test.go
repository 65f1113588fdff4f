package userdata

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore/internal/backend"
	"github.com/idemstore/idemstore/internal/embedded"
)

// A countingKeeper counts the pairs that are read from a real file.
type countingKeeper struct {
	backend.DataKeeper
	pairsRead int
}

func (k *countingKeeper) RangeData(prefix, from string, limit int) ([]backend.Pair, error) {
	page, err := k.DataKeeper.RangeData(prefix, from, limit)
	k.pairsRead += len(page)
	return page, err
}

// beginOver stores keys, each as its own value, and begins a transaction.
func beginOver(t *testing.T, keys []string) (*Tx, *countingKeeper) {
	t.Helper()
	config := backend.Config{LockTimeout: time.Minute, ShareTimeout: time.Minute, Logger: slog.Default()}
	file, err := embedded.Open(filepath.Join(t.TempDir(), "store.db"), embedded.Config{Config: config})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, file.Close()) })
	keeper := &countingKeeper{DataKeeper: file}
	space := NewSpace(keeper, config, nil)

	tx, err := space.Begin(context.Background(), Write)
	require.NoError(t, err)
	for _, key := range keys {
		tx.Set(key, []byte(key))
	}
	require.NoError(t, tx.Commit(nil, nil).Err)
	tx.End()

	tx, err = space.Begin(context.Background(), Write)
	require.NoError(t, err)
	t.Cleanup(tx.End)
	return tx, keeper
}

func TestPoppingKeysReadsEachOnlyAFewTimes(t *testing.T) {
	const count = 2000
	var keys []string
	for i := range count {
		keys = append(keys, fmt.Sprintf("queue/%04d", i))
	}
	for _, kept := range []int{0, 1} { // how many keys at the front are passed over
		tx, keeper := beginOver(t, keys)
		for _, want := range keys[kept:] {
			position := 0
			require.NoError(t, tx.Range("queue/", func(key string, _ []byte) bool {
				position++
				if position <= kept {
					return true
				}
				require.Equal(t, want, key)
				tx.Set(key, nil)
				return false
			}))
			require.Equal(t, kept+1, position)
		}
		require.Less(t, keeper.pairsRead, 30*count)
	}
}

func TestNestedLoopsSeeTheDataAsTheyFoundIt(t *testing.T) {
	rng := rand.New(rand.NewPCG(11, 0))
	randomKey := func() string { return strconv.FormatInt(rng.Int64N(300), 3) }
	want := map[string]string{}
	for range 400 {
		key := randomKey()
		want[key] = key
	}
	tx, _ := beginOver(t, slices.Collect(maps.Keys(want)))

	var loop func(depth int)
	loop = func(depth int) {
		key := randomKey()
		prefix := key[:rng.IntN(len(key))]
		snapshot := maps.Clone(want)
		maps.DeleteFunc(snapshot, func(key, _ string) bool { return !strings.HasPrefix(key, prefix) })
		var got []string
		require.NoError(t, tx.Range(prefix, func(key string, value []byte) bool {
			require.Equal(t, snapshot[key], string(value))
			got = append(got, key)
			switch other := randomKey(); rng.IntN(40) {
			case 0, 1:
				delete(want, other)
				tx.Set(other, nil)
			case 2:
				want[other] = key
				tx.Set(other, []byte(key))
			case 3:
				if depth < 2 {
					loop(depth + 1)
				}
			}
			return true
		}))
		require.Equal(t, slices.Sorted(maps.Keys(snapshot)), got)
	}
	for range 100 {
		loop(0)
	}
}
