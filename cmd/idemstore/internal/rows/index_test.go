package rows

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// indexOf puts the ids on lines 1, 2 and so on.
func indexOf(t *testing.T, ids ...ID) *Index {
	var index Index
	for i, id := range ids {
		first, err := index.Add(Row{Line: i + 1, ID: id}, []byte("pay"))
		require.NoError(t, err)
		require.True(t, first)
	}
	return &index
}

func TestARepeatedIDNeedsTheSameCommand(t *testing.T) {
	index := indexOf(t, ID{"A"}, ID{"B"})
	first, err := index.Add(Row{Line: 5, ID: ID{"B"}}, []byte("pay"))
	require.NoError(t, err)
	assert.False(t, first)

	_, err = index.Add(Row{Line: 9, ID: ID{"B"}}, []byte("pay more"))
	assert.ErrorContains(t, err, `line 9: the id "B" is on line 2 too`)
}

func TestTheIndexKeepsEveryIDApart(t *testing.T) {
	long := strings.Repeat("x", 10_000)
	ids := []ID{{"a,b", "c"}, {"a", "b,c"}, {"ab", "c"}, {"a", "bc"}, {long, "1"}, {long, "2"}}
	for i := range 3 * entriesPerBlock {
		ids = append(ids, ID{"n", strconv.Itoa(i)})
	}
	index := indexOf(t, ids...)
	for i, id := range ids {
		line, _ := index.Line(id)
		require.Equal(t, i+1, line)
	}
	for _, index := range []*Index{index, {}} {
		_, ok := index.Line(ID{"n", "01"})
		assert.False(t, ok)
	}
}

func TestAlteredIDs(t *testing.T) {
	for _, c := range []struct {
		finished ID
		list     []ID
		want     ID
	}{
		{ID{"007"}, []ID{{"7"}}, ID{"7"}},
		{ID{"000"}, []ID{{"0"}}, ID{"0"}},
		{ID{"007"}, []ID{{"7"}, {"007"}}, nil},
		{ID{"007"}, []ID{{"8"}}, nil},
		{ID{"7"}, []ID{{"007"}}, nil},
		{ID{"0A"}, []ID{{"A"}}, nil},
		{ID{"01", "007"}, []ID{{"1", "7"}}, ID{"1", "7"}},
		{ID{"01", "007"}, []ID{{"01", "7"}}, ID{"01", "7"}},
		{ID{"a", "007"}, []ID{{"b", "7"}}, nil},
		{ID{"12345678901234567"}, []ID{{"12345678901234500"}}, ID{"12345678901234500"}},
		{ID{"012345678901234567"}, []ID{{"12345678901234567"}}, ID{"12345678901234567"}},
		{ID{"12"}, []ID{{"12.0"}}, ID{"12.0"}},
		{ID{"10.0"}, []ID{{"10"}}, ID{"10"}},
		{ID{"2026.10"}, []ID{{"2026.1"}}, ID{"2026.1"}},
		{ID{"00,50"}, []ID{{"0,5"}}, ID{"0,5"}},
		{ID{"2026.1"}, []ID{{"2026.10"}}, nil},
		{ID{"007", "2026-03-01"}, []ID{{"7", "3/1/2026"}}, ID{"7", "3/1/2026"}},
		{ID{"2026-11-11"}, []ID{{"11.11.2026"}}, ID{"11.11.2026"}},
		{ID{"2026-11-11"}, []ID{{"11/11/2026"}}, ID{"11/11/2026"}},
		{ID{"2026-03-01"}, []ID{{"3/2/2026"}}, nil},
	} {
		var want []Alteration
		if c.want != nil {
			want = []Alteration{{1, c.want, c.finished}}
		}
		assert.Equal(t, want, indexOf(t, c.list...).Altered(c.finished), c.finished)
	}
	assert.ErrorContains(t, Alteration{4, ID{"7"}, ID{"007"}}.Err(), `line 4: the id "7" looks like "007"`)
}
