//go:build linux

package trials

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

const storeName = "store.db"

// A rig is a store on a disk whose power can be cut. A cut stops nothing: it
// audits copies of what the disk could hold, while the store waits in a sync.
type rig struct {
	t       *testing.T
	disk    *disk
	scratch string
	shared  bool
	path    string
	ledger  *ledger
	verdict *verdict

	// The disk's turn guards the fields below.
	rng    *rand.Rand
	backup *backup
	cuts   map[changeKind]int
	events map[event]int // how many of the cuts each had
	images int
}

// A backup is the latest one that was asked for.
type backup struct {
	path    string
	told    map[string]int // when it started
	done    bool
	audited []byte
}

func newRig(t *testing.T, shared bool, rng *rand.Rand) *rig {
	r := &rig{
		t: t, scratch: mount(t, "tmpfs", ""), disk: newDisk(t), shared: shared,
		verdict: new(verdict), rng: fork(rng), cuts: map[changeKind]int{}, events: map[event]int{},
	}
	r.newStore()
	return r
}

// newStore turns to a path whose folders do not exist yet.
func (r *rig) newStore() {
	r.disk.paused(func() {
		r.path, r.ledger, r.backup = filepath.Join(r.disk.dir, newKey("var"), "lib", storeName), newLedger(), nil
	})
}

func (r *rig) open(p *process, sweep time.Duration) (client, error) {
	return client{p, r.ledger, r.verdict}, p.call(Request{Op: opOpen, Path: r.path, Shared: r.shared, Sweep: sweep}).err()
}

// noSync stands for a cut at a moment when no sync is under way.
const noSync changeKind = "no sync"

func (r *rig) cutNow() { r.disk.paused(func() { r.cut(noSync, fates...) }) }

// cutAt is cut, at a change that waits for its hook.
func (r *rig) cutAt(c change, fates ...fate) {
	if c.event != "" {
		r.events[c.event]++
	}
	r.cut(c.kind, fates...)
}

// cut audits what a power cut would leave. The disk must be paused.
func (r *rig) cut(at changeKind, fates ...fate) {
	r.cuts[at]++
	var images [][]byte
	for _, f := range fates {
		where := fmt.Sprintf("cut at %s %d, writes %s", at, r.cuts[at], f)
		image := r.disk.afterCut(r.path, f, r.rng)
		if !slices.ContainsFunc(images, func(seen []byte) bool { return bytes.Equal(seen, image) }) {
			images = append(images, image)
			r.audit(where, image, r.ledger.allTold)
		}
		b := r.backup
		if b == nil {
			continue
		}
		switch image := r.disk.afterCut(b.path, f, r.rng); {
		case image == nil && b.done:
			r.verdict.report(errLost, "%s: the backup is gone", where)
		case image != nil && (b.audited == nil || !bytes.Equal(image, b.audited)):
			b.audited = image
			r.audit(where+", backup", image, func() map[string]int { return b.told })
		}
	}
}

func (r *rig) audit(where string, image []byte, told func() map[string]int) {
	r.images++
	path := filepath.Join(r.scratch, storeName)
	if image != nil {
		if err := os.WriteFile(path, image, 0o600); err != nil {
			r.t.Error(err)
		}
	}
	r.ledger.audit(r.verdict, where, path, told)
	if err := os.RemoveAll(path); err != nil {
		r.t.Error(err)
	}
}

func (r *rig) backUp(c client) error {
	b := &backup{path: filepath.Join(r.disk.dir, newKey("backup")), told: r.ledger.allTold()}
	r.disk.paused(func() { r.backup = b })
	err := c.call(Request{Op: opBackup, Path: b.path}).err()
	r.disk.paused(func() { b.done = err == nil })
	return err
}

func (r *rig) logCuts() {
	r.disk.paused(func() {
		r.t.Logf("seed %d: %d cut points %v %v, %d files audited", *seed, r.countCuts(), r.cuts, r.events, r.images)
	})
}

func (r *rig) countCuts() (n int) {
	for _, cuts := range r.cuts {
		n += cuts
	}
	return n
}

// An outage runs the mix on a rig, and cuts the power at every sync.
type outage struct {
	*rig
	mix *mix
	// fault decides what happens to a change after its cut.
	fault          func(change) syscall.Errno
	syncs, kills   atomic.Int64
	writesPerRound int
	records        int // that a store starts with
}

