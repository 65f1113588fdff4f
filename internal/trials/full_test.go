//go:build linux

package trials

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

// TestFullDisk runs the mix on a small file system of the kernel's, which fills
// up and gets room again.
func TestFullDisk(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, shared bool) {
		rng, fills := random(9), sized(2, 6, 60)
		dir, l, v := mount(t, "tmpfs", fmt.Sprintf("size=%dm", 4+fills)), newLedger(), new(verdict)
		path, ballast := filepath.Join(dir, storeName), filepath.Join(dir, "ballast")
		clients := []client{{new(Agent), l, v}}
		if shared {
			clients = append(clients, client{spawn(t), l, v})
		}
		for _, c := range clients {
			require.NoError(t, c.call(Request{Op: opOpen, Path: path, Shared: shared, Sweep: 20 * time.Millisecond}).err())
		}
		m := &mix{excused: []error{syscall.ENOSPC}}
		for range fills {
			done := newKey(paidPrefix)
			require.NoError(t, clients[0].doTx(done, "result"))
			held, err := clients[0].begin(Request{Key: newKey("held/")}, 0)
			require.NoError(t, err)
			// A sharer keeps the file from before the last Compact, and its room, until its next turn.
			for _, c := range clients {
				_, err := c.get(done)
				require.NoError(t, err)
			}

			require.ErrorIs(t, os.WriteFile(ballast, make([]byte, (4+fills)<<20), 0o600), syscall.ENOSPC)
			failed, stop := m.failed.Load(), m.start(rng, 8, clients...)
			await(t, "the disk to fill up", func() bool { return m.failed.Load() > failed+100 })
			stop()
			err = held.end(opComplete, strings.Repeat("x", 1<<20))
			require.ErrorIs(t, err, idemstore.ErrNotRecorded)
			require.ErrorIs(t, err, syscall.ENOSPC)
			require.ErrorIs(t, clients[0].call(Request{Op: opCompact}).err(), syscall.ENOSPC)
			for _, c := range clients {
				r := c.call(Request{Op: opDoTx, Key: done})
				require.Equal(t, Reply{Value: "result"}, r, "a replay")
			}

			require.NoError(t, os.Remove(ballast))
			for _, c := range clients {
				require.NoError(t, c.doTx(newKey(paidPrefix), "result"), "a write once there is room")
				r := c.call(Request{Op: opBegin, Key: held.key, Wait: true})
				require.ErrorIs(t, r.err(), idemstore.ErrInterrupted)
			}
			// This also gives back the pages that the failed commit wrote.
			require.NoError(t, clients[0].call(Request{Op: opCompact}).err())
		}
		for _, c := range clients {
			require.NoError(t, c.call(Request{Op: opClose}).err())
		}
		l.audit(v, "at the end", path, l.allTold)
		v.requireClean(t)
		t.Logf("seed %d: full %d times; %d of %d turns of the mix failed", *seed, fills, m.failed.Load(), m.calls.Load())
	})
}
