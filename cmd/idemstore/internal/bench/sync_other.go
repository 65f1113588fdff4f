//go:build !linux

package bench

import "os"

// syncData syncs a file the way the store does.
func syncData(f *os.File) error { return f.Sync() }
