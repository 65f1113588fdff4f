package rows

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestIDSpelling(t *testing.T) {
	for spelling, id := range map[string]ID{
		`a,"b"`:       {`a,"b"`},
		`acme,007`:    {"acme", "007"},
		`"a,b",c`:     {"a,b", "c"},
		`a,"b,c"`:     {"a", "b,c"},
		`"5""",x y,z`: {`5"`, "x y", "z"},
		"\"a\nb\",c":  {"a\nb", "c"},
	} {
		assert.Equal(t, spelling, id.String())
		parsed, err := ParseID(spelling, len(id))
		require.NoError(t, err)
		assert.Equal(t, id, parsed)
	}
}

func TestATypedIDIsTrimmed(t *testing.T) {
	id, err := ParseID(` acme , "b,c" `, 2)
	require.NoError(t, err)
	assert.Equal(t, ID{"acme", "b,c"}, id)
}

func TestAMistypedIDIsRefused(t *testing.T) {
	for _, text := range []string{"", "a", "a,", "a,b,c", `"a,b`, "a,b\nc,d"} {
		_, err := ParseID(text, 2)
		assert.Error(t, err, text)
	}
	_, err := ParseID(" ", 1)
	assert.ErrorContains(t, err, "empty")
}
