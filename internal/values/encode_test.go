package values_test

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"math/big"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/idemstore/idemstore/internal/values"
)

const limit = 4 << 20

// kept is the outcome of a value that is stored. Any other is part of the message.
const kept = ""

// expect checks what becomes of v under each built-in codec.
func expect[T any](t *testing.T, v T, asMsgpack, asJSON string) {
	t.Helper()
	expectOf(t, values.Msgpack{}, &v, asMsgpack)
	expectOf(t, values.JSON{}, &v, asJSON)
}

func expectOf[T any](t *testing.T, c values.Codec, v *T, outcome string) {
	t.Helper()
	data, err := values.Encode(c, v, limit)
	if outcome != kept {
		assert.ErrorContains(t, err, outcome, c.Name())
		assert.ErrorContains(t, err, "Codec", c.Name())
		return
	}
	if assert.NoError(t, err, c.Name()) {
		_, err = values.Decode[T](data, c)
		assert.NoError(t, err, c.Name())
	}
}

var noon = time.Date(2026, 3, 1, 12, 0, 0, 7, time.FixedZone("", 3600))

func TestAValueThatWouldChangeIsNamed(t *testing.T) {
	expect(t, boxed(Money{5}), "field V is a values_test.Money, whose unexported field cents", kept)
	expect(t, boxed(Price{"EUR", 5}), "field V is a values_test.Price", kept)
	expect(t, boxed([]map[string]*Money{nil, {"a": {5}}}), `field V[1]["a"] is`, kept)
	expect(t, []Entity{{1, Money{5}}}, "element [0].Total is", kept)
	expect(t, boxed(Date(noon)), "field V is a values_test.Date", "field V is a values_test.Date")
	expect(t, boxed(Day(noon)), "another instant", "another instant")
	expect(t, boxed(Card{"4242"}), "field V is", "field V is")
	expect(t, boxed(new([]int)), "field V would replay as nil", "field V would replay as nil")
	expect(t, boxed("\xff"), kept, "field V would replay with another value")
	expect(t, boxed(map[string]int{"\xff": 1}), kept, "has a key that would not replay")
	expect(t, boxed(time.Date(1890, 1, 1, 0, 0, 0, 0, time.FixedZone("LMT", 561))), kept, "another instant")
	expect(t, boxed[error](&Declined{51}), "field V holds a values_test.Declined", "field V holds")
	expect(t, boxed(fmt.Errorf("pay: %w", &Declined{51})), "field V", "field V")

	counter := new(atomic.Int64)
	counter.Store(3)
	expect(t, boxed(counter), "field V is a atomic.Int64", "field V is a atomic.Int64")

	expect(t, struct {
		N Small `msgpack:",omitempty" json:",omitzero"`
	}{5}, "field N", "field N")
	expect(t, struct {
		V any `msgpack:",omitempty"`
	}{0}, "field V would replay as nil", kept)
	expect(t, boxed(json.Number("")), kept, "field V")
}

// amount has nothing that a codec stores, and a Cmp that ignores its currency.
type amount struct {
	cents    int64
	currency string
}

func (a amount) Cmp(b amount) int { return cmp.Compare(a.cents, b.cents) }

func TestCmpDoesNotExcuseAValueOfWhichNothingIsKept(t *testing.T) {
	expect(t, boxed(amount{0, "EUR"}), "unexported field currency", "unexported field currency")
}

// shortID stores only its first byte.
type shortID [2]byte

func (id shortID) MarshalText() ([]byte, error) { return id[:1], nil }

func (id *shortID) UnmarshalText(text []byte) error {
	copy(id[:], text)
	return nil
}

func TestEveryByteOfAnArrayMustReplay(t *testing.T) {
	expect(t, boxed(shortID{'a', 0}), kept, kept)
	expect(t, boxed(shortID{'a', 'b'}), "field V would replay", "field V would replay")
	expect(t, map[int]shortID{1: {'a', 'b'}}, "element [1] would replay", "element [1] would replay")
}

func TestBytesInsideAnyMustNotLoseTheirMeaning(t *testing.T) {
	expect(t, boxed[any](shortID{'a'}), "field V holds a values_test.shortID", "field V holds a values_test.shortID")
	expect(t, map[string]any{"ip": net.IPv4(10, 0, 0, 1)}, `element ["ip"] holds a net.IP`, `element ["ip"] holds a net.IP`)
	expect(t, boxed[any](json.RawMessage(`{"a":1}`)), "field V holds a json.RawMessage", kept)
	expect(t, boxed[any]([4]byte{1}), kept, kept)
	expect(t, boxed[any](boxed(net.IPv4(10, 0, 0, 1))), kept, kept)
}

