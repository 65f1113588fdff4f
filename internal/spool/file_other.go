//go:build !windows

package spool

import (
	"errors"
	"os"
)

// createNameless returns a file of mode 0600 that is unlinked before anything is written to it.
func createNameless() (*os.File, error) {
	file, err := os.CreateTemp("", "idemstore-body-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
