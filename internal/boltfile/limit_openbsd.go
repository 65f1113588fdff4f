package boltfile

import "math"

// addressSpaceLimit says that there is none: OpenBSD does not limit maps of files.
func addressSpaceLimit() uint64 { return math.MaxUint64 }
