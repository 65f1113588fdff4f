//go:build linux

package trials

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// A moment is a kind of change within an event.
type moment struct {
	event event
	kind  changeKind
}

func (m moment) String() string { return fmt.Sprintf("%s, %s", m.event, m.kind) }

// commitMoments are those of a commit of bbolt's.
func commitMoments(e event) []moment {
	return []moment{{e, writePages}, {e, syncPages}, {e, writeMeta}, {e, syncMeta}}
}

var logMoments = slices.Concat(
	[]moment{
		{appending, writeFrame}, {appending, syncFrame}, {appending, writeSeal},
		{wrapping, writeFrame}, {wrapping, syncFrame},
		{splitting, writeFrame}, {splitting, syncFrame},
		{checkpointing, grow}, {checkpointing, writeSeal},
	},
	commitMoments(checkpointing), commitMoments(growingLog),
)

// A mishap is what happens at a moment, besides a power cut.
type mishap string

const (
	noMishap   mishap = "nothing"
	killed     mishap = "a kill"
	poweredOff mishap = "a restart"   // the trial goes on from what the cut has left
	failedOnce mishap = "EIO"         // and a failed sync forgets its pages
	diskFull   mishap = "a full disk" // from then on only the log can be written
)

// mishapsAt leaves noMishap to long trials. The power is cut at the moment in any case.
func mishapsAt(m moment) []mishap {
	mishaps := []mishap{killed, failedOnce}
	if m.kind == writePages || m.kind == grow {
		mishaps = append(mishaps, diskFull)
	}
	if m.kind.isSync() || m.kind == writeSeal {
		mishaps = append(mishaps, poweredOff)
	}
	if m.kind.isSync() && *long {
		mishaps = append(mishaps, noMishap)
	}
	return mishaps
}

// A momentTrial writes to a store until a moment comes, and has a mishap there. It cuts
// the power then, and at every sync of the writes and the reopening that follow.
type momentTrial struct {
	*faultTrial
	choices *rand.Rand
	// prepareFile, if set, puts a file at the rig's path. Opening it is the event, so
	// the cuts start at once.
	prepareFile func()
	// leftOut is a control: the disk reports success at the moment, and does nothing.
	leftOut bool

	// The disk's turn guards the fields below.
	reached, full bool
	remains       wreck // of a store that was powered off
}

func newMomentTrial(t *testing.T, shared bool) *momentTrial {
	m := &momentTrial{faultTrial: newFaultTrial(t, shared), choices: random(11)}
	m.disk.paused(func() { m.disk.forgetful = true })
	return m
}

// hook lets a moment pass skip times first.
func (m *momentTrial) hook(at moment, skip int, what mishap) func(change) syscall.Errno {
	victim := m.writer
	return func(c change) syscall.Errno {
		now := false
		if !m.reached && (moment{c.event, c.kind}) == at && victim.hasThread(c.thread) {
			now, skip = skip == 0, skip-1
		}
		cuts := c.kind.isSync() && (m.reached || m.prepareFile != nil)
		switch {
		case now:
			m.reached, m.full = true, what == diskFull
			m.cutAt(c, dropped, reordered, reordered, torn, torn)
		case cuts && *long:
			m.cutAt(c, fates...)
		case cuts:
			m.cutAt(c, pick(m.rng, fates...))
		}
		switch {
		case m.full && (c.kind == writePages || c.kind == grow):
			return syscall.ENOSPC
		case now && m.leftOut:
			return ignored
		case now && what == failedOnce:
			return syscall.EIO
		case now && what == poweredOff:
			m.remains = wreck{image: m.disk.afterCut(m.path, pick(m.rng, torn, torn, reordered, dropped), m.rng), ledger: m.ledger.clone()}
			fallthrough
		case now && what == killed:
			victim.kill()
			return syscall.EINTR
		}
		return 0
	}
}

