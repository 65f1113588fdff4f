package idemstore_test

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

// repaired opens what Repair makes of an image.
func repaired(t *testing.T, m *machine, file image) (*idemstore.Store, idemstore.RepairReport) {
	t.Helper()
	to := tempPath(t)
	report, err := idemstore.Repair(bg, file.save(t), to)
	require.NoError(t, err)
	return m.open(t, to, manual()), report
}

// tooLargeToLog is a result whose commit goes straight to bbolt.
var tooLargeToLog = strings.Repeat("r", 1<<20)

// withoutMetaPage returns the file as it is after work, which makes one of bbolt's
// commits, but with the meta pages from before.
func withoutMetaPage(path string, work func()) image {
	before := readImage(path)
	work()
	file := readImage(path)
	copy(file, before[:2*pageSize])
	return file
}

// unfinished returns the file as a kill leaves it just before that commit counts.
func unfinished(t *testing.T, path string, work func()) image {
	before := readImage(path)
	file := withoutMetaPage(path, work)
	copy(file.log(t), before.log(t))
	return file
}

func TestRepairKeepsATransactionWhole(t *testing.T) {
	path, m := tempPath(t), &machine{wall: today}
	s := m.open(t, path, manual())
	count := func(key string) {
		_, _, err := idemstore.DoTx(bg, s, key, func(tx *idemstore.Tx) (string, error) {
			_, err := increment(tx)
			return tooLargeToLog, err
		})
		require.NoError(t, err)
	}
	count("first")
	r, report := repaired(t, m, unfinished(t, path, func() { count("second") }))
	assert.Equal(t, map[string]string{"counter": "1"}, allData(t, r))
	assert.Equal(t, idemstore.Completed, get(t, r, "first").State)
	assert.Equal(t, idemstore.Interrupted, get(t, r, "second").State)
	assert.Contains(t, report.Losses[0], `"second"`)
}

func TestRepairSavesALastCommitThatHasLostItsMetaPage(t *testing.T) {
	path, m := tempPath(t), &machine{wall: today}
	c := begin(t, m.open(t, path, manual()), "k")
	file := withoutMetaPage(path, func() { require.NoError(t, c.Complete([]byte(tooLargeToLog))) })
	_, err := idemstore.Open(file.save(t), nil)
	require.ErrorIs(t, err, idemstore.ErrCorrupt, "the log shows that a commit is missing")
	r, _ := repaired(t, m, file)
	assert.Equal(t, tooLargeToLog, string(get(t, r, "k").Result))
}

// The numbers of a commit that never finished are used again.
func TestRepairIgnoresWhatAnUnfinishedCommitLeft(t *testing.T) {
	path, m := tempPath(t), &machine{wall: today}
	require.NoError(t, m.open(t, path, manual()).Close())
	other := readImage(path).save(t)
	for name, n := range map[string]int{path: 280, other: 1500} {
		s := m.open(t, name, manual())
		fillOneByOne(t, s, fmt.Sprint(n, "/"), n, time.Hour)
		require.NoError(t, s.Close())
	}
	file, ghost := readImage(path), readImage(other)
	used := (len(bytes.TrimRight(file, "\x00"))/pageSize + 1) * pageSize
	require.Greater(t, len(ghost), used)
	file = append(file[:used], ghost[used:]...)

	r, _ := repaired(t, m, file)
	for i := range 280 {
		key := fmt.Sprint("280/", i)
		assert.Equal(t, key, string(get(t, r, key).Result))
	}
}

func TestRepairLetsNoOlderRecordHideALostOne(t *testing.T) {
	path, m := tempPath(t), &machine{wall: today}
	s := m.open(t, path, manual())
	fill(t, s, "k", 6000, time.Hour)
	m.pass(time.Hour)
	must(s.Sweep(bg))
	fill(t, s, "other", 1000, time.Hour)
	// A fresh start keeps the key's own entry out of the part of the index that is cleared below.
	require.NoError(t, s.Close())
	s = m.open(t, path, manual())
	// Take a key whose expired record is still in a free page. The last are reused last.
	expired := regexp.MustCompile(`\x05(k\d{4})\x00`).FindAllSubmatch(readImage(path), -1)
	require.NotEmpty(t, expired)
	key := string(expired[len(expired)-1][1])
	complete(t, s, key, "a result to spoil")
	require.NoError(t, s.Close())
	file := image(bytes.ReplaceAll(readImage(path), []byte("to spoil"), []byte("to spoiL")))
	clear(file.page(file.firstLeaf(tableRoot(t, path, "index"))))

	r, report := repaired(t, m, file)
	_, _, err := r.Begin(bg, key)
	require.ErrorIs(t, err, idemstore.ErrInterrupted)
	assert.Contains(t, report.Losses[0], key+`" has lost its latest record`)
	assert.Contains(t, strings.Join(report.Losses, " "), "index was rebuilt")
}

func TestRepairSurvivesAPageThatPointsToItself(t *testing.T) {
	path := makeSpecimen(t)
	file, root := readImage(path), tableRoot(t, path, "data")
	lost := file.count(file.firstLeaf(root))
	native.PutUint64(file.element(root, 0)[8:], uint64(root))

	r, report := repaired(t, &machine{wall: today}, file)
	assert.Len(t, allData(t, r), len(specimenData())-lost)
	assert.Contains(t, report.Losses[0], fmt.Sprintf("%d of %d", lost, len(specimenData())))
}

