//go:build linux

package trials

import (
	"syscall"
	"testing"
)

// TestPowerCutAfterAFailedSync reopens a store whose last sync failed, on a disk
// that then forgets to write those pages, and cuts the power at each later sync.
func TestPowerCutAfterAFailedSync(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, shared bool) {
		f := newFaultTrial(t, shared)
		f.disk.paused(func() { f.disk.forgetful = true })
		for _, at := range []changeKind{syncFrame, syncPages, syncMeta} {
			clients := f.prepare()
			c, key := clients[len(clients)-1], newKey(paidPrefix)
			failed := false
			f.disk.intercept(func(ch change) syscall.Errno {
				if ch.kind == at && !failed {
					failed = true
					return syscall.EIO
				} else if ch.kind.isSync() {
					f.cutAt(ch, dropped, reordered, reordered, reordered, torn)
				}
				return 0
			})
			f.expect("DoTx", clients[0].doTx(key, resultFor(at)), syscall.EIO)
			f.closeAll(clients[:1])
			f.mustOpen(f.writer)
			_, err := c.get(key)
			f.expect("Get", err, nil)
			f.cutNow()
			for range 3 {
				f.expect("a later DoTx", c.doTx(newKey(paidPrefix), "result"), nil)
			}
			f.closeAll(clients)
			f.verdict.requireClean(t, at)
		}
		f.logCuts()
	})
}

// TestPowerCutsOnAFailingDisk is TestPowerCuts with changes that fail at random.
func TestPowerCutsOnAFailingDisk(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, shared bool) {
		rng, faults := random(8), 0
		o := newOutage(t, shared, rng)
		o.mix.excused = append(o.mix.excused, syscall.ENOSPC, syscall.EIO)
		o.mix.lateCommits = shared
		o.disk.forgetful, o.writesPerRound = true, o.writesPerRound/2
		// The store may answer a failed sync by writing the forgotten pages again, for the
		// log and for a checkpoint beside it. If that fails as well, it has no means left.
		spared := map[changeKind]int{}
		o.fault = func(c change) syscall.Errno {
			if spared[c.kind] > 0 && c.name == storeName {
				spared[c.kind]--
				return 0
			}
			if o.rng.IntN(100) != 0 {
				return 0
			}
			faults++
			if !c.kind.isSync() {
				return syscall.ENOSPC
			}
			spared[writeMeta], spared[writeFrame] = 3, 4
			return syscall.EIO
		}
		o.runUntil(rng, sized(1, 1, 1500))
		o.disk.paused(func() { t.Logf("%d faults, %d failed calls", faults, o.mix.failed.Load()) })
	})
}
