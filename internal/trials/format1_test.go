//go:build linux

package trials

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/internal/release"
)

// An oldStore is a file of format 1, which the release has written and closed.
type oldStore struct {
	program release.Program
	image   []byte
	ledger  *ledger
}

func newOldStore(t *testing.T) *oldStore {
	s := &oldStore{program: release.Build(t), ledger: newLedger()}
	path := filepath.Join(mount(t, "tmpfs", ""), storeName)
	old := s.program.Start(t)
	old.Must(release.Request{Op: release.Open, Path: path})
	// These are enough for the index to hold some, beside the latest writes.
	for i := range 150 {
		key, value := newKey("old/"), strings.Repeat("x", i)
		if i%50 == 0 {
			value = strings.Repeat("x", large)
		}
		old.Must(release.Request{Op: release.Do, Key: key, Value: value})
		s.ledger.intend(key, fact{state: idemstore.Completed, result: packed(value)})()
	}
	for op, state := range map[release.Op]idemstore.State{release.Abandon: idemstore.Interrupted, release.Abort: idemstore.Aborted} {
		key := newKey("old/")
		old.Must(release.Request{Op: release.Begin, Key: key})
		old.Must(release.Request{Op: release.Step, Key: key, Name: "step", Value: key})
		old.Must(release.Request{Op: op, Key: key})
		s.ledger.intend(key, fact{state: state, steps: 1})()
	}
	for i := range 3 {
		key := newKey(paidPrefix)
		old.Must(release.Request{Op: release.DoTx, Key: key, Name: "receipt/" + key, Value: key})
		old.Must(release.Request{Op: release.Put, Name: "total", Value: fmt.Sprint(i + 1)})
		s.ledger.intend(key, fact{state: idemstore.Completed, result: packed(key)})()
	}
	old.Must(release.Request{Op: release.Close})
	old.Kill()

	var err error
	s.image, err = os.ReadFile(path)
	require.NoError(t, err)
	return s
}

// putOn makes a copy of the store the rig's. A crashed one has an open claim, and a
// last commit that was written but neither synced nor acknowledged.
func (s *oldStore) putOn(r *rig, p *process, crashed bool) {
	t := r.t
	r.disk.paused(func() { r.ledger = s.ledger.clone() })
	require.NoError(t, p.call(Request{Op: opInstall, Path: r.path, Value: string(s.image)}).err())
	if !crashed {
		return
	}
	old, open, last := s.program.Start(t), newKey("old/"), newKey("old/")
	old.Must(release.Request{Op: release.Open, Path: r.path, Shared: r.shared})
	for _, key := range []string{open, last} {
		old.Must(release.Request{Op: release.Begin, Key: key})
		r.ledger.intend(key, fact{state: idemstore.Interrupted})()
	}
	r.disk.intercept(func(c change) syscall.Errno {
		if c.kind == syncMeta {
			return ignored
		}
		return 0
	})
	r.ledger.intend(last, fact{state: idemstore.Completed, result: "unsynced"})
	old.Must(release.Request{Op: release.Complete, Key: last, Value: "unsynced"})
	old.Kill()
	r.disk.intercept(nil)
}
