package spool

import (
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSorterIsAStableSort(t *testing.T) {
	for name, c := range map[string]struct {
		items          int
		noFolder, file bool
	}{
		"empty":               {},
		"in memory":           {items: 100},
		"in a file":           {items: 40_000, file: true},
		"no temporary folder": {items: 20_000, noFolder: true},
	} {
		t.Run(name, func(t *testing.T) {
			if c.noFolder {
				missing := filepath.Join(t.TempDir(), "missing")
				t.Setenv("TMPDIR", missing)
				t.Setenv("TMP", missing)
			}
			var sorter Sorter
			defer sorter.Close()
			random := rand.New(rand.NewPCG(1, 2))
			var want, got []string
			for i := range c.items {
				key := strconv.Itoa(1000 + random.IntN(500))
				value := key + " " + strconv.Itoa(i)
				require.NoError(t, sorter.Add(key, []byte(value)))
				want = append(want, value)
			}
			slices.SortStableFunc(want, func(a, b string) int { return strings.Compare(a[:4], b[:4]) })

			require.NoError(t, sorter.Drain(func(value []byte) { got = append(got, string(value)) }))
			assert.True(t, slices.Equal(want, got))
			assert.Equal(t, c.file, sorter.file != nil)
		})
	}
}

func TestSorterReportsAFileThatFails(t *testing.T) {
	var sorter Sorter
	require.NoError(t, sorter.Add("key", make([]byte, maxRunSize)))
	sorter.Close()
	assert.ErrorIs(t, sorter.Drain(func([]byte) {}), ErrFile)
}
