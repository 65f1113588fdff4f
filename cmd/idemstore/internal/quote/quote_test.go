package quote

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestKey(t *testing.T) {
	for key, want := range map[string]string{
		"acme/a%20b/": "acme/a%20b/",
		"Zürich":      "Zürich",
		"a b$":        "'a b$'",
		"a\nb%":       "esc:a%0Ab%25",
		"-n":          "esc:-n",
		"esc:a":       "esc:esc:a",
	} {
		assert.Equal(t, want, Key(key))
	}
	_, err := ParseKey("esc:100%")
	assert.ErrorContains(t, err, "percent-encoded")
}

func FuzzKeyArgument(f *testing.F) {
	for _, key := range []string{"a", "esc:", "%41", "\x00\xff", "it's +", "\u202e"} {
		f.Add(key)
	}
	f.Fuzz(func(t *testing.T, key string) {
		arg := KeyArgument(key)
		require.False(t, strings.ContainsFunc(arg, func(r rune) bool { return !Printable(r) }))
		back, err := ParseKey(arg)
		require.NoError(t, err)
		require.Equal(t, key, back)
	})
}

func TestItem(t *testing.T) {
	for item, want := range map[string]string{
		"INV/7":      "INV/7",
		"O'Brien 2":  `"O'Brien 2"`,
		"it's $5":    `'it'\''s $5'`,
		`"A, Inc",7`: `'"A, Inc",7'`,
		"-5":         "esc:-5",
	} {
		assert.Equal(t, want, Item(item))
	}
}
