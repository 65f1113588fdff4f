package storage

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore/internal/clock"
	"github.com/idemstore/idemstore/internal/layout"
	"github.com/idemstore/idemstore/internal/storeerr"
)

func tempPath(t *testing.T) string { return filepath.Join(t.TempDir(), "store.db") }

func attach(t *testing.T, db *DB) {
	t.Helper()
	ok, err := db.TryAttach()
	require.NoError(t, err)
	require.True(t, ok)
}

func openDB(t *testing.T, path string) *DB {
	t.Helper()
	db := New(path, Config{Logger: slog.New(slog.DiscardHandler)})
	_, err := db.TryCreate()
	require.NoError(t, err)
	attach(t, db)
	t.Cleanup(func() { require.NoError(t, db.Detach()) })
	return db
}

func anything(*Item) error { return nil }

// set writes body under name, or deletes it if body is empty.
func set(db *DB, tx *Tx, name, body string) error {
	k := db.Key(name)
	old, err := tx.Peek(k)
	if err == nil && body != "" {
		tx.Put(k, old.Version, layout.Record{Class: layout.BulkClass, Expiry: clock.Never, Body: []byte(body)})
	} else if err == nil {
		tx.Delete(k, old.Version)
	}
	return err
}

func body(t *testing.T, db *DB, name string) string {
	it, err := db.Get(t.Context(), db.Key(name), 0, nil)
	require.NoError(t, err)
	return string(it.Body)
}

// A modelRecord is what a model expects of one name.
type modelRecord struct {
	class   uint8
	expired bool
	body    string
	parts   []string
}

// A model makes random edits, and knows what they add up to.
type model struct {
	rng     *rand.Rand
	records map[string]modelRecord
	data    map[string]string
}

func (m *model) value() string {
	if m.rng.IntN(200) == 0 {
		return strings.Repeat("L", layout.LargeValue+m.rng.IntN(20000))
	}
	return fmt.Sprint(m.rng.Uint64())
}

func (m *model) edit(t *testing.T, db *DB, tx *Tx, names int) {
	name := fmt.Sprint(m.rng.IntN(names))
	k := db.Key(name)
	old, err := tx.Peek(k)
	require.NoError(t, err)
	next := modelRecord{class: uint8(1 + m.rng.IntN(4)), body: m.value()}
	record := layout.Record{Class: next.class, Hot: next.class == 1, Expiry: clock.Never, Body: []byte(next.body)}
	if !record.Hot && m.rng.IntN(3) == 0 {
		record.Expiry, next.expired = 1, true
	}
	switch m.rng.IntN(6) {
	case 0:
		tx.Delete(k, old.Version)
		delete(m.records, name)
	case 1:
		part := m.value()
		tx.PutKeepingParts(k, old.Version, record, []byte(part))
		next.parts = append(slices.Clone(m.records[name].parts), part)
		m.records[name] = next
	case 2:
		m.data[name] = m.value()
		require.NoError(t, tx.WriteData([]layout.Pair{{Key: name, Value: []byte(m.data[name])}}))
	case 3:
		delete(m.data, name)
		require.NoError(t, tx.WriteData([]layout.Pair{{Key: name}}))
	default:
		tx.Put(k, old.Version, record)
		m.records[name] = next
	}
}

func (m *model) sweep(t *testing.T, db *DB) {
	removed := 0
	for sweep := (Sweep{Until: 2}); !sweep.Done(); {
		require.NoError(t, db.Update(t.Context(), func(tx *Tx) error {
			swept := tx.Sweep(sweep, Budget{Records: 1 + m.rng.IntN(300), Bytes: m.rng.IntN(4000), AtLeastOne: true})
			sweep, removed = swept.Next, removed+swept.Removed
			return swept.Damage
		}))
	}
	before := len(m.records)
	maps.DeleteFunc(m.records, func(_ string, r modelRecord) bool { return r.expired })
	require.Equal(t, before-len(m.records), removed)
}

func asModel(it *Item) modelRecord {
	r := modelRecord{class: it.Class, expired: it.Expiry != clock.Never, body: string(it.Body)}
	for _, part := range it.Parts {
		r.parts = append(r.parts, string(part))
	}
	return r
}

func (m *model) requireMatch(t *testing.T, db *DB, names int) {
	t.Helper()
	require.NoError(t, db.Check(t.Context(), anything))
	found := map[string]modelRecord{}
	for i := range names {
		it, err := db.Get(t.Context(), db.Key(fmt.Sprint(i)), 0, bytes.Clone)
		require.NoError(t, err)
		if it.Found() {
			found[fmt.Sprint(i)] = asModel(&it)
		}
	}
	require.Equal(t, m.records, found)

	for class := range uint8(5) {
		want := maps.Clone(m.records)
		maps.DeleteFunc(want, func(_ string, r modelRecord) bool { return class != AnyClass && r.class != class && r.class != 1 })
		clear(found)
		scan := Scan{Class: class, CopyPart: bytes.Clone, Want: func([]byte, clock.Time) bool { return true }}
		for !scan.Done() {
			page, err := db.Next(t.Context(), &scan)
			require.NoError(t, err)
			for _, match := range page {
				require.NoError(t, match.Err)
				require.NotContains(t, found, match.Name)
				found[match.Name] = asModel(&match.Item)
			}
		}
		require.Equal(t, want, found)
		require.Equal(t, class != AnyClass && class != layout.BulkClass, scan.byRareTable)
	}

	var keys []string
	for from := ""; ; {
		page, err := db.RangeData("", from, 1+m.rng.IntN(50))
		require.NoError(t, err)
		if len(page) == 0 {
			break
		}
		for _, p := range page {
			require.Equal(t, m.data[p.Key], string(p.Value))
			keys, from = append(keys, p.Key), p.Key+"\x00"
		}
	}
	require.Equal(t, slices.Sorted(maps.Keys(m.data)), keys)
}

