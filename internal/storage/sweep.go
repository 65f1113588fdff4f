package storage

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/idemstore/idemstore/internal/boltfile"
	"github.com/idemstore/idemstore/internal/clock"
	"github.com/idemstore/idemstore/internal/layout"
	"github.com/idemstore/idemstore/internal/storeerr"
)

// A Sweep removes the records that had expired by Until, over as many commits as it
// takes. It survives damage: what cannot be read is left where it is.
//
// It reads the generations first and then the stretches that are due, so it also
// meets a record that a checkpoint moves meanwhile.
type Sweep struct {
	Until clock.Time

	nextRef layout.Ref // where to go on in the generations
	inTrees bool
	nextDue []byte // the key to go on from in the due table
	done    bool
}

// Done reports whether nothing is left.
func (s Sweep) Done() bool { return s.done }

// A Budget bounds what a sweep reads in one commit.
type Budget struct {
	Records int // a stretch that is begun is finished
	Bytes   int
	// AtLeastOne sets Bytes aside until a sound record has been read, so that every
	// commit makes progress. A damaged record stays, and is met again by the next.
	AtLeastOne bool
}

// SweepBytes is the bound in bytes that suits any commit.
const SweepBytes = 8 << 20

// SweepBudget returns enough to outpace the other operations in this commit, and too
// little to hold them up.
func (tx *Tx) SweepBudget() Budget {
	records := tx.ops
	if tx.ops == 1 {
		records = 4 * layout.StretchLength
	}
	return Budget{Records: records, Bytes: SweepBytes, AtLeastOne: true}
}

// Swept is the outcome of one commit of a sweep.
type Swept struct {
	Removed int
	Damage  error // the first thing that could not be read
	Next    Sweep // what is left, if the commit succeeds
}

type sweeper struct {
	Swept
	tx     *Tx
	budget Budget
}

type victim struct {
	hash    uint64
	version Version
}

// Sweep carries s on until the budget is spent.
func (tx *Tx) Sweep(s Sweep, budget Budget) Swept {
	s.Until = min(s.Until, tx.now) // another process can have set the clock back
	sw := sweeper{Swept: Swept{Next: s}, tx: tx, budget: budget}
	if !s.inTrees {
		sw.Next.inTrees = sw.sweepGenerations()
	}
	if sw.Next.inTrees {
		if err := boltfile.RecoverCorruption(sw.sweepTrees); err != nil {
			sw.note(err)
			sw.Next.done = true
		}
	}
	return sw.Swept
}

func (sw *sweeper) note(damage error) { sw.Damage = cmp.Or(sw.Damage, damage) }

// afford takes a record that is about to be read out of the budget, if it fits.
func (sw *sweeper) afford(stored []byte) bool {
	if len(stored) > sw.budget.Bytes && !sw.budget.AtLeastOne {
		return false
	}
	sw.budget.Bytes -= len(stored)
	return true
}

// choose makes a victim of a sound record that has been afforded.
func (sw *sweeper) choose(record *layout.StoredRecord) victim {
	sw.budget.AtLeastOne = false
	return victim{record.Hash(sw.tx.hasher), versionOf(record)}
}

func (sw *sweeper) remove(v victim) {
	sw.tx.Delete(layout.Key{Hash: v.hash}, v.version)
	sw.Removed++
}

// sweepGenerations reports whether it has got through them.
func (sw *sweeper) sweepGenerations() bool {
	v := sw.tx.view
	for _, g := range slices.Backward(v.generations[1:]) {
		first, _ := g.search(sw.Next.nextRef)
		for _, added := range g.records[first:] {
			sw.Next.nextRef = added.ref
			_, expiry := layout.Peek(added.stored)
			if added.stored == nil || added.ref.IsHot() || expiry > sw.Next.Until || v.isDropped(added.ref) {
				continue
			}
			// As in the trees, a commit may take a stretch's worth more than its budget.
			if sw.budget.Records <= -layout.StretchLength/2 || !sw.afford(added.stored) {
				return false
			}
			sw.budget.Records--
			record, err := v.parseAdded(added)
			if err != nil {
				sw.note(err)
				continue
			}
			sw.remove(sw.choose(&record))
		}
	}
	return true
}

