//go:build unix && !linux

package process

import (
	"os/signal"
	"syscall"
)

// restoreDefault makes sig end the program without a word, and reports whether it could.
func restoreDefault(sig syscall.Signal) bool {
	signal.Reset(sig)
	return sig != syscall.SIGQUIT // Go answers that one with a stack dump.
}
