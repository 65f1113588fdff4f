//go:build unix

package idemstore_test

import (
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

// A file in the folder's place stands for missing permissions, which would not stop root.
func TestAReaderNeedsTheLockFolderOnlyToJudgeClaims(t *testing.T) {
	path := tempPath(t)
	require.NoError(t, os.WriteFile(path+".locks", nil, 0o600))
	readOnly := &idemstore.Options{ReadOnly: true}
	s := openAt(t, path, nil)
	complete(t, s, "done", "result")
	require.NoError(t, s.Close())

	reader := openAt(t, path, readOnly)
	assert.Equal(t, "result", string(get(t, reader, "done").Result))
	require.NoError(t, reader.Close())

	s = openAt(t, path, nil)
	begin(t, s, "held")
	require.NoError(t, s.Close())
	_, err := idemstore.Open(path, readOnly)
	require.ErrorIs(t, err, syscall.ENOTDIR)
}
