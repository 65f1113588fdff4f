package idemstore_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/internal/conformance"
)

// fileBackend describes a file to the conformance suite. If hashMask is not
// zero, keys are hashed to those bits alone.
func fileBackend(t *testing.T, shared bool, hashMask uint64) conformance.Backend {
	parent := t.TempDir()
	return conformance.Backend{
		New: func() (conformance.Harness, error) {
			dir, err := os.MkdirTemp(parent, "")
			path := filepath.Join(dir, "store.db")
			return &fileHarness{path: path, shared: shared, hashMask: hashMask, machine: &machine{wall: today}}, err
		},
		Peers:         shared,
		ExactClock:    true,
		CountsCommits: true,
		Reserved:      (*idemstore.Store).Reserved,
	}
}

// A fileHarness is a file in a folder of its own, on a machine with simulated clocks.
type fileHarness struct {
	path     string
	shared   bool
	hashMask uint64
	machine  *machine
}

func (h *fileHarness) Open(opts idemstore.Options) (*idemstore.Store, error) {
	opts.Shared = h.shared
	return idemstore.OpenWith(h.path, &opts, h.machine, h.hashMask)
}

func (h *fileHarness) Now() time.Time {
	wall, _ := h.machine.Read()
	return wall
}

func (h *fileHarness) Advance(d time.Duration) error {
	h.machine.pass(d)
	return nil
}

// Kill cannot make an unshared store let go of its file. So later stores get a
// copy, which is what a kill at this moment would leave.
func (h *fileHarness) Kill(s *idemstore.Store) error {
	if h.shared {
		return h.FeignDeath(s)
	}
	content, err := os.ReadFile(h.path)
	if err != nil {
		return err
	}
	h.path += "+"
	return os.WriteFile(h.path, content, 0o600)
}

func (h *fileHarness) FeignDeath(s *idemstore.Store) error {
	file, err := h.ownerFileOf(s)
	if err != nil {
		return err
	}
	return os.Remove(file)
}

const probeKey = "the harness's probe"

// ownerFileOf finds the file by which s proves that it is alive. It is the one
// without which a claim of s looks interrupted.
func (h *fileHarness) ownerFileOf(s *idemstore.Store) (string, error) {
	probe, _, err := s.Begin(bg, probeKey)
	if err != nil {
		return "", err
	}
	defer probe.Abandon()
	files, err := filepath.Glob(filepath.Join(h.path+".locks", "owner-*"))
	if err != nil {
		return "", err
	}
	for _, file := range files {
		state, err := h.probeStateWithout(file)
		if err != nil {
			return "", err
		}
		if state == idemstore.Interrupted {
			return file, probe.Abort()
		}
	}
	return "", errors.New("the store has no owner file")
}

func (h *fileHarness) probeStateWithout(file string) (idemstore.State, error) {
	observer, err := h.Open(idemstore.Options{ReadOnly: true, LockTimeout: time.Minute})
	if err != nil {
		return 0, err
	}
	defer observer.Close()
	hidden := h.path + ".hidden"
	if err := os.Rename(file, hidden); err != nil {
		return 0, err
	}
	rec, err := observer.Get(bg, probeKey)
	return rec.State, errors.Join(err, os.Rename(hidden, file))
}

func (h *fileHarness) Upkeep(s *idemstore.Store) error {
	return errors.Join(s.Check(bg), s.Compact(bg))
}

func (h *fileHarness) Close() error {
	if _, err := os.Stat(h.path); errors.Is(err, os.ErrNotExist) {
		return nil // the case was skipped
	}
	s, err := h.Open(idemstore.Options{ReadOnly: true})
	if err != nil {
		return err
	}
	return errors.Join(s.Check(bg), s.Close(), os.RemoveAll(filepath.Dir(h.path)))
}
