package pgtest

import (
	"errors"
	"fmt"
)

// A Bouncer is a PgBouncer that pools by transaction.
type Bouncer struct{ *daemon }

const bouncerConfig = `[databases]
* = host=%[1]s port=%[2]s

[pgbouncer]
listen_addr = %[1]s
listen_port = %[3]s
unix_socket_dir =
auth_type = md5
auth_file = %[4]s
pool_mode = transaction
max_client_conn = 500
default_pool_size = 100
server_round_robin = 1
server_login_retry = 1
log_connections = 0
log_disconnections = 0
`

// StartBouncer starts a PgBouncer in front of all of s's databases, which [Via]
// then reaches. If PgBouncer cannot be found, the error is [ErrNotInstalled].
func (s *Server) StartBouncer() (*Bouncer, error) {
	d, err := newDaemon(s.password)
	if err != nil {
		return nil, err
	}
	b := &Bouncer{d}
	if err := b.serve(s); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

func (b *Bouncer) serve(s *Server) error {
	users, err := b.writeFile("users", fmt.Sprintf("%q %q\n", superuser, s.password))
	if err != nil {
		return err
	}
	config, err := b.writeFile("pgbouncer.ini", fmt.Sprintf(bouncerConfig, loopback, s.port, b.port, users))
	if err != nil {
		return err
	}
	return b.start("pgbouncer", config)
}

// Close stops the bouncer and removes its folder.
func (b *Bouncer) Close() error {
	if b.process != nil {
		_ = b.process.Kill() // fails only if it has exited
		<-b.exited
		b.process = nil
	}
	return b.discard()
}
