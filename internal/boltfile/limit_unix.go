//go:build unix && !openbsd

package boltfile

import "golang.org/x/sys/unix"

// addressSpaceLimit returns what `ulimit -v` allows, or zero if that is unknown.
func addressSpaceLimit() uint64 {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_AS, &limit)
	return uint64(limit.Cur) //nolint:unconvert // it is signed on FreeBSD
}
