package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/internal/pgtest"
)

// patience is how long a test waits for something that should happen at once.
const patience = 30 * time.Second

// The exit statuses that scripts rely on.
const (
	exitNo          = 1
	exitInterrupted = 70
	exitInProgress  = 75
	exitFailure     = 125
)

// binDir holds the command as `go install` builds it.
var binDir string

func TestMain(m *testing.M) {
	// The tests run an installed copy. Unless the command is linked in too, go test reuses its old results after a change.
	fmt.Fprint(io.Discard, reflect.ValueOf(main).Pointer())

	// Under nohup or `&` these are ignored, and the processes that the tests signal would inherit that.
	for _, sig := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(sig) {
			signal.Notify(make(chan os.Signal, 1), sig)
		}
	}
	os.Exit(installAndRun(m))
}

func installAndRun(m *testing.M) int {
	var err error
	binDir, err = os.MkdirTemp("", "idemstore-bin-")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer os.RemoveAll(binDir) //nolint:errcheck // a temporary folder
	install := exec.Command("go", "install", ".")
	install.Env = append(os.Environ(), "GOBIN="+binDir)
	if out, err := install.CombinedOutput(); err != nil {
		fmt.Fprintf(os.Stderr, "go install: %v\n%s", err, out)
		return 1
	}
	defer pgtest.CloseShared()
	return m.Run()
}

func searchPath() string { return binDir + string(os.PathListSeparator) + os.Getenv("PATH") }

func TestScripts(t *testing.T) {
	runScripts(t, "*.txtar", func(env *testscript.Env) string { return filepath.Join(env.WorkDir, "store.db") })
}

// runScripts runs the scripts in testdata that match pattern, each with the store that newStore names.
// Those called job_* need no file, and work with any store.
func runScripts(t *testing.T, pattern string, newStore func(*testscript.Env) string) {
	if _, err := exec.LookPath("sh"); err != nil {
		t.Skip("the scripts need a POSIX shell")
	}
	scripts, err := filepath.Glob(filepath.Join("testdata", pattern))
	require.NoError(t, err)
	testscript.Run(t, testscript.Params{
		Files:               scripts,
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", searchPath())
			env.Setenv("IDEMSTORE_DB", newStore(env))
			env.Setenv("TZ", "UTC")
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits": cmdExits,
			"await": cmdAwait,
			"lines": cmdLines,
			"date":  cmdDate,
			"hold":  cmdHold,
			"stale": cmdStale,
		},
	})
}

// exits STATUS PROGRAM [ARG...] runs a program that must exit with that status. Its stdin is the null
// device, where that of exec is a pipe, which `run` refuses without a key.
func cmdExits(ts *testscript.TestScript, _ bool, args []string) {
	status := 0
	err := ts.Exec("sh", append([]string{"-c", `exec "$@" </dev/null`, "sh"}, args[1:]...)...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		status = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("exit status %d, want %s", status, args[0])
	}
}

// await FILE waits until a file exists.
func cmdAwait(ts *testscript.TestScript, _ bool, args []string) {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		if _, err := os.Stat(ts.MkAbs(args[0])); err == nil {
			return
		}
	}
	ts.Fatalf("%s never appeared", args[0])
}

// lines N FILE checks the number of lines in a file.
func cmdLines(ts *testscript.TestScript, _ bool, args []string) {
	text := ts.ReadFile(args[1])
	if n := strings.Count(text, "\n"); strconv.Itoa(n) != args[0] {
		ts.Fatalf("%s has %d lines, want %s:\n%.2000s", args[1], n, args[0], text)
	}
}

// date NAME DAYS sets a variable to the date that many days from today, in UTC.
func cmdDate(ts *testscript.TestScript, _ bool, args []string) {
	days, err := strconv.Atoi(args[1])
	ts.Check(err)
	ts.Setenv(args[0], time.Now().UTC().AddDate(0, 0, days).Format(time.DateOnly))
}

// hold FILE opens a store unshared, as a service does, until the script ends.
func cmdHold(ts *testscript.TestScript, _ bool, args []string) {
	store, err := idemstore.Open(ts.MkAbs(args[0]), nil)
	ts.Check(err)
	ts.Defer(func() { ts.Check(store.Close()) })
}

// stale FILE adds a large record that has expired to a store, without sweeping it.
func cmdStale(ts *testscript.TestScript, _ bool, args []string) {
	store, err := idemstore.Open(ts.MkAbs(args[0]), &idemstore.Options{TTL: time.Nanosecond, SweepInterval: -1})
	ts.Check(err)
	claim, _, err := store.Begin(context.Background(), "stale")
	ts.Check(err)
	ts.Check(claim.Complete(make([]byte, 3<<20)))
	ts.Check(store.Close())
}
