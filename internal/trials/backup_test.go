//go:build linux

package trials

import (
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// backUpUnderLoad holds a backup at its first write, while the mix runs on until the
// frames that the backup began with have been overwritten. It returns the copy's path,
// and what had been acknowledged before it began and after it ended.
func (r *rig) backUpUnderLoad(c client, target *disk) (path string, before, after map[string]int) {
	t := r.t
	var laps, checkpoints int
	stalled, release := make(chan struct{}), make(chan struct{})
	letGo := sync.OnceFunc(func() { close(release) })
	defer letGo()
	stall := sync.OnceFunc(func() { close(stalled); <-release })
	target.intercept(func(ch change) syscall.Errno {
		if ch.kind == writeMeta || ch.kind == writePages {
			stall()
		}
		return 0
	})

	backup, done := filepath.Join(target.dir, newKey("backup")), make(chan error, 1)
	before = r.ledger.allTold()
	go func() { done <- c.call(Request{Op: opBackup, Path: backup, Timeout: 3 * patience}).err() }()
	select {
	case <-stalled:
	case err := <-done:
		t.Fatalf("Backup returned %v before it wrote", err)
	}
	r.disk.intercept(func(ch change) syscall.Errno {
		switch {
		case ch.kind == syncFrame && ch.event != appending:
			laps++
		case ch.kind == syncMeta:
			checkpoints++
		}
		return 0
	})
	await(t, "the log to be lapped", func() (lapped bool) {
		r.disk.paused(func() { lapped = laps >= 2 && checkpoints >= 2 })
		return lapped
	})
	letGo()
	require.NoError(t, <-done)

	path = filepath.Join(r.scratch, "backup.db")
	require.NoError(t, os.WriteFile(path, target.afterCut(backup, dropped, random(0)), 0o600))
	return path, before, r.ledger.allTold()
}

func TestBackupUnderLoad(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, shared bool) {
		rng, target, backups := random(12), newDisk(t), sized(1, 2, 20)
		f := newFaultTrial(t, shared)
		for range backups {
			clients := f.prepare()
			// Other sharers wait for a backup, so they work only before it.
			writes := int64(10 + rng.IntN(200))
			stop := new(mix).start(rng, 2, clients...)
			await(t, "writes", func() bool { return f.ledger.writes.Load() > writes })
			stop()
			stop = sync.OnceFunc(new(mix).start(rng, 3, clients[0]))
			defer stop()
			time.Sleep(time.Duration(rng.IntN(5000)) * time.Microsecond)
			path, before, after := f.backUpUnderLoad(clients[0], target)
			stop()
			f.closeAll(clients)

			f.ledger.audit(f.verdict, "the backup", path, func() map[string]int { return before })
			f.verdict.requireClean(t)
			var control verdict
			f.ledger.audit(&control, "the backup", path, func() map[string]int { return after })
			require.ErrorIs(t, control.err(), errLost, "the audit must miss what was written beside the backup")
		}
		t.Logf("seed %d: %d backups", *seed, backups)
	})
}