// A round's process is killed as it enters a sync of this kind, or else closes.
var roundEndings = []changeKind{syncMeta, syncFrame, syncFolder, noSync, syncFrame, syncPages}

// episode takes a new store from its creation through several rounds.
func (o *outage) episode(rng *rand.Rand) {
	o.newStore()
	o.mix.idle = nil
	o.killDuringCreation(rng.IntN(8))
	if o.records > 0 {
		o.fill()
	}
	for _, ending := range roundEndings {
		if o.verdict.err() != nil {
			return
		}
		o.round(rng, ending)
	}
}

// watch cuts the power at every sync, and kills the process that makes the first
// one for which fatal is true. The sync then never happens, nor does another of its own
// that was waiting.
//
// A process answers a failed sync of the store by writing the forgotten pages again,
// while its log or a checkpoint may have one more sync under way. That one is spared:
// a kill or a second failure there would lose the pages, which no store can prevent.
func (o *outage) watch(processes []*process, fatal func(change) bool) {
	killed := false
	var recovering *process
	o.disk.intercept(func(c change) syscall.Errno {
		if !c.kind.isSync() {
			return o.fault(c)
		}
		if *long {
			o.cutAt(c, fates...)
		} else {
			o.cutAt(c, dropped, pick(o.rng, reordered, torn))
		}
		o.syncs.Add(1)
		i := slices.IndexFunc(processes, func(p *process) bool { return p.hasThread(c.thread) })
		if i < 0 {
			return o.fault(c)
		}
		p := processes[i]
		if p.killed.Load() {
			return syscall.EINTR
		}
		if p == recovering && c.name == storeName {
			recovering = nil
			return 0
		}
		if !killed && fatal(c) {
			killed = true
			p.kill()
			o.kills.Add(1)
			return syscall.EINTR
		}
		errno := o.fault(c)
		if errno == syscall.EIO && c.name == storeName {
			recovering = p
		}
		return errno
	})
}

func (o *outage) killDuringCreation(syncs int) {
	p := spawn(o.t)
	defer p.stop()
	o.watch([]*process{p}, func(change) bool { syncs--; return syncs < 0 })
	c, err := o.open(p, 0)
	_ = o.mix.judge(c, err)
}

// fill adds records without cutting the power. The ledger follows only a sample
// of them, and Check vouches for the rest.
func (o *outage) fill() {
	p := spawn(o.t)
	defer p.stop()
	o.disk.intercept(nil)
	c, err := o.open(p, 0)
	require.NoError(o.t, err)
	keys := make([]string, o.records)
	for i := range keys {
		keys[i] = newKey("old/")
	}
	const sample = 100
	require.NoError(o.t, c.batch(keys[:sample], ""))
	require.NoError(o.t, c.call(Request{Op: opBatch, Keys: keys[sample:]}).err())
	require.NoError(o.t, c.call(Request{Op: opClose}).err())
	o.mix.idle = keys[:sample]
}

func (o *outage) round(rng *rand.Rand, ending changeKind) {
	processes := []*process{spawn(o.t)}
	if o.shared {
		processes = append(processes, spawn(o.t))
	}
	var armed atomic.Bool
	o.watch(processes, func(c change) bool {
		return armed.Load() && c.kind == ending && (c.name == storeName || ending == syncFolder)
	})
	var clients []client
	for _, p := range processes {
		defer p.stop()
		if c, err := o.open(p, 100*time.Millisecond); o.mix.judge(c, err) == nil {
			clients = append(clients, c)
		}
	}
	if len(clients) == 0 {
		return
	}
	first := clients[0]
	judge := func(err error) { _ = o.mix.judge(first, err) }

	// What the last process left unsynced binds the store once it answers from it.
	for _, key := range o.ledger.unsettled() {
		_, err := first.get(key)
		judge(err)
	}
	o.cutNow()

	stop := o.mix.start(rng, 16/len(clients), clients...)
	defer stop()
	failed := o.mix.failed.Load()
	// A store that refuses to write makes no more syncs.
	stuck := func() bool { return o.verdict.err() != nil || o.mix.failed.Load() > failed+300 }
	run := func(writes int) {
		before := o.ledger.writes.Load()
		for i := range int64(writes) {
			await(o.t, "a write", func() bool { return o.ledger.writes.Load() > before+i || stuck() })
		}
	}
	run(o.writesPerRound / 2)
	switch ending {
	case noSync:
		judge(first.call(Request{Op: opCompact}).err())
	case syncPages:
		judge(o.backUp(first))
	}
	run(o.writesPerRound / 2)

	if kills := o.kills.Load(); ending != noSync {
		armed.Store(true)
		if ending == syncFolder {
			judge(first.call(Request{Op: opCompact}).err())
		} else {
			await(o.t, "a kill", func() bool { return o.kills.Load() > kills || stuck() })
		}
		armed.Store(false)
		if o.shared && len(clients) > 1 {
			run(20) // the other process carries on from what the dead one left
		}
	}
	for _, c := range clients {
		judge(c.call(Request{Op: opClose}).err())
	}
	o.cutNow()
}

