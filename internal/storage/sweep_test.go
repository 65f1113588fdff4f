package storage

import (
	"bytes"
	"cmp"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore/internal/layout"
	"github.com/idemstore/idemstore/internal/storeerr"
)

// The two records lie in one stretch, and together are more than a commit may read.
func TestASweepGetsPastALargeDamagedRecord(t *testing.T) {
	path := tempPath(t)
	db := openDB(t, path)
	padding := strings.Repeat("v", SweepBytes/2)
	require.NoError(t, db.Update(t.Context(), func(tx *Tx) error {
		for _, name := range []string{"to spoil", "to sweep"} {
			tx.Put(db.Key(name), Version{}, layout.Record{Class: layout.BulkClass, Expiry: tx.Now(), Body: []byte(padding + name)})
		}
		return nil
	}))
	require.NoError(t, db.Detach())
	file, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, bytes.ReplaceAll(file, []byte("vto spoil"), []byte("vto spoiL")), 0o600))

	db = openDB(t, path)
	removed := 0
	var damage error
	sweep := Sweep{Until: db.Clock().Now()}
	for commits := 0; !sweep.Done(); commits++ {
		require.Less(t, commits, 10, "the sweep makes no progress")
		require.NoError(t, db.Update(t.Context(), func(tx *Tx) error {
			swept := tx.Sweep(sweep, tx.SweepBudget())
			sweep, damage = swept.Next, cmp.Or(damage, swept.Damage)
			removed += swept.Removed
			return nil
		}))
	}
	require.ErrorIs(t, damage, storeerr.ErrCorrupt)
	assert.Equal(t, 1, removed)
}