func TestRepairNeedsNoIndexIfItReachesEveryRecord(t *testing.T) {
	path, m := tempPath(t), &machine{wall: today}
	s := m.open(t, path, manual())
	fillOneByOne(t, s, "k", 600, time.Hour)
	require.NoError(t, s.Close())
	s = m.open(t, path, manual())
	path = unfinished(t, path, func() {
		_, _, err := idemstore.DoTx(bg, s, "ghost", func(*idemstore.Tx) (string, error) { return tooLargeToLog, nil })
		require.NoError(t, err)
	}).save(t)
	s = m.open(t, path, manual())
	complete(t, s, "later", "")
	require.NoError(t, s.Forget(bg, "k599"))
	require.NoError(t, s.Close())
	file := readImage(path)
	clear(file.page(file.firstLeaf(tableRoot(t, path, "index"))))

	r, report := repaired(t, m, file)
	assert.Equal(t, idemstore.RepairReport{Records: 600}, report)
	requireAbsent(t, r, "ghost")
	requireAbsent(t, r, "k599")
}

func TestRepairGoesBackOneCommitIfTheRootIsDestroyed(t *testing.T) {
	path := makeSpecimen(t)
	file := readImage(path)
	clear(file.page(tableRoot(t, path, "")))
	r, report := repaired(t, &machine{wall: today}, file)
	assert.Equal(t, specimenData(), allData(t, r))
	assert.Contains(t, strings.Join(report.Losses, " "), "transactions, if there was any, may be incomplete or out of date")
}

// What comes first in a file differs from one compaction to the next.
func TestRepairOfAStoreCutShortReportsItsLossWhateverIsLeft(t *testing.T) {
	path, m := tempPath(t), &machine{wall: today}
	s := m.open(t, path, manual())
	fillOneByOne(t, s, "k", 500, time.Hour)
	for range 12 {
		_, report := repaired(t, m, readImage(path)[:7*pageSize+1000])
		assert.Less(t, report.Records, 500)
		assert.Contains(t, strings.Join(report.Losses, " "), "count as new")
		require.NoError(t, s.Compact(bg))
	}
}

func TestRepairReadsALogThatIsCutShort(t *testing.T) {
	path, m := tempPath(t), &machine{wall: today}
	s := m.open(t, path, manual())
	complete(t, s, "early", "kept result")
	complete(t, s, "late", "")
	file := readImage(path)

	r, report := repaired(t, m, file[:bytes.Index(file, []byte("kept result"))+pageSize])
	assert.Equal(t, "kept result", string(get(t, r, "early").Result))
	assert.Contains(t, strings.Join(report.Losses, " "), "missing from the log")
}

// A checkpoint that never finished may take the pages of the last but one, to which
// bbolt goes back if the newest meta page is bad.
func TestAnUnfinishedCheckpointHidesNoFrameBehindABadMetaPage(t *testing.T) {
	damages := map[string]func(meta []byte){
		"transaction": func(meta []byte) { meta[64] ^= 1 },
		"root":        func(meta []byte) { meta[32] ^= 1 },
		"all":         func(meta []byte) { clear(meta) },
	}
	tooLarge := strings.Repeat("r", 20<<10) // for the smallest log
	rewrite := func(s *idemstore.Store) {
		require.NoError(t, s.Update(bg, func(tx *idemstore.Tx) error { return tx.Put("large", []byte(tooLarge)) }))
	}
	// Which of those pages becomes its root depends on the checkpoints before.
	for checkpoints := range 6 {
		path, m := tempPath(t), &machine{wall: today}
		s := m.open(t, path, manual())
		complete(t, s, "early", "result")
		require.NoError(t, s.Close())
		for range checkpoints {
			rewrite(m.open(t, path, manual()))
			path = readImage(path).save(t)
		}
		s = m.open(t, path, manual())
		path = unfinished(t, path, func() { rewrite(s) }).save(t)
		_, _, err := idemstore.DoTx(bg, m.open(t, path, manual()), "late", func(*idemstore.Tx) (int, error) { return 1, nil })
		require.NoError(t, err)

		for name, damage := range damages {
			for page := range 2 {
				where := fmt.Sprintf("%d checkpoints; %s of meta page %d", checkpoints, name, page)
				file := readImage(path)
				damage(file[page*pageSize:][:pageSize])
				requireKeys := func(s *idemstore.Store, where string) {
					for _, key := range []string{"early", "late"} {
						record, err := s.Get(bg, key)
						if !errors.Is(err, idemstore.ErrCorrupt) {
							assert.Equal(t, idemstore.Completed, record.State, "%s: %s", where, key)
						}
					}
				}
				r, report := repaired(t, m, file)
				requireKeys(r, fmt.Sprintf("%s, repaired with the losses %q", where, report.Losses))
				if opened, err := idemstore.OpenWith(file.save(t), manual(), m, 0); err == nil {
					requireKeys(opened, where)
					require.NoError(t, opened.Close())
				} else {
					assert.ErrorIs(t, err, idemstore.ErrCorrupt, where)
				}
			}
		}
	}
}

func TestRepairKeepsTheCommitThatGrewTheLogThoughTheOlderMetaPageIsBad(t *testing.T) {
	path, m := tempPath(t), &machine{wall: today}
	s := m.open(t, path, manual())
	for i := 0; ; i++ {
		key, before := fmt.Sprint("key", i), readImage(path)
		_, _, err := idemstore.DoTx(bg, s, key, func(tx *idemstore.Tx) (int, error) { return increment(tx) })
		require.NoError(t, err)
		file := readImage(path)
		if len(file)-len(before) < 200<<10 {
			continue
		}
		older := 0
		if native.Uint64(file[64:]) > native.Uint64(file[pageSize+64:]) {
			older = 1
		}
		file[older*pageSize+64] ^= 1
		r, report := repaired(t, m, file)
		assert.Empty(t, report.Losses)
		assert.Equal(t, idemstore.Completed, get(t, r, key).State)
		assert.Equal(t, allData(t, s), allData(t, r))
		return
	}
}
