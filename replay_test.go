package idemstore_test

import (
	"bytes"
	"context"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/idemstore/idemstore"
)

func openForValues(t testing.TB, path string, opts idemstore.Options) *idemstore.Store {
	t.Helper()
	if path == "" {
		path = filepath.Join(t.TempDir(), "store.db")
	}
	s, err := idemstore.Open(path, &opts)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return s
}

// jsonMoney is lost by msgpack and kept by JSON.
type jsonMoney struct{ cents int64 }

func (m jsonMoney) MarshalJSON() ([]byte, error)     { return json.Marshal(m.cents) }
func (m *jsonMoney) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &m.cents) }

type moneyReceipt struct {
	ID    string
	Total jsonMoney
}

// gobCodec is a codec of the caller's. Its func makes it a type that == panics on.
type gobCodec struct{ onMarshal func(v any) }

func (gobCodec) Name() string { return "gob" }

func (c gobCodec) Marshal(v any) ([]byte, error) {
	if c.onMarshal != nil {
		c.onMarshal(v)
	}
	var out bytes.Buffer
	err := gob.NewEncoder(&out).Encode(v)
	return out.Bytes(), err
}

func (gobCodec) Unmarshal(data []byte, v any) error {
	return gob.NewDecoder(bytes.NewReader(data)).Decode(v)
}

// doValue runs a Do whose function returns v.
func doValue[T any](t *testing.T, s *idemstore.Store, key string, v T, opts ...idemstore.Option) (T, bool, error) {
	return idemstore.Do(t.Context(), s, key, func(context.Context, *idemstore.Claim) (T, error) { return v, nil }, opts...)
}

// replayValue runs a Do whose function must not run.
func replayValue[T any](t *testing.T, s *idemstore.Store, key string, opts ...idemstore.Option) (T, error) {
	v, replayed, err := idemstore.Do(t.Context(), s, key, func(context.Context, *idemstore.Claim) (v T, err error) {
		return v, errors.New("the work ran again")
	}, opts...)
	assert.True(t, replayed, "%v", err)
	return v, err
}

func TestEveryCallReplaysAnEqualValueOrSaysSo(t *testing.T) {
	type work = func() (moneyReceipt, error)
	calls := map[string]func(context.Context, *idemstore.Store, work, idemstore.Option) (moneyReceipt, error){
		"Do": func(ctx context.Context, s *idemstore.Store, charge work, opt idemstore.Option) (moneyReceipt, error) {
			v, _, err := idemstore.Do(ctx, s, "k", func(context.Context, *idemstore.Claim) (moneyReceipt, error) { return charge() }, opt)
			return v, err
		},
		"DoTx": func(ctx context.Context, s *idemstore.Store, charge work, opt idemstore.Option) (moneyReceipt, error) {
			v, _, err := idemstore.DoTx(ctx, s, "k", func(*idemstore.Tx) (moneyReceipt, error) { return charge() }, opt)
			return v, err
		},
		"CompleteTx": func(ctx context.Context, s *idemstore.Store, charge work, opt idemstore.Option) (moneyReceipt, error) {
			v, _, err := idemstore.Do(ctx, s, "k", func(_ context.Context, c *idemstore.Claim) (moneyReceipt, error) {
				return idemstore.CompleteTx(c, func(*idemstore.Tx) (moneyReceipt, error) { return charge() })
			}, opt)
			return v, err
		},
		"Step": func(ctx context.Context, s *idemstore.Store, charge work, opt idemstore.Option) (moneyReceipt, error) {
			c, _, err := s.Begin(ctx, "k", opt)
			if err != nil {
				return moneyReceipt{}, err
			}
			v, err := idemstore.Step(ctx, c, "pay", func(context.Context) (moneyReceipt, error) { return charge() })
			return v, errors.Join(err, c.Abort())
		},
	}
	want := moneyReceipt{"r1", jsonMoney{1999}}
	for name, call := range calls {
		for _, codec := range []idemstore.Codec{idemstore.Msgpack, idemstore.JSON} {
			t.Run(name+"/"+codec.Name(), func(t *testing.T) {
				s := openForValues(t, "", idemstore.Options{})
				charges := 0
				charge := func() (moneyReceipt, error) { charges++; return want, nil }

				first, firstErr := call(t.Context(), s, charge, idemstore.WithCodec(codec))
				again, againErr := call(t.Context(), s, charge, idemstore.WithCodec(codec))

				assert.Equal(t, 1, charges)
				assert.Equal(t, want, first)
				if codec == idemstore.JSON {
					require.NoError(t, errors.Join(firstErr, againErr))
					assert.Equal(t, want, again)
					return
				}
				require.ErrorIs(t, firstErr, idemstore.ErrResultDropped)
				require.ErrorIs(t, againErr, idemstore.ErrResultDropped)
				assert.ErrorContains(t, firstErr, "field Total")
				assert.ErrorContains(t, firstErr, "Codec")
				if name == "Step" {
					assert.ErrorContains(t, firstErr, "Resolve")
					assert.ErrorContains(t, againErr, "Resolve")
				}
			})
		}
	}
}

