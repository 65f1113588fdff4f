package idemstore_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

// The specimen is a closed store with something in every table.
const specimenKeys = 700

func specimenResult(i int) string {
	return strings.Repeat(fmt.Sprint("result", i, ";"), map[bool]int{true: 1500, false: 8}[i == 13])
}

func specimenData() map[string]string {
	data := map[string]string{}
	for i := range 150 {
		data[fmt.Sprint("account", i)] = strings.Repeat(fmt.Sprint(i), 20)
	}
	return data
}

func makeSpecimen(t *testing.T) string {
	path := tempPath(t)
	s := (&machine{wall: today}).open(t, path, manual())
	for _, suffix := range []string{"stale", ""} { // leaves older versions in free pages
		require.NoError(t, s.Update(bg, func(tx *idemstore.Tx) error {
			for key, value := range specimenData() {
				_ = tx.Put(key, []byte(value+suffix))
			}
			return nil
		}))
	}
	for _, state := range []idemstore.State{idemstore.InProgress, idemstore.Interrupted, idemstore.Aborted} {
		inState(t, s, state.String(), state)
	}
	fillOneByOne(t, s, "brief", 100, time.Minute)
	for i := range specimenKeys {
		complete(t, s, fmt.Sprint("key", i), specimenResult(i))
	}
	require.NoError(t, s.Close())
	return path
}

// An inspection compares a store with the specimen.
type inspection struct {
	corrupt bool
	wrong   string
}

// failed reports whether a call failed. Only ErrCorrupt is a right way to.
func (in *inspection) failed(err error) bool {
	if errors.Is(err, idemstore.ErrCorrupt) {
		in.corrupt = true
	} else if err != nil {
		in.expect(false, err.Error())
	}
	return err != nil
}

func (in *inspection) expect(ok bool, what string) {
	if !ok && in.wrong == "" {
		in.wrong = what
	}
}

func (in *inspection) records(s *idemstore.Store) {
	for i := range specimenKeys {
		_, rec, err := s.Begin(bg, fmt.Sprint("key", i))
		if errors.Is(err, idemstore.ErrCompleted) {
			in.expect(string(rec.Result) == specimenResult(i), "a wrong result")
		} else {
			in.expect(in.failed(err), "a finished key is new")
		}
	}
	for key, state := range map[string]idemstore.State{"in-progress": idemstore.Interrupted, "interrupted": idemstore.Interrupted, "aborted": idemstore.Aborted} {
		if rec, err := s.Get(bg, key); !in.failed(err) {
			in.expect(rec.State == state && len(rec.Steps) == 1, "a wrong state")
		}
	}
	listed, whole := 0, true
	for _, err := range s.List(bg, idemstore.Filter{Prefix: "key"}) {
		listed, whole = listed+1, !in.failed(err) && whole
	}
	in.expect(!whole || listed == specimenKeys, "a short list")
}

func (in *inspection) data(s *idemstore.Store) {
	got := map[string]string{}
	if !in.failed(s.View(bg, func(tx *idemstore.Tx) error {
		for key, value := range tx.Range("") {
			got[key] = string(value)
		}
		return nil
	})) {
		in.expect(maps.Equal(got, specimenData()), "stale data")
	}
}

func openSpecimen(path string) (*idemstore.Store, error) {
	opts := &idemstore.Options{SweepInterval: -1, Logger: slog.New(slog.DiscardHandler)}
	return idemstore.OpenWith(path, opts, &machine{wall: today.Add(time.Hour)}, 0)
}

// use reads a damaged file, writes to it, and reads it again.
func (in *inspection) use(path string) {
	s, err := openSpecimen(path)
	if in.failed(err) {
		return
	}
	defer s.Close()
	fmt.Println("in Check")
	checked := !in.failed(s.Check(bg))
	fmt.Println("in use")
	in.records(s)
	in.data(s)
	for i := range 3 {
		if c, _, err := s.Begin(bg, fmt.Sprint("new", i)); !in.failed(err) {
			in.failed(c.Complete(nil))
		}
	}
	_, err = s.Sweep(bg)
	in.failed(err)
	in.records(s)
	in.expect(!checked || !in.corrupt, "Check missed the damage")
}

// repair requires that whatever Repair does not bring back, it reports. Only a
// file that was cut short may lose a key without a trace.
func (in *inspection) repair(from, to string, cut bool) {
	report, err := idemstore.Repair(bg, from, to)
	if err != nil {
		in.expect(errors.Is(err, idemstore.ErrCorrupt) && len(readImage(from)) < 8*pageSize, "repair failed")
		return
	}
	s := must(openSpecimen(to))
	defer s.Close()
	in.repaired(s, strings.Join(report.Losses, " "), cut)
}