func TestEmbeddingThatWouldChangeAValueIsNamed(t *testing.T) {
	expect(t, struct {
		*Base
		N int
	}{N: 1}, "field Base is nil", kept)
	expect(t, struct {
		Base
		Name string
	}{Base{"inner"}, "outer"}, "field Base.Name", "field Base.Name")
	expect(t, struct {
		Base
		Other
	}{Base{"a"}, Other{"b"}}, kept, "field Base.Name")
	expect(t, struct {
		time.Time
		Amount int
	}{noon, 5}, "field Amount", "field Amount")
	expect(t, struct {
		Money
		Note string
	}{Money{5}, "n"}, "field Money", "field Note")
	expect(t, struct{ *base }{&base{"a"}}, "field base", "field base")
	expect(t, struct {
		A int `msgpack:"n"`
		B int `msgpack:"n"`
	}{1, 2}, "field A", kept)
}

func TestAValueThatCannotBeEncodedOrDecodedIsNamed(t *testing.T) {
	expect(t, boxed[fmt.Stringer](time.Second), "field V holds a time.Duration behind", "field V holds a time.Duration behind")
	expect(t, boxed([]Level{1}), "field V[0] could not be decoded", "field V[0] could not be decoded")
	expect(t, boxed[any](map[string]any{"m": map[int]int{1: 2}}), `field V["m"] could not be decoded`, `field V["m"][1] has a key`)
	expect(t, boxed(boxed[any](func() {})), "field V.V cannot be encoded", "field V.V cannot be encoded")
	expect(t, boxed(Panicky{}), "field V cannot be encoded (panic: boom)", "field V cannot be encoded (panic: boom)")
	expect(t, boxed(math.NaN()), kept, "field V cannot be encoded")

	cycle := &node{}
	cycle.Next = cycle
	expect(t, cycle, "field Next cannot be encoded (it contains itself", "field Next")
}

func TestOrdinaryValuesAreKept(t *testing.T) {
	expect(t, boxed[io.Reader](nil), kept, kept)
	expect(t, boxed(Money{}), kept, kept)
	expect(t, boxed(Cached{noon, "warm"}), kept, kept)
	expect(t, boxed([]time.Time{{}, time.Now(), noon}), kept, kept)
	expect(t, boxed(Day(time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC))), kept, kept)
	expect(t, boxed([]*big.Int{nil, {}, big.NewInt(0), new(big.Int).Lsh(big.NewInt(-1), 200)}), kept, kept)
	expect(t, boxed([]*big.Rat{{}, big.NewRat(4, 2), big.NewRat(1, 3)}), kept, kept)
	expect(t, boxed([]net.IP{nil, {10, 0, 0, 1}}), kept, kept)
	expect(t, boxed([]netip.Addr{{}, netip.MustParseAddr("fe80::1%eth0")}), kept, kept)
	expect(t, boxed((&url.URL{Scheme: "https", Host: "pay.example"}).JoinPath("charges")), kept, kept)
	expect(t, boxed(regexp.MustCompile(`a+(b|c)`)), kept, kept)
	expect(t, boxed([]json.RawMessage{nil, []byte(`{ "a": "<" }`)}), kept, kept)
	expect(t, boxed(&Lazy{text: "a"}), kept, kept)
	expect(t, boxed(newRing(3)), kept, kept)
	expect(t, boxed([]Multi{{1, 2}, {3, 4}}), kept, kept)
	expect(t, boxed(Registered{3}), kept, "field V")
	expect(t, boxed(map[time.Time]any{noon: 1, time.Now(): 2}), kept, kept)
	expect(t, boxed(map[any]any{1: 1, 300: 2, "1": 3}), kept, "field V")
	expect(t, boxed(map[float64]any{math.NaN(): math.NaN()}), kept, "field V")
	expect(t, boxed(fmt.Errorf("pay: %w", errors.Join(io.EOF))), kept, "field V")
	expect(t, tuple[int]{Base: Base{"a"}, N: 1}, kept, kept)
	expect(t, struct{}{}, kept, kept)
	expect(t, (*Base)(nil), kept, kept)

	type busy struct {
		sync.Mutex
		base
		helpers
		Lock    *sync.RWMutex
		Skipped Money          `msgpack:"-" json:"-"`
		List    []int          `msgpack:",omitempty" json:",omitempty"`
		Map     map[string]int `msgpack:",omitempty" json:",omitempty"`
		cache   map[string]int
	}
	v := &busy{
		base: base{"a"}, helpers: helpers{1}, Lock: new(sync.RWMutex), Skipped: Money{1},
		List: []int{}, Map: map[string]int{}, cache: map[string]int{"a": 1},
	}
	v.Mutex.Lock()
	v.Lock.Lock()
	expect(t, v, kept, kept)

	var list *node
	for n := range 5000 {
		list = &node{n, list}
	}
	expect(t, list, kept, kept)
}