// write makes a commit or two, whose frames take up to three blocks.
func (m *momentTrial) write(c client) error {
	value := strings.Repeat(fmt.Sprintf("%08x", m.choices.Uint32()), pick(m.choices, 1, 1, 300, 600))
	if m.choices.IntN(2) == 0 {
		return c.doTx(newKey(paidPrefix), value)
	}
	claim, err := c.begin(Request{Key: newKey("key/")}, 0)
	if err != nil {
		return err
	}
	return claim.end(opComplete, value)
}

func (m *momentTrial) hasReached() (reached bool) {
	m.disk.paused(func() { reached = m.reached })
	return reached
}

// writesPerStore is enough for every event, most of the time. The trial then starts
// afresh, because the events grow rare as the log grows.
const writesPerStore = 120

// reach opens new stores until the moment comes in one. It returns the writer's client,
// which is open unless the mishap has kept it from that, and any other.
func (m *momentTrial) reach(at moment, what mishap) (clients []client, isOpen bool) {
	excused := excusedBy[what]
	for start := time.Now(); ; m.closeAll(clients) {
		require.Less(m.t, time.Since(start), 2*patience, "the store never came to: %v", at)
		m.disk.intercept(nil)
		m.newStore()
		m.disk.paused(func() { m.reached = false })
		skip := 0
		if m.prepareFile != nil {
			m.prepareFile()
		} else if at.event == appending || at.event == checkpointing {
			skip = m.choices.IntN(3)
		}
		m.disk.intercept(m.hook(at, skip, what))
		writer, err := m.open(m.writer, time.Hour)
		m.expect("Open", err, excused...)
		clients, isOpen = []client{writer}, err == nil
		if m.shared {
			other, err := m.open(m.watcher, time.Hour)
			if errors.Is(err, syscall.ENOSPC) && what == diskFull {
				return clients, isOpen
			}
			require.NoError(m.t, err)
			clients = append(clients, other)
		}
		for i := 0; i < writesPerStore && isOpen && !m.hasReached(); i++ {
			c := writer
			if i%8 == 7 {
				c = clients[len(clients)-1]
			}
			m.expect("a write", m.write(c), excused...)
		}
		m.disk.paused(func() {
			if !m.reached {
				m.disk.hook = nil // before a checkpoint under way can reach it
			}
		})
		if m.hasReached() {
			return clients, isOpen
		}
	}
}

// excusedBy lists what a call may return from the moment on, where nil is success.
var excusedBy = map[mishap][]error{
	noMishap: {nil}, killed: {nil, errDied}, poweredOff: {nil, errDied}, failedOnce: {nil, syscall.EIO}, diskFull: {nil, syscall.ENOSPC},
}

func (m *momentTrial) try(at moment, what mishap) {
	clients, isOpen := m.reach(at, what)
	writer, others := clients[0], clients[1:]
	// After a failed sync the store stops, and FUSE may go on showing a meta page whose write failed.
	mayStop := what == failedOnce && (at.kind.isSync() || at.kind == writeMeta)
	died := what == killed || what == poweredOff
	if isOpen {
		m.expect("the next write", m.write(writer), excusedBy[what]...)
	}
	if what == diskFull {
		m.fillLog(writer, isOpen)
	}
	if isOpen && !died && !mayStop {
		m.expect("a write once the disk works", m.write(writer), nil)
	}
	for _, other := range others {
		// A sharer that had the file open may be told of the failed sync too.
		if err := m.write(other); !mayStop || !errors.Is(err, syscall.EIO) {
			m.expect("another process's write", err, nil)
		}
	}

	if died {
		m.writer.stop()
		m.writer = spawn(m.t)
	} else if isOpen {
		m.closeAll(clients[:1])
	}
	if what == poweredOff {
		m.closeAll(others)
		others = nil
		m.restart()
	}
	m.reopenAndWrite()
	m.closeAll(append(others, client{caller: m.writer}))
}