func (in *inspection) repaired(s *idemstore.Store, losses string, cut bool) {
	in.expect(s.Check(bg) == nil, "the repaired file is unsound")
	for i := range specimenKeys {
		switch rec, err := s.Get(bg, fmt.Sprint("key", i)); {
		case err != nil:
			in.expect(cut && strings.Contains(losses, "count as new"), "repair lost a key")
		case rec.State == idemstore.Completed:
			in.expect(string(rec.Result) == specimenResult(i), "repair gave a wrong result")
		default:
			in.expect(rec.State == idemstore.Interrupted && losses != "", "repair lost a result in silence")
		}
	}
	if !strings.Contains(losses, "transactions") {
		in.data(s)
	}
}

// tryDamage is a child process, since bbolt can die of damage. For each of
// the cases in a file it prints the stages that it enters, then a verdict.
func tryDamage(specimen, cases string) {
	debug.SetMaxStack(16 << 20)
	beat := make(chan struct{})
	go func() {
		heap := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
		for last := time.Now(); ; {
			select {
			case <-beat:
				last = time.Now()
			case <-time.After(20 * time.Millisecond):
			}
			if metrics.Read(heap); time.Since(last) > 2*time.Minute || heap[0].Value.Uint64() > 3<<30 {
				os.Exit(3)
			}
		}
	}()
	pristine, path := must(os.ReadFile(specimen)), filepath.Join(filepath.Dir(cases), "damaged")
	for line := range strings.Lines(string(must(os.ReadFile(cases)))) {
		var kind string
		var at int
		must(fmt.Sscan(line, &kind, &at))
		file := bytes.Clone(pristine)
		switch kind {
		case "truncate":
			file = file[:at]
		case "zero":
			clear(file[at:][:pageSize])
		default:
			file[at/8] ^= 1 << (at % 8)
		}
		_, _ = os.Remove(path), os.Remove(path+"-repaired")
		must(0, os.WriteFile(path, file, 0o600))
		var in inspection
		fmt.Println("in Repair")
		in.repair(path, path+"-repaired", kind == "truncate")
		fmt.Println("in use")
		in.corrupt = false
		in.use(path)
		switch beat <- struct{}{}; {
		case in.wrong != "":
			fmt.Println("wrong:", in.wrong)
		case in.corrupt:
			fmt.Println("ErrCorrupt")
		default:
			fmt.Println("right")
		}
		debug.FreeOSMemory()
	}
}

// verdicts returns the cases that came to each verdict.
func verdicts(t *testing.T, specimen string, cases []string) map[string][]string {
	found, list := map[string][]string{}, tempPath(t)
	for len(cases) > 0 {
		require.NoError(t, os.WriteFile(list, []byte(strings.Join(cases, "\n")), 0o600))
		p := spawnWith(t, nil, "damage", specimen, list)
		stage := "at the start"
		for p.lines.Scan() {
			if line := p.lines.Text(); strings.HasPrefix(line, "in ") {
				stage = line
			} else {
				found[line], cases = append(found[line], cases[0]), cases[1:]
			}
		}
		if p.Wait() != nil {
			found["died "+stage], cases = append(found["died "+stage], cases[0]), cases[1:]
		}
	}
	return found
}

