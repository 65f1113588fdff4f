package idemhttp_test

import (
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore/idemhttp"
)

func noise(size int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }

func inParts(boundary string, size int64) io.Reader {
	before, after, _ := strings.Cut(parts(boundary, field("title", "scan"), file("scan.tiff", "CONTENT")).body, "CONTENT")
	return io.MultiReader(strings.NewReader(before), noise(size), strings.NewReader(after))
}

func gzipped(source io.Reader) io.Reader {
	r, w := io.Pipe()
	go func() {
		compressor, _ := gzip.NewWriterLevel(w, gzip.NoCompression)
		_, _ = io.Copy(compressor, source)
		w.CloseWithError(compressor.Close())
	}()
	return r
}

func hashOf(t *testing.T, source io.Reader) (sum string, size int64) {
	hash := sha256.New()
	size, err := io.Copy(hash, struct{ io.Reader }{source}) // a string would be copied whole
	assert.NoError(t, err)
	return fmt.Sprintf("%x", hash.Sum(nil)), size
}

// raceDetector is whether the tests were built with -race.
var raceDetector bool

// What is allocated in all, by the client too, is more than the heap holds at any moment.
func TestLargeUploadTakesLittleMemory(t *testing.T) {
	size := int64(50 << 20)
	if testing.Short() {
		size = 9 << 20
	}
	opaque := func() io.Reader { return noise(size) }
	lines := strings.Repeat(`{"id":1}`+"\n", int(size/9))
	jsonLines := func() io.Reader { return strings.NewReader(lines) }
	for name, c := range map[string]struct {
		body    func() io.Reader
		header  []string
		chunked bool
	}{
		"opaque":            {opaque, []string{"Content-Type", "application/octet-stream"}, false},
		"unlabelled":        {func() io.Reader { return io.MultiReader(strings.NewReader("{"), opaque()) }, nil, true},
		"JSON lines":        {jsonLines, nil, false},
		"from curl":         {opaque, []string{"Content-Type", "application/x-www-form-urlencoded"}, false},
		"multipart":         {func() io.Reader { return inParts("B", size) }, []string{"Content-Type", parts("B").contentType}, false},
		"chunked multipart": {func() io.Reader { return inParts("B", size) }, []string{"Content-Type", parts("B").contentType}, true},
		"gzip":              {func() io.Reader { return gzipped(opaque()) }, []string{"Content-Encoding", "gzip"}, true},
	} {
		s := setup{opts: idemhttp.Options{MaxBodySize: 64 << 20}, handler: func(w http.ResponseWriter, r *http.Request) {
			sum, _ := hashOf(t, r.Body)
			fmt.Fprint(w, sum)
		}}.start(t, http1)
		want, length := hashOf(t, c.body())
		r := s.request(http.MethodPost, "/", "", c.header...)
		r.Body, r.ContentLength = io.NopCloser(c.body()), length
		if c.chunked {
			r.ContentLength = -1
		}
		allocated := allocatedBy(func() { assert.Equal(t, want, s.do(r).body, name) })
		t.Logf("%s: %.1f MiB", name, float64(allocated)/(1<<20))
		if !raceDetector { // under which io.ReadAll allocates twice as much
			assert.Less(t, allocated, uint64(8<<20), name)
		}
	}
}

// openTemporaryFiles lists the files in dir that this process has open, deleted ones included.
func openTemporaryFiles(t *testing.T, dir string) []string {
	descriptors, err := filepath.Glob("/proc/self/fd/*")
	require.NoError(t, err)
	var open []string
	for _, descriptor := range descriptors {
		if target, _ := os.Readlink(descriptor); strings.HasPrefix(target, dir+"/") {
			open = append(open, descriptor)
		}
	}
	return open
}

func TestSpooledBodyIsPrivateAndGoesWithTheRequest(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("it looks at /proc")
	}
	dir := t.TempDir()
	s := setup{opts: idemhttp.Options{MaxBodySize: 3 << 20}, handler: func(_ http.ResponseWriter, r *http.Request) {
		names, err := os.ReadDir(dir)
		require.NoError(t, err)
		assert.Empty(t, names, "a kill would leave these behind")
		open := openTemporaryFiles(t, dir)
		require.Len(t, open, 1)
		info, err := os.Stat(open[0])
		require.NoError(t, err)
		assert.Equal(t, os.FileMode(0o600), info.Mode())
		if r.URL.Path == "/panic" {
			panic("boom")
		}
	}}.start(t, direct)
	t.Setenv("TMPDIR", dir)
	upload := func(path string, body io.Reader, header ...string) int {
		r := s.request(http.MethodPost, path, "", append(header, keyHeader, path)...)
		r.Body, r.ContentLength = io.NopCloser(body), -1
		return s.do(r).status
	}
	assert.Equal(t, http.StatusOK, upload("/first", noise(2<<20)))
	assert.Equal(t, http.StatusOK, upload("/first", noise(2<<20)))
	assert.Equal(t, http.StatusUnprocessableEntity, upload("/first", noise(3<<20)))
	assert.Equal(t, http.StatusOK, upload("/gzip", gzipped(noise(2<<20)), "Content-Encoding", "gzip"))
	assert.Equal(t, http.StatusRequestEntityTooLarge, upload("/large", noise(4<<20)))
	assert.Panics(t, func() { upload("/panic", noise(2<<20)) })
	assert.Empty(t, openTemporaryFiles(t, dir))
	s.assertRuns(3)
}

func TestLargeUploadWithoutATemporaryFolder(t *testing.T) {
	s := setup{opts: idemhttp.Options{MaxBodySize: 3 << 20}}.start(t, direct)
	upload := func() reply { return s.do(s.request(http.MethodPost, "/", strings.Repeat("x", 2<<20))) }
	missing := filepath.Join(t.TempDir(), "missing")
	t.Setenv("TMPDIR", missing)
	t.Setenv("TMP", missing)
	assert.Len(t, upload().body, len("run 1: ")+2<<20)
	assert.Contains(t, s.log.String(), "for want of a temporary file")
}
