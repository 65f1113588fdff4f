package values_test

import (
	"encoding/json"
	"math"
	"math/big"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vmihailenco/msgpack/v5"
	"pgregory.net/rapid"

	"github.com/idemstore/idemstore/internal/values"
)

var builtIn = []values.Codec{values.Msgpack{}, values.JSON{}}

// reread stores v with c, and reads it as a T.
func reread[T, Stored any](t require.TestingT, c values.Codec, v Stored) (T, error) {
	data, err := values.Encode(c, &v, limit)
	require.NoError(t, err)
	return values.Decode[T](data)
}

func misfits[T, Stored any](t *testing.T, v Stored, message string) {
	t.Helper()
	for _, c := range builtIn {
		got, err := reread[T](t, c, v)
		assert.ErrorContains(t, err, message, c.Name())
		assert.Zero(t, got, c.Name())
	}
}

func fits[T, Stored any](t *testing.T, v Stored, want T) {
	t.Helper()
	for _, c := range builtIn {
		got, err := reread[T](t, c, v)
		assert.NoError(t, err, c.Name())
		assert.Equal(t, want, got, c.Name())
	}
}

func TestAStoredValueMustFit(t *testing.T) {
	type renamed struct{ Title string }
	type embeds[T any] struct{ box[T] }
	misfits[int32](t, 3_000_000_000, "int32")
	misfits[uint64](t, -1, "uint64")
	misfits[int64](t, uint64(math.MaxInt64+1), "int64")
	misfits[time.Duration](t, uint64(math.MaxUint64), "Duration")
	misfits[float32](t, 1<<24+1, "float32")
	misfits[float32](t, 0.123456789012, "float32")
	misfits[float64](t, int64(1<<53+1), "float64")
	misfits[int](t, 1.5, "int")
	misfits[box[[]*int8]](t, boxed([]int{1, 128}), "V")
	misfits[embeds[int8]](t, boxed(128), "V")
	misfits[tuple[int8]](t, tuple[int]{N: 128}, "N")
	misfits[map[int8]int](t, map[int]int{256: 1}, "int8")
	misfits[map[string]uint8](t, map[string]int{"a": 256}, "uint8")
	misfits[struct {
		N int32 `msgpack:",omitempty"`
	}](t, struct{ N int64 }{1 << 32}, "int32")
	misfits[struct {
		M Multi
		N int8
	}](t, struct {
		M Multi
		N int
	}{N: 128}, "int8")

	for _, text := range []string{"", `"`, `\`, `\"}`, `a\\`} {
		misfits[struct {
			S string
			A [1]int
		}](t, map[string]any{"": text, "A": []int{1, 2}, "S": text}, "has 2 elements")
	}

	misfits[renamed](t, Base{"a"}, "no field in common")
	misfits[*renamed](t, Base{}, "no field in common")
	misfits[box[[]renamed]](t, boxed([]Base{{"a"}}), "field V[0] has no field in common")
	misfits[map[string]renamed](t, map[string]Base{"k": {"a"}}, `element ["k"] has no field in common`)
	misfits[[3]int](t, []int{1, 2}, "has 2 elements")
	misfits[[1]int](t, []int{1, 2}, "has 2 elements")
	misfits[[16]byte](t, [8]byte{1}, "has 8 elements")
	misfits[Base](t, "text", "Base")
	misfits[Base](t, []int{}, "Base")

	_, err := reread[any](t, values.JSON{}, int64(1<<53+1))
	assert.ErrorContains(t, err, "cannot hold")
}

func TestATypeMayChangeWhereNothingIsMisread(t *testing.T) {
	type grown struct {
		Added int
		Name  string
	}
	type omitting struct {
		N int `msgpack:",omitempty" json:",omitempty"`
	}
	fits(t, Base{"a"}, grown{Name: "a"})
	fits(t, grown{1, "a"}, Base{"a"})
	fits(t, Base{"a"}, struct{ Base }{Base{"a"}})
	fits(t, Base{"a"}, struct{}{})
	fits(t, Base{"a"}, map[string]string{"Name": "a"})
	fits(t, map[string]string{"Name": "a", "\n\"": "}"}, Base{"a"})
	fits(t, omitting{}, Base{})
	fits(t, (*Base)(nil), Base{})
	fits(t, int64(-128), int8(-128))
	fits(t, int64(math.MinInt64), int64(math.MinInt64))
	fits(t, int64(1<<60), float64(1<<60))
	fits(t, float32(0.1), float32(0.1))
	fits(t, Base{"a"}, struct {
		Title string `msgpack:"title,alias:Name" json:"NAME"`
	}{"a"})
}