func TestDamagedFiles(t *testing.T) {
	// bbolt lays out each specimen differently, so the seed alone does not fix the
	// damage. The short trial uses one that was saved, where the machine matches it.
	var specimen string
	if !*long && pageSize == 4096 && littleEndian {
		specimen = unzip(t, "testdata/specimen.db.gz").save(t)
	} else {
		specimen = makeSpecimen(t)
	}
	file, rng := must(os.ReadFile(specimen)), rand.New(rand.NewPCG(6, 0))
	used := len(bytes.TrimRight(file, "\x00"))
	flips, stride := 100, 1
	if *long {
		flips = 4000
	} else if testing.Short() {
		flips, stride = 10, 8
	}

	// Structure is what bbolt follows unchecked: each page's header and its
	// table of entries. Everything else is keys and values.
	var structure []int
	cases := map[string][]string{}
	for page := 0; page < used; page += pageSize {
		if int(native.Uint64(file[page:])) == page/pageSize {
			entry := map[uint16]int{1: 16, 2: 16, 16: 8}[native.Uint16(file[page+8:])]
			for i := range 16 + entry*int(native.Uint16(file[page+10:])) {
				structure = append(structure, page+i)
			}
		}
		if page/pageSize%stride == 0 {
			cases["truncate"] = append(cases["truncate"], fmt.Sprint("truncate ", page+1+rng.IntN(pageSize)))
			cases["zero a page"] = append(cases["zero a page"], fmt.Sprint("zero ", page))
		}
	}
	for range flips {
		cases["flip any bit"] = append(cases["flip any bit"], fmt.Sprint("flip ", rng.IntN(8*used)))
		cases["flip a bit of structure"] = append(cases["flip a bit of structure"], fmt.Sprint("flip ", 8*structure[rng.IntN(len(structure))]+rng.IntN(8)))
	}

	for _, kind := range slices.Sorted(maps.Keys(cases)) {
		found := verdicts(t, specimen, cases[kind])
		for _, verdict := range slices.Sorted(maps.Keys(found)) {
			t.Logf("%s: %s in %d of %d", kind, verdict, len(found[verdict]), len(cases[kind]))
			switch verdict {
			case "right", "ErrCorrupt":
			case "died in use", "wrong: stale data":
				// The limits that docs/guarantees.md states. Both need a changed
				// page number or page length.
				assert.True(t, strings.HasPrefix(kind, "flip") && len(found[verdict]) <= 2+flips/50, "%s: %v", verdict, found[verdict])
			default:
				t.Errorf("%s: %v", verdict, found[verdict])
			}
		}
	}
}

// The control: the inspection notices a key that is lost or has another result, and other data.
func TestInspectionCanFail(t *testing.T) {
	s := must(openSpecimen(makeSpecimen(t)))
	defer s.Close()
	var sound, lost, changed inspection
	sound.records(s)
	assert.Zero(t, sound)
	complete(t, s, "key6", "other", idemstore.WithForce())
	changed.records(s)
	assert.Equal(t, "a wrong result", changed.wrong)
	require.NoError(t, s.Forget(bg, "key5"))
	lost.records(s)
	assert.Equal(t, "a finished key is new", lost.wrong)

	var unreported, stale inspection
	require.NoError(t, s.Forget(bg, "key4"))
	unreported.repaired(s, "", true)
	assert.Equal(t, "repair lost a key", unreported.wrong)
	require.NoError(t, s.Update(bg, func(tx *idemstore.Tx) error { return tx.Put("account1", []byte("other")) }))
	stale.data(s)
	assert.Equal(t, "stale data", stale.wrong)
}

func TestOneBadRecordStopsNothingElse(t *testing.T) {
	path, m := tempPath(t), &machine{wall: today}
	s := m.open(t, path, nil)
	fillOneByOne(t, s, "before", 300, time.Hour)
	complete(t, s, "victim", "a result to spoil", idemstore.WithTTL(time.Hour))
	fillOneByOne(t, s, "after", 300, time.Hour)
	require.NoError(t, s.Close())
	damaged := bytes.ReplaceAll(must(os.ReadFile(path)), []byte("to spoil"), []byte("to spoiL"))
	require.NoError(t, os.WriteFile(path, damaged, 0o600))

	repaired := tempPath(t)
	report := must(idemstore.Repair(bg, path, repaired))
	assert.Equal(t, []int{600, 1, 1}, []int{report.Records, report.Doubtful, len(report.Losses)})
	assert.Equal(t, damaged, must(os.ReadFile(path)))
	s = m.open(t, repaired, nil)
	_, _, err := s.Begin(bg, "victim")
	require.ErrorIs(t, err, idemstore.ErrInterrupted)
	require.NoError(t, s.Resolve(bg, "victim", nil))
	assert.Len(t, listKeys(t, s, idemstore.Filter{}), 601)

	s = m.open(t, path, manual())
	_, _, err = s.Begin(bg, "victim")
	require.ErrorIs(t, err, idemstore.ErrCorrupt)
	require.ErrorIs(t, s.Compact(bg), idemstore.ErrCorrupt)
	fill(t, s, "later", 300, time.Hour)
	m.pass(time.Hour)
	removed, err := s.Sweep(bg)
	require.ErrorIs(t, err, idemstore.ErrCorrupt)
	assert.Equal(t, 900, removed)
}

var refBits = []int{0, 1, 2, 4, 7, 9, 10, 13, 30, 47}

