package idemstore_test

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

// residentBytes returns how much of the file at path counts as this process's memory.
func residentBytes(t *testing.T, path string) int {
	mapping := regexp.MustCompile(`(?s)` + regexp.QuoteMeta(path) + `\n.*?Rss: +(\d+) kB`)
	found := mapping.FindSubmatch(must(os.ReadFile("/proc/self/smaps")))
	require.NotNil(t, found)
	return must(strconv.Atoi(string(found[1]))) << 10
}

func TestSkippingFinishedWorkKeepsLittleOfTheFileInMemory(t *testing.T) {
	const items, resultSize = 20000, 3900
	path := tempPath(t)
	s := openAt(t, path, manual())
	job := idemstore.Batch[int]{
		Key: strconv.Itoa, Ahead: 500,
		Do: func(context.Context, *idemstore.Claim, int) ([]byte, error) { return make([]byte, resultSize), nil },
	}
	require.Equal(t, items, must(job.Run(bg, s, upTo(items))).Done)

	require.Equal(t, items, must(job.Run(bg, s, upTo(items))).Skipped)
	assert.Less(t, residentBytes(t, path), items*resultSize/2)

	// Replays in any other order keep their pages, and so their speed.
	for i := range items {
		get(t, s, fmt.Sprint(i*7919%items))
	}
	assert.Greater(t, residentBytes(t, path), items*resultSize)
}
