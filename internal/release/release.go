// Package release lets tests run the released version of this module beside
// today's. It takes the release's source from git history and builds a driver
// against it: a program that makes one call on a store for each line it reads.
//
//	old := release.Build(t).Start(t)
//	old.Must(release.Request{Op: release.Open, Path: path, Shared: true})
//	old.Must(release.Request{Op: release.Begin, Key: "k"})
//	// ... today's code uses the file ...
//	reply := old.Call(release.Request{Op: release.Complete, Key: "k"})
package release

import (
	"archive/zip"
	"bytes"
	"embed"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Commit is the release. The script .ci/apidiff reads it from this line.
const Commit = "20074c4dbabb3fe3161460684d9ef1b6241915f0"

//go:embed protocol.go driver/main.go
var driverSource embed.FS

// A Program is the driver, built against the release.
type Program struct{ path string }

// Build builds the driver, which lasts until the test ends. Without the
// release in git history it skips the test, unless IDEMSTORE_TRIALS=required.
func Build(t testing.TB) Program {
	t.Helper()
	source, err := readSource()
	if err != nil && os.Getenv("IDEMSTORE_TRIALS") == "required" {
		t.Fatalf("IDEMSTORE_TRIALS=required, but this test needs commit %s from git history: %v", Commit, err)
	}
	if err != nil {
		t.Skipf("this test needs commit %s from git history: %v", Commit, err)
	}
	module := t.TempDir()
	require.NoError(t, os.CopyFS(module, source))
	require.NoError(t, os.CopyFS(filepath.Join(module, "internal", "release"), driverSource))

	// Windows runs only files with this suffix. With -trimpath, the build cache
	// serves every temporary folder.
	path := filepath.Join(t.TempDir(), "driver.exe")
	_, err = output(module, "go", "build", "-trimpath", "-buildvcs=false", "-o", path, "./internal/release/driver")
	require.NoError(t, err)
	return Program{path}
}

// readSource returns the files of the release.
func readSource() (*zip.Reader, error) {
	top, err := output(".", "git", "rev-parse", "--show-toplevel")
	if err != nil {
		return nil, err
	}
	archive, err := output(strings.TrimSpace(string(top)), "git", "archive", "--format=zip", Commit)
	if err != nil {
		return nil, err
	}
	return zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
}

// output runs a command in dir, and returns what it printed.
func output(dir, name string, args ...string) ([]byte, error) {
	var stderr bytes.Buffer
	cmd := exec.Command(name, args...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "GOWORK=off")
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w: %s", name, args[0], err, bytes.TrimSpace(stderr.Bytes()))
	}
	return stdout, nil
}

// A Process is a running driver. It has one store, and serves one call at a time.
type Process struct {
	t        testing.TB
	cmd      *exec.Cmd
	requests *json.Encoder
	replies  *json.Decoder
}

// Start runs the driver until the test ends.
func (p Program) Start(t testing.TB) *Process {
	t.Helper()
	cmd := exec.Command(p.path)
	cmd.Stderr = os.Stderr
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	process := &Process{t: t, cmd: cmd, requests: json.NewEncoder(stdin), replies: json.NewDecoder(stdout)}
	t.Cleanup(process.Kill)
	return process
}

// Call has the release make a call, and returns its answer.
func (p *Process) Call(request Request) Reply {
	p.t.Helper()
	require.NoError(p.t, p.requests.Encode(request))
	var reply Reply
	require.NoError(p.t, p.replies.Decode(&reply), "the driver did not answer %s", request.Op)
	return reply
}

// Must is [Process.Call] for a call that has to succeed.
func (p *Process) Must(request Request) Reply {
	p.t.Helper()
	reply := p.Call(request)
	require.Empty(p.t, reply.Error, "%s %q", request.Op, request.Key)
	return reply
}

// Kill ends the driver as kill -9 does, and waits until it has gone.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // fails only if it has gone already
	_ = p.cmd.Wait()         // reports the kill
}
