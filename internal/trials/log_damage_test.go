//go:build linux

package trials

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

// auditDamaged holds a damaged file to the ledger. Any call may fail with ErrCorrupt,
// and auditDamaged reports whether one did.
func (l *ledger) auditDamaged(v *verdict, where, path string) (refused bool) {
	s, err := open(path, false, -1)
	if err != nil {
		if !errors.Is(err, idemstore.ErrCorrupt) {
			v.report(errUnsound, "%s: %v", where, err)
		}
		return true
	}
	defer s.Close()
	return l.auditAnswers(v, where, func(key string) (idemstore.Record, error) { return s.Get(context.Background(), key) })
}

func (l *ledger) auditAnswers(v *verdict, where string, get func(string) (idemstore.Record, error)) (refused bool) {
	for key, from := range l.allTold() {
		r, err := get(key)
		switch {
		case errors.Is(err, idemstore.ErrCorrupt):
			refused = true
		case err != nil && !errors.Is(err, idemstore.ErrNotFound):
			v.report(errUnsound, "%s: %v", where, err)
		default:
			if _, err := l.find(key, from, factOf(r)); err != nil {
				v.report(errLost, "%s: %v", where, err)
			}
		}
	}
	return refused
}

// auditRepair requires that each key comes out of Repair as it was, or else
// interrupted and with a loss reported.
func (l *ledger) auditRepair(v *verdict, where, path string) {
	ctx, repaired := context.Background(), path+"-repaired"
	defer func() { _ = os.Remove(repaired) }()
	report, err := idemstore.Repair(ctx, path, repaired)
	if err != nil {
		v.report(errUnsound, "%s: Repair: %v", where, err)
		return
	}
	s, err := open(repaired, false, -1)
	if err != nil {
		v.report(errUnsound, "%s, repaired: %v", where, err)
		return
	}
	defer s.Close()
	if err := s.Check(ctx); err != nil {
		v.report(errUnsound, "%s, repaired: %v", where, err)
	}
	for key, from := range l.allTold() {
		r, err := s.Get(ctx, key)
		if err != nil && !errors.Is(err, idemstore.ErrNotFound) {
			v.report(errUnsound, "%s, repaired: %v", where, err)
		}
		_, err = l.find(key, from, factOf(r))
		if err != nil && (r.State != idemstore.Interrupted || len(report.Losses) == 0) {
			v.report(errLost, "%s, repaired with the losses %q: %v", where, report.Losses, err)
		}
	}
}

// tryDamage audits a damaged image and its repair. It reports whether the damage was noticed.
func (l *ledger) tryDamage(t *testing.T, v *verdict, where, dir string, image []byte) (refused bool) {
	path := filepath.Join(dir, "damaged.db")
	require.NoError(t, os.WriteFile(path, image, 0o600))
	defer func() { _ = os.Remove(path) }()
	l.auditRepair(v, where, path)
	return l.auditDamaged(v, where, path)
}

func withBitFlipped(image []byte, bit int) []byte {
	image = bytes.Clone(image)
	image[bit/8] ^= 1 << (bit % 8)
	return image
}

// damageMetaPages spoils each of bbolt's meta pages in turn, in a copy of the store.
// bbolt then goes by the other one, and says nothing.
func (r *rig) damageMetaPages() {
	const transactionID = 64 // its offset in the page
	image := r.disk.contents(r.path)
	for page := range 2 {
		damaged := withBitFlipped(image, 8*(page*os.Getpagesize()+transactionID))
		r.ledger.tryDamage(r.t, r.verdict, fmt.Sprint("a flipped bit in meta page ", page), r.scratch, damaged)
	}
}

// TestDamagedMetaPageAfterALostSeal has a commit that bypassed the log lose the mark
// that it leaves there, as a kill or a power cut can. Later frames must not hide
// behind the older seal.
func TestDamagedMetaPageAfterALostSeal(t *testing.T) {
	t.Parallel()
	f := newFaultTrial(t, false)
	c := f.prepare()[0]
	f.disk.intercept(func(ch change) syscall.Errno {
		if ch.kind != writeSeal {
			return 0
		}
		f.writer.kill()
		return syscall.EINTR
	})
	require.ErrorIs(t, c.doTx(newKey(paidPrefix), strings.Repeat("large", 10<<10)), errDied)
	f.writer.stop()
	f.disk.intercept(nil)

	c = f.mustOpen(spawn(t))
	for range 3 {
		require.NoError(t, c.doTx(newKey(paidPrefix), "result"))
	}
	f.damageMetaPages()
	f.verdict.requireClean(t)
}

// A wreck is the file of a store whose processes were killed at rest.
type wreck struct {
	image  []byte
	ledger *ledger
	frames []frame // the newest, oldest first, of which the last is a seal
}

// newestFrames returns the last few frames of the log that has the newest.
func newestFrames(image []byte) []frame {
	frames := framesIn(image)
	slices.SortFunc(frames, func(a, b frame) int { return cmp.Compare(a.position, b.position) })
	return frames[max(0, len(frames)-6):]
}