func (sw *sweeper) sweepTrees() error {
	v := sw.tx.view
	c := v.bucket(layout.DueTable).Cursor()
	for key, stored := c.Seek(sw.Next.nextDue); ; key, stored = c.Next() {
		due, err := layout.ParseDue(key, stored)
		switch {
		case key == nil, err == nil && due.Time > sw.Next.Until:
			sw.Next.done = true
			return nil
		case bytes.Compare(key, sw.Next.nextDue) < 0 || len(key) > 64:
			return storeerr.Corruptf("the due table is out of order")
		case sw.budget.Records <= 0:
			return nil
		case err != nil:
			sw.note(err)
		case !sw.sweepStretch(v.currentDue(due)):
			return nil
		}
		sw.Next.nextDue = append(bytes.Clone(key), 0)
	}
}

// currentDue returns an entry of the due table as the generations have moved it.
func (v *view) currentDue(due layout.Due) layout.Due {
	for _, g := range v.generations {
		if move, ok := g.rescheduled[due.Stretch]; ok {
			return layout.Due{Time: move.to, Stretch: due.Stretch}
		}
	}
	return due
}

// sweepStretch reports false if the budget ran out inside the stretch.
func (sw *sweeper) sweepStretch(due layout.Due) bool {
	if due.Time > sw.Next.Until {
		return true
	}
	var found expired
	err := boltfile.RecoverCorruption(func() (err error) {
		found, err = sw.findExpired(due.Stretch)
		return err
	})
	if err != nil {
		// Deleting next to a broken page would make bbolt read it at the checkpoint, and
		// next to a misplaced key could lift that key into the branch above.
		sw.note(err)
		found = expired{nextDue: clock.Never}
	}
	for _, v := range found.victims {
		sw.remove(v)
	}
	if !found.cutShort {
		sw.tx.edit(layout.Edit{Kind: layout.Reschedule, Due: due, NewDue: found.nextDue})
	}
	sw.budget.Records--
	return !found.cutShort
}

// expired is what a sweep has found in a stretch.
type expired struct {
	victims  []victim
	nextDue  clock.Time // the earliest expiry among the other records
	cutShort bool
}

func (sw *sweeper) findExpired(stretch uint64) (expired, error) {
	v := sw.tx.view
	found := expired{nextDue: clock.Never}
	first := layout.NewRef(stretch*layout.StretchLength, false).AppendKey(nil)
	end := layout.NewRef((stretch+1)*layout.StretchLength, false).AppendKey(nil)
	var last []byte
	read := 0
	c := v.bucket(layout.RecordTable).Cursor()
	for key, value := c.Seek(first); isRecordKey(key) && read < layout.StretchLength; key, value = c.Next() {
		if bytes.Compare(key, last) <= 0 || len(key) != layout.Size48 {
			return found, storeerr.Corruptf("the records are out of order at %x", key[:min(len(key), layout.Size48)])
		}
		last = key
		stored := v.content(layout.RecordTable, key, value)
		if bytes.Compare(key, end) >= 0 && endsStretch(key, stored) {
			break
		}
		read++
		if v.isDropped(layout.Ref(layout.Read48(key))) {
			continue
		}
		if _, expiry := layout.Peek(stored); expiry > sw.Next.Until {
			found.nextDue = min(found.nextDue, expiry)
			continue
		}
		if !sw.afford(stored) {
			found.cutShort = true
			break
		}
		record, err := layout.ParseRecord(layout.RecordTable, key, stored)
		if err != nil {
			sw.note(err)
			continue
		}
		found.victims = append(found.victims, sw.choose(&record))
	}
	sw.budget.Records -= read
	return found, nil
}

// endsStretch reports whether a key past a stretch's end is really that, and not a
// damaged one within it. A large record is taken at its word, unread.
func endsStretch(key, stored []byte) bool {
	if len(stored) > layout.LargeValue {
		return true
	}
	_, ok := layout.Verify(layout.RecordTable, key, stored)
	return ok
}
