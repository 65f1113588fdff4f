//go:build !unix

package files

import (
	"errors"
	"io/fs"
	"os"
)

func chown(string, fs.FileInfo) error { return errors.ErrUnsupported }

// Sync syncs a file. Windows refuses to if it is open only for reading.
func Sync(f *os.File) error {
	if err := f.Sync(); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	return nil
}
