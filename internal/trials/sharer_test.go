//go:build linux

package trials

import (
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

// TestASharerReturnsToALappedLog has one process rest just after its checkpoint, while
// another, whose checkpoints fail, overwrites the last frame that the first has seen.
func TestASharerReturnsToALappedLog(t *testing.T) {
	t.Parallel()
	f := newFaultTrial(t, true)
	clients := f.prepare()
	resting, busy := clients[0], clients[1]
	held := f.mustBegin(resting, "held")

	var checkpointed atomic.Bool
	f.disk.intercept(func(c change) syscall.Errno {
		if c.kind == syncMeta {
			checkpointed.Store(true)
		}
		return 0
	})
	for !checkpointed.Load() {
		require.NoError(t, resting.doTx(newKey(paidPrefix), "result"))
		_, err := busy.get(doneKey) // waits for the other's checkpoint
		require.NoError(t, err)
	}

	f.disk.intercept(func(c change) syscall.Errno {
		if c.kind == writePages || c.kind == grow {
			return syscall.ENOSPC
		}
		return 0
	})
	var err error
	for err == nil {
		err = busy.doTx(newKey(paidPrefix), "result")
	}
	require.ErrorIs(t, err, syscall.ENOSPC)

	f.disk.intercept(nil)
	require.NoError(t, held.end(opComplete, "result"))
	f.closeAll(clients)
	f.cutNow()
	f.verdict.requireClean(t)
}

// TestASharerFindsItsFailedCommit has a claim whose sync failed turn up at the sharer's
// next turn, though the store was not reopened.
func TestASharerFindsItsFailedCommit(t *testing.T) {
	t.Parallel()
	f := newFaultTrial(t, true)
	clients := f.prepare()
	failing, other := clients[0], clients[1]

	f.disk.intercept(func(c change) syscall.Errno {
		if c.kind == syncFrame {
			return syscall.EIO
		}
		return 0
	})
	_, err := failing.begin(Request{Key: "key"}, 0)
	require.ErrorIs(t, err, syscall.EIO)
	f.disk.intercept(nil)

	for _, c := range []client{other, failing} {
		require.ErrorIs(t, c.call(Request{Op: opBegin, Key: "key"}).err(), idemstore.ErrInterrupted)
	}
	require.ErrorIs(t, failing.doTx(newKey(paidPrefix), "result"), syscall.EIO, "its writes stay refused")
	require.NoError(t, other.doTx(newKey(paidPrefix), "result"))
	f.closeAll(clients)
	f.cutNow()
	f.verdict.requireClean(t)
}
