package conformance

import (
	"bytes"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

var limitCases = []testCase{
	{"KeysAndStepNamesAreAnyBytes", testKeysAreAnyBytes},
	{"TheLargestResultIsKept", testLargestResult},
	{"ALargerResultIsDroppedButDone", testResultOverTheLimit},
	{"BadKeysAndTTLsAreRefused", testBadKeysAndTTLs},
}

// noise returns bytes that do not compress.
func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // never fails
	return data
}

func testKeysAreAnyBytes(t *testing.T, f *fixture) {
	keys := []string{
		"k", "K", "k ", "k\x00", "\x00", "\xff\xfe", "\u00e9", "e\u0301", `'"\`, `\x6b`, "NULL", "{a,b}", "%", "_",
		string(noise(idemstore.MaxKeySize)),
	}
	s, peer := f.openPair()
	for _, key := range keys {
		c := begin(t, s, key)
		finishStep(t, c, key, key)
		require.NoError(t, c.Abort())
	}
	for _, key := range keys {
		c := begin(t, peer, key)
		requireSkipped(t, c, key, key)
		require.NoError(t, c.Complete([]byte(key)))
	}
	for _, key := range keys {
		rec := get(t, s, key)
		assert.Equal(t, key, string(rec.Result))
		assert.Equal(t, []string{key}, rec.Steps)

		var withPrefix []string
		for _, other := range keys {
			if strings.HasPrefix(other, key) {
				withPrefix = append(withPrefix, other)
			}
		}
		assert.ElementsMatch(t, withPrefix, listKeys(t, s, idemstore.Filter{Prefix: key}))
	}
}

func testLargestResult(t *testing.T, f *fixture) {
	s, peer := f.openPair()
	require.Equal(t, 4<<20, s.MaxResultSize())
	result := noise(s.MaxResultSize())
	require.NoError(t, begin(t, s, "k").Complete(result))
	assert.True(t, bytes.Equal(result, refused(t, peer, "k", idemstore.ErrCompleted).Result))
}

func testResultOverTheLimit(t *testing.T, f *fixture) {
	s := f.openWith(idemstore.Options{MaxResultSize: 4})
	complete(t, s, "fits", "1234")
	complete(t, s, "empty", "")
	for _, key := range []string{"fits", "empty"} {
		_, rec, err := s.Begin(bg, key)
		require.ErrorIs(t, err, idemstore.ErrCompleted)
		require.NotErrorIs(t, err, idemstore.ErrResultDropped)
		assert.False(t, rec.ResultDropped)
	}

	require.ErrorIs(t, begin(t, s, "completed").Complete([]byte("12345")), idemstore.ErrResultDropped)
	require.NoError(t, begin(t, s, "resolved").Abandon())
	require.ErrorIs(t, s.Resolve(bg, "resolved", []byte("12345")), idemstore.ErrResultDropped)
	for _, key := range []string{"completed", "resolved"} {
		_, rec, err := s.Begin(bg, key)
		require.ErrorIs(t, err, idemstore.ErrCompleted)
		require.ErrorIs(t, err, idemstore.ErrResultDropped)
		assert.True(t, rec.ResultDropped)
		assert.Nil(t, rec.Result)
	}
}

func testBadKeysAndTTLs(t *testing.T, f *fixture) {
	s := f.open()
	for key, cause := range map[string]string{"": "empty", strings.Repeat("k", 1025): "1025 bytes"} {
		_, _, beginErr := s.Begin(bg, key)
		_, getErr := s.Get(bg, key)
		for _, err := range []error{beginErr, getErr, s.Forget(bg, key), s.Resolve(bg, key, nil)} {
			require.ErrorIs(t, err, idemstore.ErrInvalidKey)
			require.ErrorContains(t, err, cause)
		}
	}
	for _, ttl := range []time.Duration{0, -1} {
		_, _, err := s.Begin(bg, "k", idemstore.WithTTL(ttl))
		require.ErrorContains(t, err, "TTL must be positive")
	}
	requireAbsent(t, s, "k")
	f.requireCommits(s, 0)
}