// Two DBs take turns at one file, as processes that share it do, and neither ever
// checkpoints on purpose.
func TestEveryLayerAgreesWithAModel(t *testing.T) {
	const names = 3000
	m := &model{rand.New(rand.NewPCG(3, 0)), map[string]modelRecord{}, map[string]string{}}
	path := tempPath(t)
	db := openDB(t, path)
	require.NoError(t, db.Detach())
	other := openDB(t, path)
	for round := range 24 {
		require.NoError(t, other.Suspend())
		attach(t, db)
		for range m.rng.IntN(60) {
			edits := 1 + m.rng.IntN([]int{3, 40, 400}[m.rng.IntN(3)])
			require.NoError(t, db.Update(t.Context(), func(tx *Tx) error {
				for range edits {
					m.edit(t, db, tx, names)
				}
				return nil
			}))
		}
		switch round % 8 {
		case 1, 4, 6:
			m.sweep(t, db)
		case 3:
			backup := tempPath(t)
			require.NoError(t, db.Backup(t.Context(), backup))
			m.requireMatch(t, openDB(t, backup), names)
		case 5:
			require.NoError(t, db.Compact(t.Context(), anything))
		}
		m.requireMatch(t, db, names)
		db, other = other, db
	}
}

func TestIndexGrowsShrinksAndReopensMidLap(t *testing.T) {
	const keys = 12000
	path, rng, want := tempPath(t), rand.New(rand.NewPCG(2, 0)), map[string]string{}
	for round, deletes := range []int{0, 10, 50, 100, 100, 20} {
		db := openDB(t, path)
		for range 60 {
			require.NoError(t, db.Update(t.Context(), func(tx *Tx) (err error) {
				for n := rng.IntN(400); n > 0 && err == nil; n-- {
					name := fmt.Sprint(rng.IntN(keys))
					want[name] = fmt.Sprint(round, "-", n)
					if rng.IntN(100) < deletes {
						want[name] = ""
					}
					err = set(db, tx, name, want[name])
				}
				return err
			}))
		}
		for name, value := range want {
			require.Equal(t, value, body(t, db, name))
		}
		require.NoError(t, db.Check(t.Context(), anything))
		require.NoError(t, db.Detach())
		assert.Less(t, db.state.journal.count, keys/foldRatio+4*foldAfter)
	}
}

func TestAFailedOpSparesItsGroup(t *testing.T) {
	db, failure := openDB(t, tempPath(t)), errors.New("failure")
	write := func(name string) *Op {
		return &Op{Applier: ApplyFunc(func(tx *Tx) error { return set(db, tx, name, "written") })}
	}
	ops := []*Op{
		write("before"),
		{Applier: ApplyFunc(func(*Tx) error { return failure })},
		{Applier: ApplyFunc(func(*Tx) error { panic("broken page") })},
		write("after"),
	}
	require.NoError(t, db.Enqueue(ops...).Wait(t.Context()))
	for i, want := range []error{nil, failure, storeerr.ErrCorrupt, nil} {
		assert.ErrorIs(t, ops[i].Err, want)
	}
	assert.Equal(t, []string{"written", "written"}, []string{body(t, db, "before"), body(t, db, "after")})
	assert.EqualValues(t, 1, db.Commits())
}

func TestHalfAnOpIsNeverCommitted(t *testing.T) {
	db, failure := openDB(t, tempPath(t)), errors.New("failure")
	err := db.Update(t.Context(), func(tx *Tx) error { return errors.Join(set(db, tx, "k", "written"), failure) })
	require.ErrorIs(t, err, failure)
	assert.Empty(t, body(t, db, "k"))
}

func TestSweepNeverRunsAheadOfTheClock(t *testing.T) {
	db := openDB(t, tempPath(t))
	require.NoError(t, db.Update(t.Context(), func(tx *Tx) error {
		tx.Put(db.Key("k"), Version{}, layout.Record{Expiry: tx.Now().Add(time.Hour)})
		return nil
	}))
	require.NoError(t, db.Update(t.Context(), func(tx *Tx) error {
		assert.Zero(t, tx.Sweep(Sweep{Until: tx.Now().Add(2 * time.Hour)}, tx.SweepBudget()).Removed)
		return nil
	}))
}

// Whichever meta page is destroyed, and whenever, no acknowledged record goes missing
// in silence: not even just after the log has been replaced.
func TestGoingBackAMetaPageLosesNothingInSilence(t *testing.T) {
	path := tempPath(t)
	db := openDB(t, path)
	for i := range 3 * minLogBlocks {
		db.pace.since = db.clock.Mono() // the log counts as busy, however slow the disk
		require.NoError(t, db.Update(t.Context(), func(tx *Tx) error { return set(db, tx, fmt.Sprint(i), "written") }))
		require.NoError(t, db.Suspend())
		for meta := range 2 {
			file, err := os.ReadFile(path)
			require.NoError(t, err)
			clear(file[meta*os.Getpagesize():][:os.Getpagesize()])
			damaged := New(tempPath(t), db.config)
			require.NoError(t, os.WriteFile(damaged.path, file, 0o600))
			if _, err := damaged.TryAttach(); err != nil {
				require.ErrorIs(t, err, storeerr.ErrCorrupt)
				continue
			}
			assert.Equal(t, "written", body(t, damaged, fmt.Sprint(i)), "commit %d", i)
			require.NoError(t, damaged.Detach())
		}
		attach(t, db)
	}
	assert.Greater(t, db.log.Ring.Blocks, uint64(minLogBlocks))
}
