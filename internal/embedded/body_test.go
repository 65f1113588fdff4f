package embedded

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/idemstore/idemstore/internal/backend"
)

var sampleBodies = []backend.Content{
	{TTL: time.Hour, StartedAt: time.Unix(5, 6), Attempts: 1},
	{TTL: backend.Forever, StartedAt: time.Unix(-5, 0), Attempts: 3, Fingerprint: []byte("sum"), Note: []byte("note")},
	{State: backend.Completed, StartedAt: time.Unix(1<<40, 1), Result: []byte{}, ResultDropped: true, StepNames: []string{"a", "b"}},
}

func TestBodiesComeBackAsTheyWere(t *testing.T) {
	for _, want := range sampleBodies {
		wantToken := backend.Token{Owner: 7, Serial: 8}
		got, token, err := decodeBody(encodeBody(&want, wantToken))
		require.NoError(t, err)
		if want.State == backend.Completed {
			wantToken = backend.Token{}
		}
		got.State = want.State
		assert.Equal(t, want, got)
		assert.Equal(t, wantToken, token)
	}
}

func TestFieldsOfALaterVersionAreIgnored(t *testing.T) {
	data, err := msgpack.Marshal([]any{60, 5, 6, 2, []byte("r"), nil, false, []string{"a"}, 7, 8, nil, "new", []int{1}})
	require.NoError(t, err)
	got, token, err := decodeBody(data)
	require.NoError(t, err)
	assert.Equal(t, backend.Content{TTL: 60, StartedAt: time.Unix(5, 6), Attempts: 2, Result: []byte("r"), StepNames: []string{"a"}}, got)
	assert.Equal(t, backend.Token{Owner: 7, Serial: 8}, token)
}

func TestClaimedLengthsAreNotAllocated(t *testing.T) {
	hugeResult := []byte{0x95, 0, 0, 0, 0, 0xc6, 0x7f, 0xff, 0xff, 0xff}
	hugeSteps := []byte{0x98, 0, 0, 0, 0, 0xc0, 0xc0, 0xc2, 0xdd, 0x7f, 0xff, 0xff, 0xff}
	for _, data := range [][]byte{hugeResult, hugeSteps} {
		c, _, err := decodeBody(data)
		require.Error(t, err)
		assert.LessOrEqual(t, cap(c.Result)+cap(c.StepNames), len(data))
	}
}

func FuzzBodyAndStep(f *testing.F) {
	for _, c := range sampleBodies {
		f.Add(encodeBody(&c, backend.Token{Owner: 1, Serial: 2}))
	}
	f.Add(encodeStep(backend.Step{Name: "name", Value: []byte("value"), ValueDropped: true}))
	f.Add([]byte("\x95\x01\x01\x01\x01\xc6\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if c, _, err := decodeBody(data); err == nil {
			c.State = backend.Completed
			again, _, err := decodeBody(encodeBody(&c, backend.Token{}))
			require.NoError(t, err)
			again.State = c.State
			require.Equal(t, c, again)
		}
		if step, err := decodeStep(data); err == nil {
			again, err := decodeStep(encodeStep(step))
			require.NoError(t, err)
			require.Equal(t, step, again)
		}
	})
}
