package files

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestResolve(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	require.NoError(t, os.MkdirAll(filepath.Join(dir, "a", "b"), 0o700))
	t.Chdir(dir)
	if err := errors.Join(os.Symlink("a/b", "folder"), os.Symlink("folder/missing", "dangling")); err != nil {
		t.Skip("no symlinks:", err)
	}
	for path, want := range map[string]string{
		"folder/new/store.db": "a/b/new/store.db",
		"folder/../store.db":  "a/store.db", // as the system reads it, not as the text cleans up
		"dangling":            "a/b/missing",
	} {
		got, err := Resolve(path)
		require.NoError(t, err)
		assert.Equal(t, filepath.Join(dir, want), got)
	}
	_, err = Resolve("new/")
	require.ErrorContains(t, err, "directory")
}

func TestCreateLeavesNothingWhenItFails(t *testing.T) {
	dir, failure := t.TempDir(), errors.New("failure")
	err := Create(filepath.Join(dir, "file"), func(temp string) error { return errors.Join(os.WriteFile(temp, nil, 0o600), failure) })
	require.ErrorIs(t, err, failure)
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestCreateSparesAFileThatAppearsMeanwhile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	err := Create(path, func(temp string) error {
		return errors.Join(os.WriteFile(temp, nil, 0o600), os.WriteFile(path, nil, 0o600))
	})
	require.ErrorIs(t, err, os.ErrExist)
}

func TestNobodyPreparesTheLocksWhileTheFileIsBeingChecked(t *testing.T) {
	store := filepath.Join(t.TempDir(), "store.db")
	require.NoError(t, os.WriteFile(store, nil, 0o600))
	first, second := LocksOf(store), LocksOf(store)
	needless := func() error { return errors.New("checked beside another process") }

	prepared, err := first.TryPrepareIf(func() error {
		prepared, err := second.TryPrepareIf(needless)
		assert.False(t, prepared)
		assert.NoFileExists(t, second.Hold.Path())
		return err
	})
	require.NoError(t, err)
	require.True(t, prepared)

	prepared, err = second.TryPrepareIf(needless)
	require.NoError(t, err)
	assert.True(t, prepared)
}

func TestLocksArePreparedThoughThePublishLockCannotBeOpened(t *testing.T) {
	store := filepath.Join(t.TempDir(), "store.db")
	require.NoError(t, os.WriteFile(store, nil, 0o600))
	// A link to itself stops root too, as permissions would not.
	require.NoError(t, os.Symlink(store+publishLockSuffix, store+publishLockSuffix))
	locks := LocksOf(store)

	prepared, err := locks.TryPrepareIf(func() error { return nil })

	require.NoError(t, err)
	assert.True(t, prepared)
	assert.FileExists(t, locks.Hold.Path())
}