// restart turns to a store that is what the power cut has left.
func (m *momentTrial) restart() {
	var hook func(change) syscall.Errno
	m.disk.paused(func() { hook, m.disk.hook = m.disk.hook, nil })
	m.newStore()
	require.NoError(m.t, m.writer.call(Request{Op: opInstall, Path: m.path, Value: string(m.remains.image)}).err())
	m.disk.paused(func() { m.ledger, m.disk.hook = m.remains.ledger, hook })
}

func (m *momentTrial) reopenAndWrite() {
	writer := m.mustOpen(m.writer)
	for _, key := range m.ledger.unsettled() {
		_, err := writer.get(key)
		m.expect("Get after reopening", err, nil)
	}
	m.cutNow()
	m.expect("a write after reopening", m.write(writer), nil)
	m.disk.intercept(nil)
	m.cutNow()
	if !m.leftOut {
		// Check waits for a checkpoint under way, which overwrites what the older meta page leads to.
		m.expect("Check", writer.call(Request{Op: opCheck}).err(), nil)
		m.damageMetaPages()
	}
}

// fillLog writes on a full disk until that fails, and then makes room.
func (m *momentTrial) fillLog(c client, isOpen bool) {
	var err error
	for isOpen && err == nil {
		err = m.write(c)
	}
	if isOpen {
		m.expect("a write to a full log", err, syscall.ENOSPC)
	}
	m.disk.paused(func() { m.full = false })
}

func (m *momentTrial) tryAll(moments []moment, rounds int) {
	mishaps := map[mishap]int{}
	for range rounds {
		for _, at := range moments {
			for _, what := range mishapsAt(at) {
				if quick() && m.choices.IntN(3) != 0 {
					continue
				}
				m.try(at, what)
				m.verdict.requireClean(m.t, what, "at", at)
				mishaps[what]++
			}
		}
	}
	m.t.Logf("mishaps: %v", mishaps)
	m.logCuts()
}

func TestMishapsInTheLog(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, shared bool) {
		newMomentTrial(t, shared).tryAll(logMoments, sized(1, 1, 8))
	})
}

func TestMishapsInTheUpgrade(t *testing.T) {
	t.Parallel()
	old := newOldStore(t)
	// The upgrade's second commit counts as a checkpoint, and so does the file's growth.
	moments := slices.Concat(commitMoments(upgrading), commitMoments(checkpointing), []moment{{checkpointing, grow}, {checkpointing, writeSeal}})
	for name, crashed := range map[string]bool{"closed": false, "crashed": true} {
		t.Run(name, func(t *testing.T) {
			inBothModes(t, func(t *testing.T, shared bool) {
				m := newMomentTrial(t, shared)
				m.prepareFile = func() { old.putOn(m.rig, m.writer, crashed) }
				m.tryAll(moments[:sized(4, 4, len(moments))], sized(1, 1, 3))
			})
		})
	}
	t.Run("control", func(t *testing.T) {
		m := newMomentTrial(t, false)
		m.prepareFile = func() { old.putOn(m.rig, m.writer, false) }
		m.requireCaught(moment{upgrading, syncPages}, errUnsound)
	})
}

// requireCaught leaves out one change, at that moment, until the trial notices.
func (m *momentTrial) requireCaught(at moment, want error) {
	m.leftOut = true
	for try := 0; try < 50 && !errors.Is(m.verdict.err(), want); try++ {
		m.try(at, noMishap)
	}
	require.ErrorIs(m.t, m.verdict.err(), want)
}

func TestMishapControls(t *testing.T) {
	t.Parallel()
	for at, want := range map[moment]error{
		{appending, syncFrame}:      errLost,
		{wrapping, syncFrame}:       errLost,
		{splitting, syncFrame}:      errLost,
		{checkpointing, syncPages}:  errUnsound,
		{checkpointing, writePages}: errUnsound, // a full disk that does not say so
		{growingLog, syncPages}:     errUnsound,
		{growingLog, syncMeta}:      errLost,
	} {
		t.Run(at.String(), func(t *testing.T) { newMomentTrial(t, false).requireCaught(at, want) })
	}
}
