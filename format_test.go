package idemstore_test

import (
	"compress/gzip"
	"context"
	"crypto/sha256"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

// The sample of a released format is never written again: every later version has
// to read it as it is. That of format 2 was not closed, so its log holds records.
var samples = []string{"testdata/format1.db.gz", "testdata/format2.db.gz"}

var writeFormat = flag.String("write-format", "", "write a sample of the current file format to this new `file`")

var largeResult = strings.Repeat("large", 4000)

func writeSample(t *testing.T, to string) {
	path := tempPath(t)
	s := (&machine{wall: today}).open(t, path, &idemstore.Options{MaxResultSize: len(largeResult)})
	fill(t, s, "brief", 200, time.Hour)
	complete(t, s, "large", largeResult, idemstore.WithTTL(idemstore.Forever))
	require.NoError(t, s.Compact(bg)) // so that the trees hold records too
	for _, state := range []idemstore.State{idemstore.InProgress, idemstore.Completed, idemstore.Interrupted, idemstore.Aborted} {
		inState(t, s, state.String(), state)
	}
	require.Error(t, begin(t, s, "dropped").Complete([]byte(largeResult+"!")))
	_, _, err := idemstore.DoTx(bg, s, "transaction", increment)
	require.NoError(t, err)
	require.NoError(t, s.Forget(bg, "brief7"))
	file := readImage(path)
	require.NoError(t, s.Close())

	out := must(os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644))
	zip := gzip.NewWriter(out)
	must(zip.Write(file))
	require.NoError(t, zip.Close())
	require.NoError(t, out.Close())
}

func TestEveryFormatIsRead(t *testing.T) {
	if *writeFormat != "" {
		writeSample(t, *writeFormat)
	}
	if !littleEndian {
		t.Skip("bbolt files depend on byte order, and these are little-endian")
	}
	for _, sample := range samples {
		t.Run(sample, func(t *testing.T) { requireSample(t, sample) })
	}
}

func requireSample(t *testing.T, sample string) {
	path, m := unzip(t, sample).save(t), &machine{wall: today.Add(time.Minute)}
	s := m.open(t, path, manual())
	require.NoError(t, s.Check(bg))

	sum := sha256.Sum256([]byte("payload"))
	rec := get(t, s, "completed")
	rec.StartedAt, rec.ExpiresAt = rec.StartedAt.UTC(), rec.ExpiresAt.UTC()
	assert.Equal(t, idemstore.Record{
		Key: "completed", State: idemstore.Completed, Result: []byte("result"), TTL: 24 * time.Hour, Attempts: 1,
		StartedAt: today, ExpiresAt: today.Add(24 * time.Hour), Fingerprint: sum[:], Steps: []string{"first"},
	}, rec)
	for i := range 200 {
		if key := fmt.Sprint("brief", i); i == 7 {
			requireAbsent(t, s, key)
		} else {
			assert.Equal(t, key, string(get(t, s, key).Result))
		}
	}
	assert.Equal(t, largeResult, string(get(t, s, "large").Result))
	assert.True(t, get(t, s, "dropped").ResultDropped)
	assert.ElementsMatch(t, []string{"in-progress", "interrupted"}, listKeys(t, s, idemstore.Filter{State: idemstore.Interrupted}))
	assert.Equal(t, "value of first", must(idemstore.Step(bg, begin(t, s, "aborted"), "first", func(context.Context) (string, error) { return "", errDeclined })))
	v, replayed, err := idemstore.DoTx(bg, s, "transaction", increment)
	require.NoError(t, err)
	assert.True(t, v == 1 && replayed)
	assert.Equal(t, map[string]string{"counter": "1"}, allData(t, s))

	m.pass(time.Hour)
	assert.Equal(t, 199, must(s.Sweep(bg)))
	require.NoError(t, s.Check(bg))
}
