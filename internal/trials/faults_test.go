//go:build linux

package trials

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

// resultFor returns a result whose commit makes that kind of change: a small one for
// the log, and else one that has to go straight to bbolt.
func resultFor(kind changeKind) string {
	if kind == writeFrame || kind == syncFrame {
		return "result"
	}
	return strings.Repeat("large", 10<<10)
}

// An action is a call whose changes to the disk are failed in turn.
type action struct {
	name string
	// claimed says that the key is claimed first, with one step, and that do
	// ends the claim. Otherwise the key is free.
	claimed bool
	do      func(*rig, *claim) error
}

const (
	doneKey        = "done"
	interruptedKey = "interrupted"
)

var actions = []action{
	{"Begin", false, func(_ *rig, c *claim) error { _, err := c.begin(Request{Key: c.key}, 0); return err }},
	{"Begin with force", false, func(_ *rig, c *claim) error {
		_, err := c.begin(Request{Key: interruptedKey, Force: true}, 0)
		return err
	}},
	{"Complete", true, func(_ *rig, c *claim) error { return c.end(opComplete, "result") }},
	{"Complete that grows the file", true, func(_ *rig, c *claim) error {
		return c.end(opComplete, strings.Repeat("large", 30<<10))
	}},
	{"CompleteTx", true, func(_ *rig, c *claim) error { return c.end(opCompleteTx, "result") }},
	{"Abort", true, func(_ *rig, c *claim) error { return c.end(opAbort, "") }},
	{"Abandon", true, func(_ *rig, c *claim) error { return c.end(opAbandon, "") }},
	{"Step", true, func(_ *rig, c *claim) error {
		err := c.step(1)
		if err != nil {
			c.call(Request{Op: opAbort, Claim: c.id}) // must not free a key whose step is in doubt
		}
		return err
	}},
	{"DoTx", false, func(_ *rig, c *claim) error { return c.doTx(c.key, "result") }},
	{"Batch", false, func(_ *rig, c *claim) error { return c.batch([]string{"item"}, "result") }},
	{"Forget", false, func(_ *rig, c *claim) error { return c.forget(interruptedKey) }},
	{"Resolve", false, func(_ *rig, c *claim) error { return c.resolve(interruptedKey, "result", 0) }},
	{"Compact", false, func(_ *rig, c *claim) error { return c.call(Request{Op: opCompact}).err() }},
	{"Backup", false, func(r *rig, c *claim) error { return r.backUp(c.client) }},
}

// A fault fails one change, and then every later one but the syncs.
type fault struct {
	cause syscall.Errno
	skip  int // how many changes succeed first
	// reported is a control: it is what the disk says in place of the cause.
	reported syscall.Errno

	hit *change
}

func (f *fault) hook(c change) syscall.Errno {
	switch {
	case f.hit == nil && f.skip > 0:
		f.skip--
		return 0
	case f.hit == nil:
		f.hit = &c
	case c.kind.isSync():
		return 0
	}
	return cmp.Or(f.reported, f.cause)
}

// A faultTrial has a store's process, and for a shared one another that watches.
type faultTrial struct {
	*rig
	writer, watcher *process
}

func newFaultTrial(t *testing.T, shared bool) *faultTrial {
	f := &faultTrial{rig: newRig(t, shared, random(7)), writer: spawn(t)}
	if shared {
		f.watcher = spawn(t)
	}
	return f
}

// prepare opens a new store with a completed and an interrupted key. The
// writer's client comes first.
func (f *faultTrial) prepare() (clients []client) {
	f.disk.intercept(nil)
	f.newStore()
	for _, p := range []*process{f.writer, f.watcher} {
		if p != nil {
			clients = append(clients, f.mustOpen(p))
		}
	}
	require.NoError(f.t, f.mustBegin(clients[0], doneKey).end(opComplete, "first result"))
	require.NoError(f.t, f.mustBegin(clients[0], interruptedKey).end(opAbandon, ""))
	return clients
}

func (f *faultTrial) mustOpen(p *process) client {
	c, err := f.open(p, time.Hour)
	require.NoError(f.t, err)
	return c
}

func (f *faultTrial) mustBegin(c client, key string) *claim {
	claim, err := c.begin(Request{Key: key}, 0)
	require.NoError(f.t, err)
	return claim
}

func (f *faultTrial) closeAll(clients []client) {
	for _, c := range clients {
		require.NoError(f.t, c.call(Request{Op: opClose}).err())
	}
}

// expect reports unless err is one of want, where nil stands for success.
func (f *faultTrial) expect(what string, err error, want ...error) {
	if !isAny(err, want...) {
		f.verdict.report(errWrongReply, "%s returned %v, not one of %v", what, err, want)
	}
}

func (f *faultTrial) expectReplays(when string, clients []client) {
	for i, c := range clients {
		r := c.call(Request{Op: opBegin, Key: doneKey})
		if !errors.Is(r.err(), idemstore.ErrCompleted) || string(r.Record.Result) != "first result" {
			f.verdict.report(errWrongReply, "a replay in process %d %s returned %q, %v", i, when, r.Record.Result, r.err())
		}
	}
}