// newWreck runs the mix, and ends with frames of one block that no checkpoint has taken.
func (f *faultTrial) newWreck(rng *rand.Rand) wreck {
	clients := f.prepare()
	stop, writes := new(mix).start(rng, 4, clients...), int64(20+rng.IntN(200))
	await(f.t, "writes", func() bool { return f.ledger.writes.Load() > writes })
	stop()
	claim := f.mustBegin(clients[0], newKey("key/"))
	// This leaves an empty log of the smallest size, in which an eighth frame starts a
	// checkpoint. The batch makes two to four, and the other calls one each.
	require.NoError(f.t, clients[0].call(Request{Op: opCompact}).err())
	last := clients[len(clients)-1]
	require.NoError(f.t, claim.step(0))
	require.NoError(f.t, last.batch([]string{newKey("item/"), newKey("item/")}, "result"))
	require.NoError(f.t, claim.end(opComplete, "result"))
	require.NoError(f.t, last.doTx(newKey(paidPrefix), "result"))
	image := f.disk.contents(f.path)
	f.closeAll(clients)
	return wreck{image, f.ledger, newestFrames(image)}
}

// withoutSeal returns the file as a power cut may leave it.
func (w wreck) withoutSeal() wreck {
	seal := w.frames[len(w.frames)-1]
	w.image, w.frames = bytes.Clone(w.image), w.frames[:len(w.frames)-1]
	clear(w.image[seal.offset:][:blockSize])
	return w
}

// damage returns the file with a bit of the frame flipped.
func (w wreck) damage(rng *rand.Rand, f frame) (image []byte, what string) {
	bit := rng.IntN(8 * pick(rng, frameHeaderSize, f.size, f.size))
	return withBitFlipped(w.image, 8*f.offset+bit), fmt.Sprintf("bit %d of the frame at %d flipped", bit, f.position)
}

// tryErasing zeroes a frame. Nothing then says which keys it had, so Repair may lose
// them, but must say so.
func (w wreck) tryErasing(t *testing.T, v *verdict, dir string, f frame) {
	image, path := bytes.Clone(w.image), filepath.Join(dir, newKey("erased"))
	clear(image[f.offset:][:blockSize])
	require.NoError(t, os.WriteFile(path, image, 0o600))
	require.True(t, w.ledger.auditDamaged(v, "a zeroed frame", path), "a zeroed frame went unnoticed")
	report, err := idemstore.Repair(t.Context(), path, path+"-repaired")
	require.NoError(t, err)
	require.Contains(t, strings.Join(report.Losses, " "), "count as new")
}

// TestDamagedFrames damages one recent frame of a crashed store at a time.
func TestDamagedFrames(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, shared bool) {
		f, rng := newFaultTrial(t, shared), random(13)
		flips, noticed, erased := 0, 0, 0
		for range sized(1, 2, 20) {
			killed := f.newWreck(rng)
			require.True(t, killed.frames[len(killed.frames)-1].isSeal())
			cut := killed.withoutSeal()
			for _, w := range []wreck{killed, cut} {
				for range sized(10, 25, 50) {
					// Whatever comes last may be torn, for all that the store can tell.
					image, what := w.damage(rng, pick(rng, w.frames[:len(w.frames)-1]...))
					flips++
					if w.ledger.tryDamage(t, f.verdict, what, f.scratch, image) {
						noticed++
					}
				}
			}
			for _, lost := range killed.frames[:len(killed.frames)-1] {
				killed.tryErasing(t, f.verdict, f.scratch, lost)
				erased++
			}
			image, what := killed.damage(rng, killed.frames[len(killed.frames)-1])
			require.False(t, killed.ledger.tryDamage(t, f.verdict, what, f.scratch, image), "a bad seal costs nothing")
			f.verdict.requireClean(t)

			// The control is the limit that docs/guarantees.md states.
			var control verdict
			image, what = cut.damage(rng, cut.frames[len(cut.frames)-1])
			cut.ledger.tryDamage(t, &control, what, f.scratch, image)
			require.ErrorIs(t, control.err(), errLost, "the last frame before a power cut")
		}
		t.Logf("seed %d: %d flipped bits, of which %d gave ErrCorrupt and the others the right answers; %d frames zeroed",
			*seed, flips, noticed, erased)
		require.Greater(t, noticed, flips/2, "the flips missed the frames that matter")
	})
}

// TestASharerMeetsADamagedFrame flips a bit in what a dead process wrote, before one that
// has been running all along reads it.
func TestASharerMeetsADamagedFrame(t *testing.T) {
	t.Parallel()
	rng, v := random(14), new(verdict)
	for range sized(3, 10, 100) {
		path, l := filepath.Join(t.TempDir(), storeName), newLedger()
		dying := spawn(t)
		writer, reader := client{dying, l, v}, client{new(Agent), l, v}
		for _, c := range []client{reader, writer} {
			require.NoError(t, c.call(Request{Op: opOpen, Path: path, Shared: true, Sweep: -1}).err())
		}
		for range 4 {
			require.NoError(t, writer.doTx(newKey(paidPrefix), "result"))
		}
		dying.stop()
		image, err := os.ReadFile(path)
		require.NoError(t, err)
		frames := newestFrames(image)
		image, what := wreck{image: image}.damage(rng, pick(rng, frames[:len(frames)-1]...))
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		require.NoError(t, err)
		_, err = file.Write(image)
		require.NoError(t, errors.Join(err, file.Close()))

		refused := l.auditAnswers(v, what, func(key string) (idemstore.Record, error) {
			r := reader.call(Request{Op: opGet, Key: key})
			return r.Record, r.err()
		})
		v.requireClean(t)
		require.True(t, refused, what)
		require.NoError(t, reader.call(Request{Op: opClose}).err())
	}
}
