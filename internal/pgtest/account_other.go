//go:build !linux

package pgtest

import (
	"os"
	"syscall"
)

// An account is who runs the servers: here, always the current user.
type account struct{}

func serverAccount() (account, error) { return account{}, nil }

func (account) tempDir() string { return os.TempDir() }

func (account) own(string) error { return nil }

func (account) processAttributes() *syscall.SysProcAttr { return nil }