func TestAnIntegerIsReadExactlyOrNotAtAll(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.Int64().Draw(t, "n")
		c := rapid.SampledFrom(builtIn).Draw(t, "codec")
		readsExactly[int8](t, c, n, n >= math.MinInt8 && n <= math.MaxInt8)
		readsExactly[int32](t, c, n, n >= math.MinInt32 && n <= math.MaxInt32)
		readsExactly[uint16](t, c, n, n >= 0 && n <= math.MaxUint16)
		readsExactly[uint64](t, c, n, n >= 0)
		_, accuracy := new(big.Float).SetInt64(n).Float64()
		readsExactly[float64](t, values.Msgpack{}, n, accuracy == big.Exact)
	})
}

func readsExactly[T int8 | int32 | uint16 | uint64 | float64](t *rapid.T, c values.Codec, n int64, fits bool) {
	// msgpack writes an int64 in full, and an int in its shortest form.
	stored := []any{n}
	if int64(int(n)) == n {
		stored = append(stored, int(n))
	}
	for _, v := range stored {
		payload, err := c.Marshal(v)
		require.NoError(t, err)
		var got T
		err = c.Unmarshal(payload, &got)
		require.Equal(t, fits, err == nil, "%T: %v", got, err)
		if fits {
			require.Equal(t, n, int64(got))
		}
	}
}

func TestBytesThatAreNotOneValueAreAnError(t *testing.T) {
	for data, message := range map[string]string{
		"":                     "cut short",
		"123":                  "2 more bytes",
		`{"a":1}`:              "more bytes",
		"\xdd\xff\xff\xff\xff": "cut short",
		"\xc1":                 "names no other codec",
		"\xc1\x09json":         "names no other codec",
		"\xc1\x04cbor1":        `needs the codec "cbor"`,
	} {
		_, err := values.Decode[any]([]byte(data))
		assert.ErrorContains(t, err, message, "%q", data)
	}
}

// The release hands stored bytes straight to msgpack.
func TestMsgpackFailsOnAnotherCodecsValue(t *testing.T) {
	data, err := values.Encode(values.JSON{}, new(1), limit)
	require.NoError(t, err)
	for _, into := range []any{
		new(any), new(int), new(uint8), new(float64), new(bool), new(string), new([]byte), new([4]byte), new([]int),
		new(map[string]any), new(struct{}), new(*Base), new(time.Time), new(big.Int), new(error), new(msgpack.RawMessage),
	} {
		assert.Error(t, msgpack.Unmarshal(data, into), "%T", into)
	}
}

type sample struct {
	Base
	Ints   map[int16][]int64
	Floats [2]float32
	Double float64
	Bytes  []byte
	Words  map[string]*Base
	Count  uint64 `msgpack:"count,omitempty" json:"count,omitempty"`
}

// Encode does not try a plain type's values, so this does.
func TestEveryValueOfAPlainTypeReplays(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.Make[sample]().Draw(t, "value")
		for _, c := range builtIn {
			got, err := reread[sample](t, c, want)
			require.NoError(t, err)
			require.Equal(t, want, got)
		}
	})
}

func TestBadMsgpackCostsNoMoreWhenItIsReadAgain(t *testing.T) {
	claimsAGiB := []byte("\xc6\x40\x00\x00\x00")
	var before, after runtime.MemStats
	const reads = 25
	runtime.ReadMemStats(&before)
	for range reads {
		require.Error(t, values.Msgpack{}.Unmarshal(claimsAGiB, new(msgpack.RawMessage)))
	}
	runtime.ReadMemStats(&after)
	assert.Less(t, (after.TotalAlloc-before.TotalAlloc)/reads, uint64(16<<20))
}

// FuzzFit holds the readers of the fit checks against the real decoders: they must
// agree on where a value ends, and never panic.
func FuzzFit(f *testing.F) {
	for _, c := range builtIn {
		data, err := c.Marshal(sample{Ints: map[int16][]int64{1: {-2}}, Words: map[string]*Base{`"`: {"\\"}}})
		require.NoError(f, err)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		_ = values.JSON{}.Unmarshal(data, new(sample))
		require.Equal(t, json.Valid(data), values.JSON{}.Unmarshal(data, new(json.RawMessage)) == nil)

		var raw msgpack.RawMessage
		if (values.Msgpack{}).Unmarshal(data, &raw) == nil && raw != nil {
			require.Equal(t, data, []byte(raw))
			_ = values.Msgpack{}.Unmarshal(data, new(sample))
		}
	})
}
