package values_test

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/vmihailenco/msgpack/v5"
)

// box puts a value in a field, beside other data.
type box[T any] struct {
	ID string
	V  T
}

func boxed[T any](v T) box[T] { return box[T]{"id", v} }

// Money has only private data, which its JSON methods keep.
type Money struct{ cents int64 }

func (m Money) MarshalJSON() ([]byte, error)     { return json.Marshal(m.cents) }
func (m *Money) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &m.cents) }

// Price has private data beside exported data, and shows both in JSON.
type Price struct {
	Currency string
	cents    int64
}

func (p Price) MarshalJSON() ([]byte, error) {
	return json.Marshal(fmt.Sprint(p.Currency, " ", p.cents))
}

func (p *Price) UnmarshalJSON(data []byte) error {
	_, err := fmt.Sscan(strings.Trim(string(data), `"`), &p.Currency, &p.cents)
	return err
}

// Cached has JSON methods, and a private field that they do not show.
type Cached struct {
	At    time.Time
	cache string
}

func (c Cached) MarshalJSON() ([]byte, error)     { return json.Marshal(c.At) }
func (c *Cached) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &c.At) }

type Date time.Time

// Day is a time that is kept as its date.
type Day time.Time

func (d Day) MarshalText() ([]byte, error) { return []byte(time.Time(d).Format(time.DateOnly)), nil }

func (d *Day) UnmarshalText(text []byte) error {
	t, err := time.Parse(time.DateOnly, string(text))
	*d = Day(t)
	return err
}

// Level can be written and not read.
type Level int

func (l Level) MarshalText() ([]byte, error) { return []byte("L" + strconv.Itoa(int(l))), nil }

// Card masks itself.
type Card struct{ number string }

func (Card) MarshalText() ([]byte, error)       { return []byte("****"), nil }
func (c *Card) UnmarshalText(text []byte) error { c.number = string(text); return nil }

// Lazy works out its upper case once.
type Lazy struct {
	text  string
	once  sync.Once
	upper string
}

func (l *Lazy) MarshalText() ([]byte, error) {
	l.once.Do(func() { l.upper = strings.ToUpper(l.text) })
	return []byte(l.text), nil
}

func (l *Lazy) UnmarshalText(text []byte) error { l.text = string(text); return nil }

// Ring is a cycle that its marshalers take apart and rebuild.
type Ring struct {
	n          int
	next, prev *Ring
}

func newRing(n int) *Ring {
	r := &Ring{n: n}
	r.next, r.prev = r, r
	return r
}

func (r *Ring) MarshalText() ([]byte, error) { return []byte(strconv.Itoa(r.n)), nil }

func (r *Ring) UnmarshalText(text []byte) (err error) {
	r.n, err = strconv.Atoi(string(text))
	r.next, r.prev = r, r
	return err
}

// Entity calls two values equal that differ.
type Entity struct {
	ID    int
	Total Money
}

func (e Entity) Equal(other Entity) bool { return e.ID == other.ID }

// Multi writes two msgpack values with no array around them.
type Multi struct{ A, B int }

func (m *Multi) EncodeMsgpack(enc *msgpack.Encoder) error { return enc.EncodeMulti(m.A, m.B) }
func (m *Multi) DecodeMsgpack(dec *msgpack.Decoder) error { return dec.DecodeMulti(&m.A, &m.B) }

// Registered is stored under a key that is not its field's name.
type Registered struct{ n int }

func init() {
	msgpack.Register(Registered{},
		func(enc *msgpack.Encoder, v reflect.Value) error {
			return enc.Encode(map[string]int{"other": v.Interface().(Registered).n})
		},
		func(dec *msgpack.Decoder, v reflect.Value) error {
			var m map[string]int
			err := dec.Decode(&m)
			v.Set(reflect.ValueOf(Registered{m["other"]}))
			return err
		})
}

// Small claims to be zero when it is not.
type Small int

func (s Small) IsZero() bool { return s < 10 }

type Panicky struct{ N int }

func (Panicky) MarshalText() ([]byte, error) { panic("boom") }

type Declined struct{ Code int }

func (d *Declined) Error() string { return "declined" }

type (
	Base  struct{ Name string }
	Other struct{ Name string }
	base  struct{ Name string }

	helpers struct{ calls int }

	node struct {
		N    int
		Next *node
	}

	tuple[T any] struct {
		_msgpack struct{} `msgpack:",as_array"` //nolint:unused // msgpack reads its tag
		Base
		N T
	}
)
