package idemhttp

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore/internal/spool"
)

func TestBodyInAFileHasTheSameDigests(t *testing.T) {
	long := strings.Repeat("x", spool.MaxInMemory)
	blank := strings.Repeat(" ", 4095)
	bodies := []string{
		long + "x",
		`{"b":1, "a":"` + long + `"}`,
		blank + "\uFEFF" + `["` + long + `"]`,
		blank + blank + `[ "` + long + `"]`,
		blank + blank + "b=1&a=" + long,
		"{\x00&a=" + long,
		"[12:00] b=1&a=" + long,
		`{"a":1}` + "\n" + `{"a":"` + long + `"}`,
		`{"a":1}` + strings.Repeat(" ", spool.MaxInMemory),
		`["` + strings.Repeat("é", spool.MaxInMemory) + `" ]`,
		`[ "` + strings.Repeat("é", spool.MaxInMemory) + `" ]`,
		"[" + strings.Repeat("-1.5e+3, true,", spool.MaxInMemory/10) + "1.0]",
		"b=%41&a=" + long,
		"b=1&a=" + long + "%4",
		"b=1&a=" + long + ";",
		"--X\r\nA: 1\r\n\r\n" + long + "\r\n--X--",
		"--X\nA: 1\n\n" + long + "\n--X--",
		"--X\r\nA: 1\r\n\r\n" + long,
	}
	for _, contentType := range []string{"", "text/plain", "application/json", formMediaType, "multipart/mixed; boundary=X"} {
		for i, body := range bodies {
			r := httptest.NewRequest(http.MethodPost, "/", nil)
			r.Header.Set("Content-Type", contentType)
			inFile, err := spool.Read(strings.NewReader(body), func(err error) { t.Error(err) })
			require.NoError(t, err)
			require.False(t, inFile.InMemory())
			got, err := bodyDigests(r, inFile, &Options{})
			require.NoError(t, err)
			want, err := bodyDigests(r, spool.Of([]byte(body)), &Options{})
			require.NoError(t, err)
			assert.Equal(t, want, got, "body %d as %q", i, contentType)

			inFile.Close()
			_, err = bodyDigests(r, inFile, &Options{})
			assert.ErrorIs(t, err, spool.ErrFile, "a file that cannot be read must give no digest")
		}
	}
}

func TestFinalLineBreakSeesABoundaryAcrossWrites(t *testing.T) {
	for body, want := range map[string]string{"a--X\nb": "\n", "a--X\r\nb\n": "\r\n"} {
		lineBreak := newFinalLineBreak("X")
		for i := range len(body) {
			_, _ = lineBreak.Write([]byte{body[i]})
		}
		var got bytes.Buffer
		_, err := got.ReadFrom(lineBreak)
		require.NoError(t, err)
		assert.Equal(t, want, got.String())
	}
}
