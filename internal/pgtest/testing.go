package pgtest

import (
	"errors"
	"io"
	"log"
	"os"
	"slices"
	"sync"
	"testing"
)

// quickSettings suit tests. Without fsync a server still survives its own crash,
// though not the machine's.
var quickSettings = []string{"fsync=off", "max_connections=400", "shared_buffers=32MB"}

// shared holds the servers that a package's tests have in common.
var shared struct {
	sync.Mutex
	server  *Server
	bouncer *Bouncer
}

// Shared returns the server that this process's tests share, and must not stop.
// TestMain calls [CloseShared].
func Shared(t testing.TB) *Server {
	t.Helper()
	shared.Lock()
	defer shared.Unlock()
	if shared.server == nil {
		server, err := Start(quickSettings...)
		Require(t, err)
		shared.server = server
	}
	return shared.server
}

// URL returns the URL of a new database on the shared server. The settings are
// those of [Server.NewDatabase].
func URL(t testing.TB, settings ...string) string {
	t.Helper()
	url, err := Shared(t).NewDatabase(settings...)
	Require(t, err)
	return url
}

// Pooled returns a URL that reaches a database of the shared server through PgBouncer.
func Pooled(t testing.TB, databaseURL string) string {
	t.Helper()
	server := Shared(t)
	shared.Lock()
	defer shared.Unlock()
	if shared.bouncer == nil {
		bouncer, err := server.StartBouncer()
		Require(t, err)
		shared.bouncer = bouncer
	}
	return Via(databaseURL, shared.bouncer.Address())
}

// CloseShared stops the shared servers, if any were started.
func CloseShared() {
	shared.Lock()
	defer shared.Unlock()
	var err error
	if shared.bouncer != nil {
		err = shared.bouncer.Close()
	}
	if shared.server != nil {
		err = errors.Join(err, shared.server.Close())
	}
	shared.server, shared.bouncer = nil, nil
	if err != nil {
		log.Print("pgtest: ", err)
	}
}

// Private returns a server that is the test's alone, to stop or crash.
func Private(t testing.TB, settings ...string) *Server {
	t.Helper()
	server, err := Start(slices.Concat(quickSettings, settings)...)
	Require(t, err)
	closeAfter(t, server)
	return server
}

// Standby returns a standby of primary, which lasts as long as the test.
func Standby(t testing.TB, primary *Server) *Server {
	t.Helper()
	standby, err := primary.StartStandby()
	Require(t, err)
	closeAfter(t, standby)
	return standby
}

func closeAfter(t testing.TB, server io.Closer) {
	t.Cleanup(func() {
		if err := server.Close(); err != nil {
			t.Error(err)
		}
	})
}

// Require fails the test if err is not nil. If a program is missing it skips the
// test instead, unless IDEMSTORE_TRIALS is "required".
func Require(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, ErrNotInstalled) && os.Getenv("IDEMSTORE_TRIALS") != "required" {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
}
