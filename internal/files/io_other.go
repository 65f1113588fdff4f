//go:build !linux

package files

import "os"

// SyncData makes a file's bytes durable. On macOS, Sync uses F_FULLFSYNC.
func SyncData(f *os.File) error { return f.Sync() }

// WillRead is advice that only Linux is given.
func WillRead(*os.File, int64, int64) {}

// WillOverwrite is advice that only Linux is given.
func WillOverwrite(*os.File, int64, int64) {}

// NoReadAhead is advice that only Linux is given.
func NoReadAhead(*os.File) {}

// ReleasePages is advice that only Linux is given.
func ReleasePages([]byte) {}