// withCuts returns a hook that also cuts the power at each sync.
func (f *faultTrial) withCuts(hook func(change) syscall.Errno) func(change) syscall.Errno {
	return func(c change) syscall.Errno {
		if c.kind.isSync() && *long {
			f.cutAt(c, fates...)
		} else if c.kind == syncPages || c.kind == syncFrame {
			f.cutAt(c, reordered)
		}
		return hook(c)
	}
}

func healthy(change) syscall.Errno { return 0 }

// try makes the action meet the fault, and returns the change that failed. That
// is nil if the action makes too few.
func (f *faultTrial) try(a action, flt fault) *change {
	clients := f.prepare()
	c := &claim{client: clients[0], key: paidPrefix + "key"}
	if a.claimed {
		if a.name != "CompleteTx" { // the others complete a key without a receipt
			c.key = "key"
		}
		c = f.mustBegin(c.client, c.key)
		require.NoError(f.t, c.step(0))
	}

	f.disk.intercept(flt.hook)
	err := a.do(f.rig, c)
	var hit *change
	f.disk.paused(func() {
		if hit = flt.hit; hit == nil {
			f.disk.hook = nil
		}
	})
	if hit == nil {
		require.NoError(f.t, err)
		f.closeAll(clients)
		return nil
	}
	if hit.kind == writeSeal {
		f.expect("the call", err, nil, flt.cause) // it fails only if it has more to write
	} else {
		f.expect("the call", err, flt.cause)
	}
	f.expectReplays("after the fault", clients)
	if a.claimed && hit.kind != writeSeal {
		f.expect("the ending", err, idemstore.ErrNotRecorded)
		f.expectNotFree(a, c, clients, hit.kind, flt.cause)
	}

	f.disk.intercept(f.withCuts(healthy))
	want := []error{nil}
	switch {
	case hit.kind.isSync() && (hit.name == storeName || a.name == "Compact" && hit.kind == syncFolder):
		want = []error{flt.cause}
	case hit.kind == writeMeta:
		// FUSE may go on showing a page whose write failed, and a store that sees
		// its failed commit is right to stop.
		want = append(want, flt.cause)
	}
	f.expect("a write once the disk works", c.doTx(newKey(paidPrefix), "result"), want...)
	for _, other := range clients[1:] {
		f.expect("another process's write", other.doTx(newKey(paidPrefix), "result"), nil)
	}
	f.expectReplays("once the disk works", clients)

	f.closeAll(clients[:1])
	f.mustOpen(f.writer)
	for key := range f.ledger.allTold() {
		_, err := c.get(key)
		f.expect("Get after reopening", err, nil)
	}
	f.disk.paused(func() { f.cut(noSync, dropped) })
	f.expect("a write after reopening", c.doTx(newKey(paidPrefix), "result"), nil)
	f.disk.intercept(nil)
	f.closeAll(clients)
	return hit
}

// expectNotFree asks every process for a key whose ending has failed.
func (f *faultTrial) expectNotFree(a action, c *claim, clients []client, at changeKind, cause error) {
	want := []error{idemstore.ErrInterrupted}
	if at == syncFrame || at == syncMeta || at == writeMeta { // the ending may be in the file all the same
		if want = append(want, idemstore.ErrCompleted, cause); a.name == "Abort" {
			return
		}
	}
	for i, asker := range clients {
		r := asker.call(Request{Op: opBegin, Key: c.key, Claim: serial.Add(1)})
		f.expect(fmt.Sprintf("Begin in process %d after the failed ending", i), r.err(), want...)
	}
}

// errnos returns the causes to try: both in a long trial, and else each in turn.
func errnos(turn int) []syscall.Errno {
	both := []syscall.Errno{syscall.ENOSPC, syscall.EIO}
	if *long {
		return both
	}
	return both[turn%2:][:1]
}

// TestEachChangeFails fails, in turn, every write, sync, creation, rename and
// growth of every action.
func TestEachChangeFails(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, shared bool) {
		f, failed, n := newFaultTrial(t, shared), map[changeKind]int{}, 0
		for i, a := range actions[:sized(4, len(actions), len(actions))] {
			for _, cause := range errnos(i) {
				for skip := 0; ; skip++ {
					hit := f.try(a, fault{cause: cause, skip: skip})
					if hit == nil {
						require.NotZero(t, skip, "%s changed nothing", a.name)
						break
					}
					failed[hit.kind]++
					n++
					if err := f.verdict.err(); err != nil {
						t.Errorf("%s, with %q at change %d, a %s of %s:\n%v", a.name, cause, skip, hit.kind, hit.name, err)
						f.disk.paused(func() { f.verdict = new(verdict) })
					}
				}
			}
		}
		t.Logf("%d faults %v", n, failed)
		f.logCuts()
		require.GreaterOrEqual(t, len(failed), sized(9, 12, 12), "a kind of change was never failed")
	})
}

