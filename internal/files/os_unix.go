//go:build unix

package files

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
)

func chown(path string, like fs.FileInfo) error {
	stat, ok := like.Sys().(*syscall.Stat_t)
	if !ok {
		return errors.ErrUnsupported
	}
	if os.Lchown(path, int(stat.Uid), int(stat.Gid)) == nil {
		return nil
	}
	return os.Lchown(path, -1, int(stat.Gid))
}

// Sync syncs a file or folder that may be open only for reading. File systems
// that cannot be written have nothing to sync, and some say so with an error.
func Sync(f *os.File) error {
	err := f.Sync()
	if errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.EROFS) {
		return nil
	}
	return err
}
