package storage

import (
	"fmt"
	"math/bits"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func write(t *testing.T, db *DB, name string, size int) error {
	return db.Update(t.Context(), func(tx *Tx) error { return set(db, tx, name, strings.Repeat("v", size)) })
}

func fileSize(t *testing.T, db *DB) int64 {
	census, err := db.Census(t.Context())
	require.NoError(t, err)
	return census.FileSize
}

// bbolt reuses no page while a snapshot lasts, so each of its commits grows the file.
func TestWritesBesideASnapshotGrowTheFileLittle(t *testing.T) {
	if runtime.GOOS == "windows" || bits.UintSize < 64 {
		t.Skip("the map starts small here, and writes that outgrow it wait for the snapshot")
	}
	const writes = 2000
	db := openDB(t, tempPath(t))
	require.NoError(t, db.withSnapshot(func(s snapshot) error {
		for i := range writes {
			require.NoError(t, write(t, db, fmt.Sprint(i), 256))
		}
		return db.verify(t.Context(), s, anything)
	}))
	logs := int64(2 * maxBusyLogBlocks * 4096)
	assert.Less(t, fileSize(t, db), logs+writes*2048)
	require.NoError(t, db.Check(t.Context(), anything))
}

// On a 32-bit system every file has such a limit.
func TestAFileAtItsLimitRefusesWritesAndStillOpens(t *testing.T) {
	const limit = 4 << 20
	path := tempPath(t)
	db := openDB(t, path)
	db.state.file.Bolt.MaxSize = limit
	written := 0
	err := write(t, db, "0", 20000)
	for err == nil {
		written++
		err = write(t, db, fmt.Sprint(written), 20000)
	}
	require.ErrorIs(t, err, syscall.EFBIG)
	assert.LessOrEqual(t, fileSize(t, db), int64(limit))
	require.NoError(t, db.Detach())

	db = openDB(t, path)
	for i := range written {
		require.Len(t, body(t, db, fmt.Sprint(i)), 20000)
	}
	assert.Empty(t, body(t, db, fmt.Sprint(written)))
	require.NoError(t, db.Check(t.Context(), anything))
}

func TestCommitsFillTheLogWhenTheFileCannotGrow(t *testing.T) {
	db := openDB(t, tempPath(t))
	db.state.file.Bolt.MaxSize = int(fileSize(t, db))
	db.pace.since, db.pace.commits = db.clock.Mono(), 2*minLogBlocks // busy enough for a larger log

	const blocksEach = 3
	for i := range (minLogBlocks - 1) / blocksEach {
		require.NoError(t, write(t, db, fmt.Sprint(i), 11000), "commit %d", i)
	}
}
