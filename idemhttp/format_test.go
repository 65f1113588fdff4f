package idemhttp

import (
	"encoding/hex"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore/internal/spool"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idemkey"
)

// The vectors in this file describe what lies in users' stores. Add to them; never change one.

const storedV1 = "idemhttp\x01" + "\xc9\x01" + "\x04gzip" +
	"\x03" + "\x08Location\x00\x01\x02/1\x00" + "\x04Vary\x01\x01a\x02\x01a\x01b\x00" + "\x01X\x01\x01y\x00\x01" +
	"\x01" + "\x0bTrailer:Sum\x00\x01\x01z\x00" +
	"\x03tea"

func TestStoredResponseVector(t *testing.T) {
	want := response{
		status: http.StatusCreated, acceptEncoding: "gzip", body: []byte("tea"),
		header: []change{
			{name: "Location", values: []string{"/1"}},
			{name: "Vary", outer: []string{"a"}, values: []string{"a", "b"}},
			{name: "X", outer: []string{"y"}, deleted: true},
		},
		trailer: []change{{name: "Trailer:Sum", values: []string{"z"}}},
	}
	assert.Equal(t, storedV1, string(want.encode()))
	got, err := decodeResponse([]byte(storedV1))
	require.NoError(t, err)
	assert.Equal(t, want, got)
}

func TestDamagedResponsesAreRefused(t *testing.T) {
	const head, huge = "idemhttp\x01\xc8\x01", "\xff\xff\xff\xff\xff\xff\xff\xff\x7f"
	damaged := []string{
		storedV1 + "x", head + huge, head + "\x00" + huge, head + "\x00\x01\x00" + huge, head + "\x00\x00\x00" + huge,
		"idemhttp\x01\x64\x00\x00\x00\x00", "idemhttp\x01\xe8\x07\x00\x00\x00\x00", // statuses 100 and 1000
	}
	for size := range len(storedV1) {
		damaged = append(damaged, storedV1[:size])
	}
	for _, stored := range damaged {
		_, err := decodeResponse([]byte(stored))
		assert.Error(t, err, "%q", stored)
	}
}

func FuzzStoredResponse(f *testing.F) {
	f.Add([]byte(storedV1))
	f.Add(response{status: http.StatusNoContent}.encode())
	f.Add(response{
		status: http.StatusOK, acceptEncoding: "gzip", body: []byte("\x1f\x8b\x08"),
		header: []change{{name: "Content-Encoding", values: []string{"gzip"}}},
	}.encode())
	f.Fuzz(func(t *testing.T, stored []byte) {
		resp, err := decodeResponse(stored)
		if err != nil {
			return
		}
		again, err := decodeResponse(resp.encode())
		require.NoError(t, err)
		require.Equal(t, resp, again)

		w := httptest.NewRecorder()
		w.Header().Set("Vary", "Origin")
		if problem := resp.replay(w, &http.Request{}); problem != nil {
			require.Contains(t, []*Problem{encodingUnacceptable, responseNotKept}, problem)
			return
		}
		require.Equal(t, resp.status, w.Code)
	})
}

func TestFingerprintVectors(t *testing.T) {
	const multipart = "--X\r\nB: 2\r\nA: 1\r\n\r\ntea\r\n" +
		"--X\r\nContent-Type: multipart/mixed; boundary=Y\r\n\r\n--Y\r\n\r\nmilk\r\n--Y--\r\n--X--\r\n"
	for want, c := range map[string]struct {
		contentType, body string
		opts              Options
	}{
		"733bf6fb1ceedcf4449c419d43cd5fd2b5dd5b93e84a661ff874a99dd0f333f0": {contentType: "text/plain", body: "tea"},
		"7b8e947257557cd9cf6384ff9b05c2f8b4348aa2951019e03db052fc5b180554": {contentType: "application/json", body: "[ true ]"},
		"130df6bb464cae32e3600935664ee61a10acdb94cd259a621648ed9c4717c149": {opts: Options{Fingerprint: func(*http.Request, []byte) []byte { return []byte("mine") }}},
		"16ee76e9d49379f9baba71af2988792cb899d440897894aa5246f5f58ecfd3d8": {contentType: "multipart/form-data; boundary=X", body: multipart},
	} {
		r := httptest.NewRequest(http.MethodPost, "/a%2Fb?x=1", nil)
		r.Header.Set("Content-Type", c.contentType)
		normal, literal, err := fingerprints(r, spool.Of([]byte(c.body)), &c.opts)
		require.NoError(t, err)
		assert.Equal(t, want, hex.EncodeToString(normal), c.contentType)
		assert.Equal(t, want, hex.EncodeToString(literal), c.contentType)
	}
}

