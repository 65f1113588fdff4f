package idemstore_test

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

// makeCrashedSpecimen returns the specimen as a kill leaves it, with its last keys and
// a change to its data only in the log.
func makeCrashedSpecimen(t *testing.T) image {
	const logged = 2
	path := makeSpecimen(t)
	s := must(openSpecimen(path))
	defer s.Close()
	putAccount := func(value string) {
		require.NoError(t, s.Update(bg, func(tx *idemstore.Tx) error { return tx.Put("account7", []byte(value)) }))
	}
	putAccount("stale")
	for i := specimenKeys - logged; i < specimenKeys; i++ {
		require.NoError(t, s.Forget(bg, fmt.Sprint("key", i)))
	}
	// With the smallest log, few flips are spent on blocks that nothing reads.
	require.NoError(t, s.Compact(bg))
	putAccount(specimenData()["account7"])
	for i := specimenKeys - logged; i < specimenKeys; i++ {
		complete(t, s, fmt.Sprint("key", i), specimenResult(i))
	}
	return readImage(path)
}

func TestDamagedFilesOfACrashedStore(t *testing.T) {
	file, rng := makeCrashedSpecimen(t), rand.New(rand.NewPCG(7, 0))
	flips, stride := 20, 8
	if *long {
		flips, stride = 1000, 1
	} else if testing.Short() {
		flips, stride = 5, 32
	}

	// Zeroed frames are left to internal/trials, since Repair cannot name their keys.
	var framePages []int
	cases := map[string][]string{}
	for page := 0; page < len(file); page += pageSize {
		switch {
		case bytes.Contains(file[page:][:pageSize], []byte("iWAL")):
			framePages = append(framePages, page)
		case page/pageSize%stride == 0:
			cases["zero a page"] = append(cases["zero a page"], fmt.Sprint("zero ", page))
		}
	}
	for range flips {
		page := framePages[rng.IntN(len(framePages))]
		used := len(bytes.TrimRight(file[page:][:pageSize], "\x00"))
		cases["flip a bit of a frame"] = append(cases["flip a bit of a frame"], fmt.Sprint("flip ", 8*page+rng.IntN(8*used)))
		cases["flip any bit"] = append(cases["flip any bit"], fmt.Sprint("flip ", rng.IntN(8*len(file))))
	}

	specimen := file.save(t)
	for _, kind := range slices.Sorted(maps.Keys(cases)) {
		found := verdicts(t, specimen, cases[kind])
		for _, verdict := range slices.Sorted(maps.Keys(found)) {
			t.Logf("%s: %s in %d of %d", kind, verdict, len(found[verdict]), len(cases[kind]))
			// A changed page number or length can kill bbolt, as docs/guarantees.md says.
			excused := kind == "flip any bit" && verdict == "died in use" && len(found[verdict]) <= 2
			assert.True(t, verdict == "right" || verdict == "ErrCorrupt" || excused, "%s: %v", verdict, found[verdict])
		}
	}

	// The control: the inspection depends on the log.
	for _, page := range framePages {
		clear(file[page:][:pageSize])
	}
	s := must(openSpecimen(file.save(t)))
	defer s.Close()
	var in inspection
	in.records(s)
	assert.Equal(t, "a finished key is new", in.wrong)
}