func TestInsideAnInterfaceOnlyTheTypeMayChange(t *testing.T) {
	type tagged struct {
		*Other
		Nested  Base `msgpack:"nested" json:"nested"`
		Empty   int  `msgpack:",omitempty" json:",omitempty"`
		Quoted  int  `json:",string"`
		At      time.Time
		Bytes   []byte
		Big     *big.Int
		Printer fmt.Stringer
		private int
	}
	for _, v := range []any{
		nil, 1, -1, 300, uint64(1 << 53), 0.1, float32(0.1), time.Second, json.Number("0.10"), "a", true,
		(*Base)(nil), []int(nil), []int{}, map[int]int{}, []string{"a"}, [2]int{1, 2}, &Base{"a"}, struct{}{},
		map[string][]Base{"a": {{"b"}}}, tuple[int]{Base: Base{"a"}, N: 1},
		tagged{Nested: Base{"a"}, Quoted: 2, At: noon, Bytes: []byte{1}, Big: big.NewInt(5), Printer: time.Second, private: 1},
		tagged{Other: &Other{"a"}},
	} {
		t.Run(fmt.Sprintf("%T", v), func(t *testing.T) {
			expect(t, v, kept, kept)
			expect(t, map[string]any{"v": v}, kept, kept)
		})
	}
	expect[any](t, int64(1<<53+1), kept, "the value")
	expect[any](t, uint64(math.MaxUint64), kept, "the value")
	expect[any](t, noon, kept, "would replay as a string")
	expect[any](t, []byte{1}, kept, "would replay as a string")
	expect[any](t, big.NewInt(5), "would replay as a []uint8", kept)
	expect[any](t, boxed(Money{5}), "field V is a values_test.Money", kept)
	expect[any](t, boxed(Price{"EUR", 5}), "field V is a values_test.Price", kept)
	expect[any](t, boxed(Date(noon)), "field V", "field V")
	expect[any](t, io.EOF, "unexported field", "unexported field")
	expect[any](t, struct {
		Base
		Name string
	}{Base{"inner"}, "outer"}, "field Base.Name", "field Base.Name")
}

// foreign hides from the package which codec it is.
type foreign struct{ values.Codec }

func (foreign) Name() string { return "foreign" }

func TestACallersCodecIsHeldToTheSameRules(t *testing.T) {
	c := foreign{values.Msgpack{}}
	expectOf(t, c, new(boxed(Money{5})), "field V")
	expectOf(t, c, new(boxed(Level(1))), "could not be decoded")
	expectOf(t, c, new(boxed[any](boxed(noon))), kept)
	expectOf(t, c, &struct {
		ID      int
		Skipped int `msgpack:"-"`
	}{1, 2}, kept)
}

func TestAValueOverTheLimitIsRefused(t *testing.T) {
	for _, c := range []values.Codec{values.Msgpack{}, values.JSON{}} {
		_, err := values.Encode(c, new(strings.Repeat("a", 100)), 100)
		assert.ErrorContains(t, err, "over the limit of 100 bytes")
	}
}

func TestMsgpackValuesAreStoredAsTheLibraryWritesThem(t *testing.T) {
	v := boxed([]any{1, int64(1), "a", noon, Base{"b"}})
	got, err := values.Encode(values.Msgpack{}, &v, limit)
	require.NoError(t, err)
	want, err := msgpack.Marshal(&v)
	require.NoError(t, err)
	assert.Equal(t, want, got)
}

func TestOnlyATypeThatKeepsNothingIsRefusedBeforehand(t *testing.T) {
	require.ErrorContains(t, values.Storable[Money](values.Msgpack{}), "Codec")
	require.Error(t, values.Storable[chan int](values.JSON{}))
	require.Error(t, values.Storable[Date](values.JSON{}))
	require.NoError(t, values.Storable[Money](values.JSON{}))
	require.NoError(t, values.Storable[box[Money]](values.Msgpack{}))
	require.NoError(t, values.Storable[box[io.Reader]](values.Msgpack{}))
	require.NoError(t, values.Storable[io.Reader](foreign{}))
}

// A layer leads to the next in four ways, so n of them have 4ⁿ paths.
type layer[Next any] struct{ A, B, C, D *Next }

type fourLayers[Next any] = layer[layer[layer[layer[Next]]]]

type model struct {
	Total   Money
	Related *fourLayers[fourLayers[fourLayers[fourLayers[fourLayers[fourLayers[model]]]]]]
}

func TestTypesThatReferToEachOtherAreJudgedOnceEach(t *testing.T) {
	expect(t, model{}, kept, kept)
	expect(t, model{Total: Money{5}}, "field Total", kept)
}