func TestAValueThatDoesNotFitIsAnErrorAndNoRerun(t *testing.T) {
	s := openForValues(t, "", idemstore.Options{})
	_, _, err := doValue(t, s, "k", int64(3_000_000_000))
	require.NoError(t, err)
	narrow, err := replayValue[int32](t, s, "k")
	require.ErrorContains(t, err, "int32 cannot hold")
	assert.Zero(t, narrow)
	wide, err := replayValue[uint32](t, s, "k")
	require.NoError(t, err)
	assert.EqualValues(t, uint32(3_000_000_000), wide)
}

func TestEachValueIsReadByTheCodecThatWroteIt(t *testing.T) {
	path := filepath.Join(t.TempDir(), "store.db")
	codecs := []idemstore.Codec{idemstore.Msgpack, idemstore.JSON, gobCodec{}}
	for _, codec := range codecs {
		s := openForValues(t, path, idemstore.Options{Codec: codec})
		_, _, err := doValue(t, s, codec.Name(), 49)
		require.NoError(t, errors.Join(err, s.Close()))
	}
	for _, byDefault := range codecs {
		s := openForValues(t, path, idemstore.Options{Codec: byDefault})
		for _, writer := range codecs {
			got, err := replayValue[int](t, s, writer.Name())
			if writer.Name() == "gob" && byDefault.Name() != "gob" {
				require.ErrorContains(t, err, `needs the codec "gob"`)
				got, err = replayValue[int](t, s, writer.Name(), idemstore.WithCodec(writer))
			}
			require.NoError(t, err)
			assert.Equal(t, 49, got)

			got, err = replayValue[int](t, s, "msgpack", idemstore.WithCodec(writer))
			require.NoError(t, err)
			assert.Equal(t, 49, got)
		}
		require.NoError(t, s.Close())
	}
}

func TestStoredBytesOfEachCodec(t *testing.T) {
	type line struct{ N int }
	s := openForValues(t, "", idemstore.Options{Codec: idemstore.JSON})
	for codec, want := range map[idemstore.Codec]string{
		idemstore.Msgpack: "\x81\xa1N\x07",
		idemstore.JSON:    "\xc1\x04json" + `{"N":7}`,
	} {
		_, _, err := doValue(t, s, codec.Name(), line{7}, idemstore.WithCodec(codec))
		require.NoError(t, err)
		rec, err := s.Get(t.Context(), codec.Name())
		require.NoError(t, err)
		assert.Equal(t, want, string(rec.Result))
	}
}

func TestResolveTakesMsgpackWhateverTheCodec(t *testing.T) {
	s := openForValues(t, "", idemstore.Options{Codec: idemstore.JSON})
	c, _, err := s.Begin(t.Context(), "k")
	require.NoError(t, err)
	require.NoError(t, c.Abandon())
	result, err := msgpack.Marshal(49) // the byte '1'
	require.NoError(t, err)
	require.NoError(t, s.Resolve(t.Context(), "k", result))
	got, err := replayValue[int](t, s, "k")
	require.NoError(t, err)
	assert.Equal(t, 49, got)
}

func TestACodecIsGivenAPointer(t *testing.T) {
	s := openForValues(t, "", idemstore.Options{})
	var given []string
	spy := gobCodec{onMarshal: func(v any) { given = append(given, fmt.Sprintf("%T", v)) }}
	_, _, err := doValue(t, s, "k", "paid", idemstore.WithCodec(spy))
	require.NoError(t, err)
	assert.Equal(t, []string{"*string"}, given)
}

type renamedCodec struct {
	idemstore.Codec
	name string
}

func (c renamedCodec) Name() string { return c.name }

func TestACodecWithoutAUsableNameIsRefusedBeforeTheWork(t *testing.T) {
	s := openForValues(t, "", idemstore.Options{})
	for _, name := range []string{"", strings.Repeat("n", 256)} {
		codec := renamedCodec{idemstore.JSON, name}
		_, err := idemstore.Open(filepath.Join(t.TempDir(), "store.db"), &idemstore.Options{Codec: codec})
		require.ErrorContains(t, err, "Options.Codec")
		_, _, err = doValue(t, s, "k", 1, idemstore.WithCodec(codec))
		require.ErrorContains(t, err, "WithCodec")
		_, err = s.Get(t.Context(), "k")
		require.ErrorIs(t, err, idemstore.ErrNotFound)
	}
}

