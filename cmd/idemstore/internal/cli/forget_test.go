package cli

import (
	"fmt"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

func TestForgettingAPrefixSharesCommits(t *testing.T) {
	const n = 1000
	store, err := idemstore.Open(filepath.Join(t.TempDir(), "store.db"), &idemstore.Options{Shared: true})
	require.NoError(t, err)
	defer store.Close()
	put := func(key string) {
		claim, _, err := store.Begin(t.Context(), key)
		if assert.NoError(t, err) {
			assert.NoError(t, claim.Complete(nil))
		}
	}
	var filling sync.WaitGroup
	for i := range n {
		filling.Go(func() { put(fmt.Sprint("old/", i)) })
	}
	filling.Wait()
	put("older")
	before, err := store.Stats(t.Context())
	require.NoError(t, err)

	count, err := (&forgetCommand{prefix: keyFlag{"old/"}}).run(t.Context(), store, nil)
	require.NoError(t, err)
	assert.Equal(t, forgotten{Forgotten: n}, count)
	after, err := store.Stats(t.Context())
	require.NoError(t, err)
	assert.EqualValues(t, 1, after.Completed)
	assert.Less(t, after.Commits-before.Commits, int64(n/2))
}
