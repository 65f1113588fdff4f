//go:build !linux

package pgtest

import "syscall"

// An account is who runs the servers: here, always the current user.
type account struct{}

func serverAccount() (account, error) { return account{}, nil }

func (account) own(string) error { return nil }

func (account) processAttributes() *syscall.SysProcAttr { return nil }
