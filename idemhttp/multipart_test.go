package idemhttp

import (
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A heapProbe reads as nothing, and notes how much of the heap was live when it was read.
type heapProbe struct{ live int64 }

func (p *heapProbe) Read([]byte) (int, error) {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	p.live = int64(stats.HeapAlloc)
	return 0, io.EOF
}

func TestFormOfManyFieldsIsSortedInLittleMemory(t *testing.T) {
	const fields = 60_000
	digestOf := func(nameAt func(position int) int) (d digests, heap int64) {
		var body strings.Builder
		for position := range fields {
			fmt.Fprintf(&body, "--B\r\nContent-Disposition: form-data; name=\"f%d\"\r\n\r\nx\r\n", nameAt(position))
		}
		var before, atEnd heapProbe
		source := io.MultiReader(&before, strings.NewReader(body.String()), &atEnd, strings.NewReader("--B--\r\n"))
		d, err := multipartDigests("multipart/form-data", "B", source, maxMultipartDepth)
		require.NoError(t, err)
		runtime.KeepAlive(&body)
		return d, atEnd.live - before.live
	}

	forwards, heap := digestOf(func(position int) int { return position })
	backwards, _ := digestOf(func(position int) int { return fields - 1 - position })

	assert.Less(t, heap, int64(2<<20))
	assert.Equal(t, forwards.normal, backwards.normal)
	assert.NotEqual(t, forwards.literal, backwards.literal)
}