func TestFaultControls(t *testing.T) {
	t.Parallel()
	complete := actions[2]
	// thenForget removes a key's record behind the trial's back.
	thenForget := func(key string) func(*rig, *claim) error {
		return func(r *rig, c *claim) error {
			err := complete.do(r, c)
			r.disk.intercept(nil)
			c.call(Request{Op: opForget, Key: cmp.Or(key, c.key)})
			return err
		}
	}
	for name, control := range map[string]struct {
		reported syscall.Errno
		do       func(*rig, *claim) error
		want     string
	}{
		"the error has another cause":   {syscall.EIO, complete.do, "the call returned"},
		"a failed ending frees its key": {0, thenForget(""), "after the failed ending"},
		"a fault loses a result":        {0, thenForget(doneKey), "a replay in process 0"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFaultTrial(t, false)
			f.try(action{complete.name, true, control.do}, fault{cause: syscall.ENOSPC, reported: control.reported})
			require.ErrorContains(t, f.verdict.err(), control.want)
		})
	}
}

// TestCreationAndCloseFail fails each change in the life of a new store.
func TestCreationAndCloseFail(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, shared bool) {
		f, faults := newFaultTrial(t, shared), 0
		for _, cause := range errnos(0) {
			for skip, hit := 0, true; hit; skip++ {
				flt := fault{cause: cause, skip: skip}
				f.newStore()
				f.disk.intercept(flt.hook)
				c, err := f.open(f.writer, time.Hour)
				if f.expect("Open", err, nil, cause); err == nil {
					f.expect("DoTx", c.doTx(newKey(paidPrefix), "result"), nil, cause)
					f.expect("Close", c.call(Request{Op: opClose}).err(), nil, cause)
				}
				f.disk.intercept(f.withCuts(healthy))
				if hit = flt.hit != nil; hit {
					faults++
				}
				f.expect("a write after reopening", f.mustOpen(f.writer).doTx(newKey(paidPrefix), "result"), nil)
				f.cutNow()
				f.closeAll([]client{c})
				f.verdict.requireClean(t, cause, skip, flt.hit)
			}
		}
		t.Logf("%d faults", faults)
	})
}

// TestReadsFromAFailedTransaction holds a commit back until other transactions
// have read its writes, and then fails it.
func TestReadsFromAFailedTransaction(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, shared bool) {
		f := newFaultTrial(t, shared)
		for _, at := range []changeKind{writeFrame, syncFrame, writePages, syncPages, writeMeta, syncMeta} {
			clients := f.prepare()
			c := clients[0]
			held := f.mustBegin(c, newKey(paidPrefix))
			payments := func() int64 { return c.call(Request{Op: opPayments}).Count }
			before := payments()

			var stalled atomic.Bool
			release := make(chan struct{})
			letGo := sync.OnceFunc(func() { close(release) })
			defer letGo()
			f.disk.intercept(func(ch change) syscall.Errno {
				if ch.kind != at || stalled.Swap(true) {
					return 0
				}
				<-release
				return syscall.EIO
			})
			var calls sync.WaitGroup
			calls.Go(func() { f.expect("the first DoTx", c.doTx(newKey(paidPrefix), resultFor(at)), syscall.EIO) })
			await(t, "the commit", stalled.Load)
			calls.Go(func() { f.expect("a CompleteTx that read from it", held.end(opCompleteTx, "second"), syscall.EIO) })
			calls.Go(func() {
				r := c.call(Request{Op: opUpdate, Key: "declined", Decline: true})
				f.expect("an Update that declined because of it", r.err(), syscall.EIO)
			})
			await(t, "the readers beside a stalled "+string(at), func() bool { return payments() == before+3 })
			letGo()
			calls.Wait()

			if at == writeFrame || at == writePages {
				f.expect("a later DoTx", c.doTx(newKey(paidPrefix), "later"), nil)
			}
			f.closeAll(clients)
			f.cutNow()
			f.verdict.requireClean(t, at)
		}
	})
}

// TestFailedEndingBesideALiveClaim has the process whose ending failed keep its
// owner's lock, because it has other work in progress.
func TestFailedEndingBesideALiveClaim(t *testing.T) {
	t.Parallel()
	f := newFaultTrial(t, true)
	for _, at := range []changeKind{writeFrame, writePages, syncPages} {
		clients := f.prepare()
		failing, live := f.mustBegin(clients[0], "failing"), f.mustBegin(clients[0], "live")
		f.disk.intercept(func(c change) syscall.Errno {
			if c.kind == at {
				return syscall.ENOSPC
			}
			return 0
		})
		f.expect("Complete", failing.end(opComplete, resultFor(at)), idemstore.ErrNotRecorded)
		for i, c := range clients {
			who := fmt.Sprintf("process %d's Begin of the ", i)
			f.expect(who+"failed key", c.call(Request{Op: opBegin, Key: failing.key}).err(), idemstore.ErrInterrupted)
			f.expect(who+"live key", c.call(Request{Op: opBegin, Key: live.key, Resume: true}).err(), idemstore.ErrInProgress)
		}
		f.disk.intercept(nil)
		f.closeAll(clients)
		f.verdict.requireClean(t, at)
	}
}
