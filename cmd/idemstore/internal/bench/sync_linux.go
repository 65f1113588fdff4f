package bench

import (
	"os"
	"syscall"
)

// syncData syncs a file the way the store does.
func syncData(f *os.File) error { return syscall.Fdatasync(int(f.Fd())) }
