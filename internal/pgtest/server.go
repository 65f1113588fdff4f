// Package pgtest starts scratch PostgreSQL and PgBouncer servers for tests,
// examples and benchmarks. Each lives in a temporary folder, listens on loopback
// only, and asks for a random password.
//
// A test that only needs a database shares one server with its package:
//
//	func TestMain(m *testing.M) {
//		defer pgtest.CloseShared()
//		m.Run()
//	}
//
//	func TestOrders(t *testing.T) {
//		url := pgtest.URL(t) // an empty database of its own
//	}
package pgtest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
)

const superuser = "postgres"

// A Server is a PostgreSQL cluster.
type Server struct {
	*daemon
	settings  []string
	databases atomic.Int64
}

// Start creates a cluster and starts it. Each setting reads "name=value"; the
// rest keep PostgreSQL's defaults, so commits are durable. If PostgreSQL cannot
// be found, the error is [ErrNotInstalled].
func Start(settings ...string) (*Server, error) {
	return startServer(rand.Text(), settings, func(s *Server) error {
		passwordFile, err := s.writeFile("password", s.password)
		if err != nil {
			return err
		}
		return s.runTool("initdb", "--pgdata", s.dataDir(), "--username", superuser, "--pwfile", passwordFile,
			"--auth", "md5", "--encoding", "UTF8", "--locale", "C", "--no-sync")
	})
}

// StartStandby starts a copy of s that streams from it.
func (s *Server) StartStandby() (*Server, error) {
	return startServer(s.password, s.settings, func(standby *Server) error {
		return standby.runTool("pg_basebackup", "--pgdata", standby.dataDir(), "--dbname", s.URL(),
			"--write-recovery-conf", "--checkpoint", "fast", "--no-sync")
	})
}

func startServer(password string, settings []string, createData func(*Server) error) (*Server, error) {
	d, err := newDaemon(password)
	if err != nil {
		return nil, err
	}
	s := &Server{daemon: d, settings: settings}
	if err := createData(s); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	if err := s.Resume(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Server) dataDir() string { return filepath.Join(s.dir, "data") }

// Resume starts the server after Stop or Crash, at the same address.
func (s *Server) Resume() error {
	args := []string{"-D", s.dataDir(), "-h", loopback, "-p", s.port, "-c", "unix_socket_directories="}
	for _, setting := range s.settings {
		args = append(args, "-c", setting)
	}
	return s.start("postgres", args...)
}

// Stop shuts the server down cleanly, and ends its sessions.
func (s *Server) Stop() error { return s.stop("fast") }

// Crash stops the server with no checkpoint, so that it must recover.
func (s *Server) Crash() error { return s.stop("immediate") }

func (s *Server) stop(mode string) error {
	if s.process == nil {
		return nil
	}
	if err := s.runTool("pg_ctl", "stop", "--pgdata", s.dataDir(), "--mode", mode, "--no-wait"); err != nil {
		return err
	}
	<-s.exited
	s.process = nil
	return nil
}

// Promote makes a standby the primary.
func (s *Server) Promote() error { return s.Exec("SELECT pg_promote()") }

// Close stops the server and removes its folder.
func (s *Server) Close() error { return errors.Join(s.Crash(), s.discard()) }

// Exec runs SQL as the superuser, in the database that URL names.
func (s *Server) Exec(sql string) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	conn, err := pgx.Connect(ctx, s.URL())
	if err != nil {
		return err
	}
	_, err = conn.Exec(ctx, sql)
	return errors.Join(err, conn.Close(ctx))
}

// NewDatabase creates an empty database and returns its URL. Each setting reads
// "name=value", with the value in SQL, and becomes a default of the database.
func (s *Server) NewDatabase(settings ...string) (string, error) {
	name := fmt.Sprint("scratch", s.databases.Add(1))
	if err := s.Exec("CREATE DATABASE " + name); err != nil {
		return "", err
	}
	for _, setting := range settings {
		if err := s.Exec("ALTER DATABASE " + name + " SET " + setting); err != nil {
			return "", err
		}
	}
	return s.urlOf(name), nil
}

// Via returns a database's URL with other addresses, such as a proxy's.
func Via(databaseURL string, addresses ...string) string {
	parsed, err := url.Parse(databaseURL)
	if err != nil {
		panic(err) // it is not a URL from this package
	}
	parsed.Host = strings.Join(addresses, ",")
	return parsed.String()
}