func newOutage(t *testing.T, shared bool, rng *rand.Rand) *outage {
	return &outage{
		// The index folds, and its journal is trimmed, every 256 writes.
		rig: newRig(t, shared, rng), writesPerRound: sized(20, 160, 400),
		mix: &mix{excused: []error{errDied, idemstore.ErrClosed}}, fault: healthy,
	}
}

// unmet returns those of the events that no cut has met.
func (o *outage) unmet(events []event) (unmet []event) {
	o.disk.paused(func() {
		unmet = slices.DeleteFunc(slices.Clone(events), func(e event) bool { return o.events[e] > 0 })
	})
	return unmet
}

// runUntil runs episodes until there have been that many cuts, and one in each of the events.
func (o *outage) runUntil(rng *rand.Rand, cuts int, events ...event) {
	writes := 0
	for episode := 0; o.syncs.Load() < int64(cuts) || len(o.unmet(events)) > 0; episode++ {
		if episode >= 10 {
			require.Empty(o.t, o.unmet(events), "no cut met these events")
		}
		o.episode(rng)
		o.verdict.requireClean(o.t, "episode", episode)
		writes = max(writes, int(o.ledger.writes.Load()))
	}
	o.logCuts()
	o.t.Logf("%d kills between a write and its sync, %d turns of the mix, up to %d writes to a store", o.kills.Load(), o.mix.calls.Load(), writes)
}

func TestPowerCuts(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, shared bool) {
		rng := random(1)
		newOutage(t, shared, rng).runUntil(rng, sized(1, 500, 3000), appending, wrapping, checkpointing)
	})
}

// TestPowerCutsOnALargeStore has more records than one fold of the index takes
// in, so each cut leaves a part of the index in the journal.
func TestPowerCutsOnALargeStore(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, shared bool) {
		if quick() || shared && !*long {
			t.Skip("too slow for this run; use -long")
		}
		rng := random(10)
		o := newOutage(t, shared, rng)
		o.records, o.writesPerRound = sized(0, 3500, 8000), sized(0, 80, 240)
		o.runUntil(rng, 1)
	})
}

func TestPowerCutControls(t *testing.T) {
	t.Parallel()
	for name, control := range map[string]struct {
		ignore changeKind
		split  bool
		want   error
	}{
		"pages are not synced before their meta page": {ignore: syncPages, want: errUnsound},
		"a commit is acknowledged before its sync":    {ignore: syncMeta, want: errLost},
		"a frame is acknowledged before its sync":     {ignore: syncFrame, want: errLost},
		"folders are not synced":                      {ignore: syncFolder, want: errLost},
		"a reopened file is not synced":               {ignore: syncFile, want: errLost},
		"a receipt is committed without its key":      {split: true, want: errSplit},
	} {
		t.Run(name, func(t *testing.T) {
			rng := random(2)
			o := newOutage(t, false, rng)
			o.writesPerRound, o.mix.splitPayments = 30, control.split
			o.fault = func(c change) syscall.Errno {
				if c.kind == control.ignore && (c.name == storeName || c.kind == syncFolder) {
					return ignored
				}
				return 0
			}
			for try := 0; try < 60 && !errors.Is(o.verdict.err(), control.want); try++ {
				o.disk.paused(func() { o.verdict = new(verdict) })
				o.episode(rng)
			}
			require.ErrorIs(t, o.verdict.err(), control.want)
			t.Logf("caught within %d cut points", o.syncs.Load())
		})
	}
}
