package userdata

import (
	"bytes"
	"iter"
	"strings"

	"github.com/idemstore/idemstore/internal/backend"
)

// An overlay is what a transaction sees in place of the stored data: its own
// writes, over those that were queued when it first ranged.
//
// A loop sees the overlay as it was when the loop began. So the values are in a
// tree that is never changed in place, and the rest is stamped with a revision.
type overlay struct {
	revision    int            // counts the writes
	values      *tree          // the keys that are set, and not those deleted
	hiddenSince map[string]int // the revision at which each key was first written

	// hiddenRuns lets a loop jump over stored keys that an earlier loop found
	// hidden. Without it, taking the first key n times would read n²/2 keys.
	hiddenRuns map[string]hiddenRun
}

// A hiddenRun says that from where it starts to just before end, every stored
// key was hidden at a revision.
type hiddenRun struct {
	end      string
	revision int
}

func (o *overlay) set(key string, value []byte) {
	o.revision++
	if _, hidden := o.hiddenSince[key]; !hidden {
		o.hiddenSince[key] = o.revision
	}
	o.values = o.values.with(key, value)
}

func (tx *Tx) newOverlay() *overlay {
	o := &overlay{hiddenSince: map[string]int{}, hiddenRuns: map[string]hiddenRun{}}
	if tx.mode != Read {
		tx.space.mu.Lock()
		for key, queued := range tx.space.queued {
			tx.dependOn(queued.commit)
			o.set(key, queued.value)
		}
		tx.space.mu.Unlock()
	}
	for key, value := range tx.writes {
		o.set(key, value)
	}
	return o
}

// Range calls yield, in byte order, with the keys that start with prefix and
// copies of their values, as they were when it began. yield may call Set.
func (tx *Tx) Range(prefix string, yield func(string, []byte) bool) error {
	if tx.overlay == nil {
		tx.overlay = tx.newOverlay()
	}
	values := tx.overlay.values
	next := values.firstFrom(prefix)
	// yieldOverlay yields the overlay's entries for as long as wanted says so.
	yieldOverlay := func(wanted func(key string) bool) bool {
		for ; next != nil && wanted(next.key); next = values.firstFrom(after(next.key)) {
			if !yield(next.key, bytes.Clone(next.value)) {
				return false
			}
		}
		return true
	}

	for stored, err := range tx.visibleStored(prefix) {
		if err != nil {
			return err
		}
		if !yieldOverlay(func(key string) bool { return key < stored.Key }) || !yield(stored.Key, stored.Value) {
			return nil
		}
	}
	yieldOverlay(func(key string) bool { return strings.HasPrefix(key, prefix) })
	return nil
}

// Pages start small, for loops that want only the first few keys.
const (
	firstPageSize   = 8
	largestPageSize = 1024
)

// visibleStored yields the stored pairs that the overlay does not hide now.
func (tx *Tx) visibleStored(prefix string) iter.Seq2[backend.Pair, error] {
	o := tx.overlay
	revision := o.revision
	return func(yield func(backend.Pair, error) bool) {
		from := prefix
		runStart := prefix // every stored key from here to before from is hidden
		for size := firstPageSize; ; size = min(2*size, largestPageSize) {
			if run := o.hiddenRuns[runStart]; run.revision <= revision {
				from = max(from, run.end)
			}
			page, err := tx.space.keeper.RangeData(prefix, from, size)
			if err != nil {
				yield(backend.Pair{}, err)
				return
			}
			if len(page) == 0 {
				return
			}
			for _, pair := range page {
				from = after(pair.Key)
				if since, written := o.hiddenSince[pair.Key]; written && since <= revision {
					o.noteHidden(runStart, hiddenRun{end: from, revision: revision})
					continue
				}
				if !yield(pair, nil) {
					return
				}
				runStart = from
			}
		}
	}
}

func (o *overlay) noteHidden(start string, run hiddenRun) {
	if run.end > o.hiddenRuns[start].end {
		o.hiddenRuns[start] = run
	}
}

// after returns the first string that sorts after key.
func after(key string) string { return key + "\x00" }