func FuzzSortFields(f *testing.F) {
	for _, seed := range []string{"b=1&a=2&b=0", "&&b&%61=1&a+=2&a%20&=3&", "b=%&a", "b;a&a"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		sorted := string(sortFields([]byte(text)))
		want, err := url.ParseQuery(text)
		if err != nil {
			require.Equal(t, text, sorted)
			return
		}
		got, err := url.ParseQuery(sorted)
		require.NoError(t, err)
		require.Equal(t, want, got)
		var names []string
		for field := range strings.FieldsFuncSeq(sorted, func(r rune) bool { return r == '&' }) {
			escaped, _, _ := strings.Cut(field, "=")
			name, err := url.QueryUnescape(escaped)
			require.NoError(t, err)
			names = append(names, name)
		}
		require.True(t, slices.IsSorted(names), "%q", names)
	})
}

func TestDocsGiveEveryProblem(t *testing.T) {
	docs, err := os.ReadFile("../docs/http.md")
	require.NoError(t, err)
	for _, p := range []*Problem{
		keyMissing, keyInvalid, keyRefused, ttlInvalid, bodyUnreadable, scopeMissing, encodingUnacceptable, bodyTimeout,
		inProgress, duplicate, responseNotKept, bodyTooLarge, keyReused, outcomeUnknown, bodyConsumed, noteTooLarge, storeUnavailable,
	} {
		row := fmt.Sprintf("| %d | `%s` | %s |", p.Status, strings.TrimPrefix(p.Type, problemPrefix), p.Title)
		assert.True(t, strings.Contains(string(docs), row), row)
	}
}

func TestStoreKeyVectors(t *testing.T) {
	const hashed = "%sha256-69206a472a1f384259f2c387211f123d3cb308ec3c29c9892333814c3ebeba22/"
	a := strings.Repeat("a", 499)
	assert.Equal(t, "http/acme/order-17/", StoreKey("acme", "order-17"))
	assert.Equal(t, "http/acme/", StoreKey("acme", ""))
	assert.Equal(t, "http/a%2Fb/50%25%20off/", StoreKey("a/b", "50% off"))
	assert.Equal(t, "http/%00global/k/", StoreKey(Global(nil), "k"))
	assert.Equal(t, "http/"+a+"/"+a+"/", StoreKey(a, a))
	assert.Equal(t, "http/"+hashed+hashed, StoreKey(a+"a", a+"a"))
	assert.Equal(t, "http/acme/%payload-01ff/", derivedStoreKey("acme", []byte{1, 255}))
}

func TestStoreKeysAreDistinctAndFit(t *testing.T) {
	long := strings.Repeat("a", 500)
	digest := strings.Repeat("\xab", 32)
	texts := []string{
		"a", "b", "a/", "/a", "a/b", "a%2Fb", "\xff", long[1:], long, long + "a", strings.Repeat("é", 1<<16),
		strings.Repeat("/", 166), strings.Repeat("/", 167), strings.Repeat("\xff", 499),
		idemkey.Hash([]byte(long)), strings.TrimSuffix(keyPart(long), "/"), "%payload-" + hex.EncodeToString([]byte(digest)),
	}
	seen := map[string]bool{}
	for _, scope := range texts {
		keys := []string{derivedStoreKey(scope, []byte(digest))}
		for _, key := range texts {
			keys = append(keys, StoreKey(scope, key))
		}
		for _, key := range keys {
			require.False(t, seen[key], key)
			seen[key] = true
			require.LessOrEqual(t, len(key), idemstore.MaxKeySize)
			for _, other := range texts {
				require.Equal(t, other == scope, strings.HasPrefix(key, StoreKey(other, "")))
			}
		}
	}
}