// Format 1 kept its newest records in a table of their own, which the upgrade empties.
func TestADamagedRefAmongTheYoungRecordsStopsNoWrite(t *testing.T) {
	if pageSize != 4096 || !littleEndian {
		t.Skip("the saved specimen is from another kind of machine")
	}
	file := unzip(t, "testdata/specimen.db.gz")
	leaf := tableRoot(t, file.save(t), "young")
	for _, bit := range refBits {
		s := must(openSpecimen(file.withRefFlipped(leaf, bit).save(t)))
		fill(t, s, "new", 100, time.Hour)
		assert.Equal(t, 1, countUnreadable(t, s, "key", specimenKeys), "bit %d", bit)
		assert.Zero(t, countUnreadable(t, s, "new", 100), "bit %d", bit)
		require.NoError(t, s.Close())
	}
}

// countUnreadable reads the keys that fill has written. Each is there, or ErrCorrupt.
func countUnreadable(t *testing.T, s *idemstore.Store, prefix string, n int) (unreadable int) {
	t.Helper()
	for i := range n {
		if _, err := s.Get(bg, fmt.Sprint(prefix, i)); err != nil {
			require.ErrorIs(t, err, idemstore.ErrCorrupt)
			unreadable++
		}
	}
	return unreadable
}

func TestADamagedRefAmongTheNewestRecordsHidesNoLaterOne(t *testing.T) {
	path, m := tempPath(t), &machine{wall: today}
	s := m.open(t, path, manual())
	fillOneByOne(t, s, "old", 600, time.Hour)
	require.NoError(t, s.Close())
	file := readImage(path)
	leaf := file.lastLeaf(tableRoot(t, path, "log"))
	for _, bit := range refBits {
		path := file.withRefFlipped(leaf, bit).save(t)
		s := must(openSpecimen(path))
		acknowledged := 0
		for ; acknowledged < 100; acknowledged++ {
			if _, _, err := idemstore.DoTx(bg, s, fmt.Sprint("new", acknowledged), increment); err != nil {
				require.ErrorIs(t, err, idemstore.ErrCorrupt)
				break
			}
		}
		require.NoError(t, s.Close())
		assert.Zero(t, countUnreadable(t, m.open(t, path, manual()), "new", acknowledged), "bit %d", bit)
	}
}

func TestADamagedRefDoesNotStopTheSweeper(t *testing.T) {
	path, m := tempPath(t), &machine{wall: today}
	s := m.open(t, path, manual())
	fillOneByOne(t, s, "k", 3000, time.Hour)
	require.NoError(t, s.Close())
	file := readImage(path)
	leaf := file.child(tableRoot(t, path, "log"), 1)
	m.pass(time.Hour)
	for _, bit := range refBits {
		s := m.open(t, file.withRefFlipped(leaf, bit).save(t), manual())
		removed, err := s.Sweep(bg)
		require.ErrorIs(t, err, idemstore.ErrCorrupt, "bit %d", bit)
		assert.GreaterOrEqual(t, removed, 3000-2*256, "bit %d", bit)
		complete(t, s, "later", "")
	}
}

func TestNoClaimIsGrantedOnceResultsCannotBeStored(t *testing.T) {
	path := makeSpecimen(t)
	file := readImage(path)
	clear(file.page(file.lastLeaf(tableRoot(t, path, "log"))))
	s := must(openSpecimen(file.save(t)))
	defer s.Close()
	complete(t, s, "logged", "result")
	// A result that is too large for the log has to go to the damaged tree.
	require.ErrorIs(t, begin(t, s, "first").Complete(make([]byte, 1<<20)), idemstore.ErrNotRecorded)
	_, _, err := s.Begin(bg, "second")
	require.ErrorIs(t, err, idemstore.ErrCorrupt)
	assert.Equal(t, specimenResult(0), string(get(t, s, "key0").Result))
	assert.Equal(t, "result", string(get(t, s, "logged").Result))
}

func TestAFreelistThatPointsPastTheFileFailsOpen(t *testing.T) {
	sound := readImage(makeSpecimen(t))
	// These are high bits of the page's own number, its length and its first entry.
	for _, offset := range []int{4, 14, 16 + 4} {
		file := image(bytes.Clone(sound))
		for meta := range 2 {
			file.page(int(native.Uint64(file.page(meta)[48:])))[offset] ^= 1
		}
		_, err := openSpecimen(file.save(t))
		require.ErrorIs(t, err, idemstore.ErrCorrupt, "offset %d", offset)
	}
}
