package codec

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vmihailenco/msgpack/v5"
)

var bodies = []Body{
	{TTL: time.Hour, Started: time.Unix(5, 6), Attempts: 1, Result: []byte("result")},
	{Started: time.Unix(-5, 0), Result: []byte{}, Fingerprint: []byte("sum")},
	{Started: time.Unix(1<<40, 0), Dropped: true, Steps: []string{"a", "\xff"}},
	{Started: time.Unix(0, 0), Owner: Owner{Store: 1 << 63, Claim: 9}},
}

func TestBodyRoundTrip(t *testing.T) {
	for _, want := range bodies {
		var got Body
		require.NoError(t, got.Decode(want.Encode()))
		assert.Equal(t, want, got)
	}
}

func TestFieldsOfALaterVersionAreIgnored(t *testing.T) {
	data, err := msgpack.Marshal([]any{60, 5, 6, 2, []byte("r"), nil, false, []string{"a"}, 7, 8, []byte(nil), "new", []int{1}})
	require.NoError(t, err)
	var got Body
	require.NoError(t, got.Decode(data))
	assert.Equal(t, Body{TTL: 60, Started: time.Unix(5, 6), Attempts: 2, Result: []byte("r"), Steps: []string{"a"}, Owner: Owner{7, 8}}, got)
}

func TestClaimedLengthsAreNotAllocated(t *testing.T) {
	hugeResult := []byte{0x95, 0, 0, 0, 0, 0xc6, 0x7f, 0xff, 0xff, 0xff}
	hugeSteps := []byte{0x98, 0, 0, 0, 0, 0xc0, 0xc0, 0xc2, 0xdd, 0x7f, 0xff, 0xff, 0xff}
	for _, data := range [][]byte{hugeResult, hugeSteps} {
		var b Body
		require.Error(t, b.Decode(data))
		assert.LessOrEqual(t, cap(b.Result)+cap(b.Steps), len(data))
	}
}

func FuzzDecode(f *testing.F) {
	for _, b := range bodies {
		f.Add(b.Encode())
	}
	f.Add((&Step{Name: "pay", Value: []byte{1}}).Encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		var body, bodyAgain Body
		if body.Decode(data) == nil {
			require.NoError(t, bodyAgain.Decode(body.Encode()))
			require.Equal(t, body, bodyAgain)
		}
		var step, stepAgain Step
		if step.Decode(data) == nil {
			require.NoError(t, stepAgain.Decode(step.Encode()))
			require.Equal(t, step, stepAgain)
		}
	})
}