func TestOptionsWithACodecCompare(t *testing.T) {
	seen := map[idemstore.Options]bool{{Codec: idemstore.JSON, Strict: true}: true}
	assert.True(t, seen[idemstore.Options{Codec: idemstore.JSON, Strict: true}])
	assert.False(t, seen[idemstore.Options{Codec: idemstore.Msgpack, Strict: true}])
}

func TestJSONKeepsATimesOffset(t *testing.T) {
	s := openForValues(t, "", idemstore.Options{Codec: idemstore.JSON})
	_, _, err := doValue(t, s, "k", time.Date(2026, 3, 1, 9, 0, 0, 5, time.FixedZone("", 5*3600+45*60)))
	require.NoError(t, err)
	got, err := replayValue[time.Time](t, s, "k")
	require.NoError(t, err)
	assert.Equal(t, "2026-03-01T09:00:00.000000005+05:45", got.Format(time.RFC3339Nano))
}

func TestDoReturnsWhatCompleteTxStored(t *testing.T) {
	s := openForValues(t, "", idemstore.Options{})
	late := errors.New("the mail was not sent")
	for key, fnErr := range map[string]error{"succeeds": nil, "fails afterwards": late} {
		first, _, err := idemstore.Do(t.Context(), s, key, func(_ context.Context, c *idemstore.Claim) (string, error) {
			_, err := idemstore.CompleteTx(c, func(*idemstore.Tx) (string, error) { return "stored", nil })
			require.NoError(t, err)
			return "returned", fnErr
		})
		require.Equal(t, fnErr, err)
		again, err := replayValue[string](t, s, key)
		require.NoError(t, err)
		assert.Equal(t, []string{"stored", "stored"}, []string{first, again})
	}

	_, _, err := idemstore.Do(t.Context(), s, "another type", func(_ context.Context, c *idemstore.Claim) (string, error) {
		n, err := idemstore.CompleteTx(c, func(*idemstore.Tx) (int, error) { return 7, nil })
		return strconv.Itoa(n), err
	})
	require.ErrorIs(t, err, idemstore.ErrResultDropped)

	_, _, err = idemstore.Do(t.Context(), s, "ignored", func(_ context.Context, c *idemstore.Claim) (moneyReceipt, error) {
		v, _ := idemstore.CompleteTx(c, func(*idemstore.Tx) (moneyReceipt, error) { return moneyReceipt{Total: jsonMoney{1}}, nil })
		return v, nil
	})
	require.ErrorIs(t, err, idemstore.ErrResultDropped)
}

func TestDoReturnsWhatItsFunctionGaveToComplete(t *testing.T) {
	s := openForValues(t, "", idemstore.Options{})
	for result, want := range map[string]string{"\xa6stored": "stored", "no value": "returned"} {
		first, _, err := idemstore.Do(t.Context(), s, want, func(_ context.Context, c *idemstore.Claim) (string, error) {
			buffer := []byte(result)
			defer clear(buffer)
			return "returned", c.Complete(buffer)
		})
		require.NoError(t, err)
		assert.Equal(t, want, first)
	}
}

// bytesCodec stores a []byte as it is, and copies nothing.
type bytesCodec struct{}

func (bytesCodec) Name() string                  { return "bytes" }
func (bytesCodec) Marshal(v any) ([]byte, error) { return *v.(*[]byte), nil }

func (bytesCodec) Unmarshal(data []byte, v any) error {
	*v.(*[]byte) = data
	return nil
}

func TestChangingAStepsValueChangesNoLaterReading(t *testing.T) {
	s := openForValues(t, "", idemstore.Options{Codec: bytesCodec{}})
	c, _, err := s.Begin(t.Context(), "k")
	require.NoError(t, err)
	value, err := idemstore.Step(t.Context(), c, "pay", func(context.Context) ([]byte, error) { return []byte("paid"), nil })
	require.NoError(t, err)
	for range 2 {
		clear(value)
		value, _, err = idemstore.StepValue[[]byte](c, "pay")
		require.NoError(t, err)
		assert.Equal(t, "paid", string(value))
	}
}

func TestAStepWhoseValueDoesNotFitIsNamed(t *testing.T) {
	s := openForValues(t, "", idemstore.Options{})
	c, _, err := s.Begin(t.Context(), "k")
	require.NoError(t, err)
	_, err = idemstore.Step(t.Context(), c, "pay", func(context.Context) (int, error) { return 300, nil })
	require.NoError(t, err)
	_, finished, err := idemstore.StepValue[int8](c, "pay")
	assert.True(t, finished)
	assert.ErrorContains(t, err, `step "pay"`)
}
