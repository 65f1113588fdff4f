package idemkey_test

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"math/big"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore/idemkey"
)

func hashJSON(t require.TestingT, doc string, ignore ...string) string {
	hash, err := idemkey.JSON([]byte(doc), ignore...)
	require.NoError(t, err, "%.200s", doc)
	return hash
}

// The vectors come from a Python implementation of the construction in docs/format-http.md.
func TestJSONVectors(t *testing.T) {
	for _, v := range []struct{ doc, want string }{
		{`null`, "be592e2b0e75130870eecb57fd958a75779174f89f9226e5bc2d6d90463496a1"},
		{`[true,false,-1.50,"é"]`, "eafdc7c46ff835169a83d81adfee78c120c8ec7d9ca9786a7253bb512bc26969"},
		{`{}`, "f7319d1f983c7bdcf07e73feec27302b556f74b158ed8871686b8a252c83550b"},
		{`[]`, "a0914a7e8dea84cfe83271b7bbb10e1896857b7407908f8d4e328385c7b6b8e0"},
		{`-0.0`, "e9661bb5f84c45b0dbf68e622a89fccb383e53fb00bf807d04e58b79f6607285"},
		{`9007199254740993`, "36ed477df495fba8b620527e06a8f5cfda20b8963a2cc5563192f28b0036dda8"},
		{`100e99999999999999999999`, "c4bd7bdef42d47152fcc88feaa01a38f48389a22e3d09d2deec5c29d42198824"},
		{`0.01e-99999999999999999999`, "3dce4ee7c028591b7d55652ef76c90d3bf012389ff5d29d68cbc92544f660f33"},
		{`"\ud83d\ude00\u0000"`, "7cf5b559941708321ea54bf4990efba6456799e58f1693c40abe94b845d394e6"},
		{`{"b":[1,{"c":null}],"aa":"x","0123456789":2,"":{}}`, "c160f3ce9dc514c25c250bc67f17d5236cd2ef8179edef90b6b83d890378c6ab"},
		{`{"amount":100,"currency":"EUR"}`, "0854d6eec8efe7335c6e85ea17be8f9ea365948a4183235001a9539192044818"},
	} {
		assert.Equal(t, v.want, hashJSON(t, v.doc), v.doc)
	}
}

// Documents have the same hash exactly when they are in the same row.
func TestJSONMeaning(t *testing.T) {
	rows := [][]string{
		{`0`, `-0`, `0.000`, `-0e-7`, `0E99999999999999999999999`},
		{`1`, `1.0`, `1e0`, `10e-1`, `0.01E+2`, `1e-0`, `1e0000000000000000000000000`, " 1\r\n", "\uFEFF1"},
		{`-1`}, {`10`, `1e1`}, {`"1"`}, {`[1]`}, {`1.00000000000000000000001`},
		{`9007199254740992`}, {`9007199254740993`},
		{`1e1000000000000000000`, `10e999999999999999999`},
		{`1e999999999999999999`, `0.1e1000000000000000000`},
		{`1e-100000000000000000000`, `0.1e-99999999999999999999`, `10e-100000000000000000001`},
		{`"é/😀"`, `"\u00e9\/\ud83d\ude00"`, `"\u00E9/😀"`}, {`"e\u0301/😀"`},
		{`{"a":1,"b":2}`, `{ "b" : 2.0, "\u0061" : 1 }`}, {`{"a":2,"b":1}`}, {`["a",1,"b",2]`},
		{`[1,2]`}, {`[2,1]`}, {`[12]`}, {`[[1],2]`}, {`[[1,2]]`},
		{`["a","b"]`}, {`["ab"]`}, {`["as1:b"]`},
		{`{}`}, {`[]`}, {`""`}, {`null`}, {`false`}, {`true`}, {`"n"`}, {`{"a":null}`}, {`{"":{}}`},
	}
	seen := map[string]string{}
	for _, row := range rows {
		hash := hashJSON(t, row[0])
		assert.Empty(t, seen[hash], "same hash as %s", row[0])
		seen[hash] = row[0]
		for _, doc := range row[1:] {
			assert.Equal(t, hash, hashJSON(t, doc), "%s and %s", row[0], doc)
		}
	}
}

func nest(open, inner, closing string, depth int) string {
	return strings.Repeat(open, depth) + inner + strings.Repeat(closing, depth)
}

func TestJSONRefusesBadDocuments(t *testing.T) {
	for doc, cause := range map[string]string{
		``:                            "empty",
		" \n":                         "empty",
		`{`:                           "unexpected EOF",
		`{"a":`:                       "unexpected EOF",
		`[1,`:                         "unexpected EOF",
		`[1,]`:                        "invalid character",
		`[1}`:                         "invalid character",
		`[NaN]`:                       "invalid character",
		`{1:2}`:                       "must be a string",
		`{[]:2}`:                      "must be a string",
		`{} {}`:                       "more data",
		`{}]`:                         "more data",
		`{"a":1,"\u0061":1}`:          "duplicate",
		`{"a":{"b":1,"b":2}}`:         "duplicate",
		"[\"\xff\"]":                  "invalid UTF-8",
		"{\"\xff\":1}":                "invalid UTF-8",
		`["\ud83d and more"]`:         "surrogate",
		`["\ude00\ud83d"]`:            "surrogate",
		nest(`[`, ``, `]`, 1001):      "more than 1000 deep",
		nest(`{"a":`, `1`, `}`, 1001): "more than 1000 deep",
		strings.Repeat(`[`, 1<<20):    "more than 1000 deep",
	} {
		for _, ignore := range [][]string{nil, {"*"}} {
			hash, err := idemkey.JSON([]byte(doc), ignore...)
			assert.Empty(t, hash)
			assert.ErrorIs(t, err, idemkey.ErrInvalidJSON, "%.40s", doc)
			assert.NotErrorIs(t, err, idemkey.ErrInvalidPath)
			assert.ErrorContains(t, err, cause, "%.40s", doc)
		}
	}
}

func TestJSONAtItsLimits(t *testing.T) {
	assert.NotEqual(t, hashJSON(t, nest(`[`, `1`, `]`, 1000)), hashJSON(t, nest(`[`, `2`, `]`, 1000)))
	assert.NotEqual(t, hashJSON(t, nest(`{"a":`, `1`, `}`, 1000)), hashJSON(t, nest(`{"a":`, `2`, `}`, 1000)))
	assert.Equal(t, hashJSON(t, "10e"+strings.Repeat("9", 1<<20)), hashJSON(t, "1e1"+strings.Repeat("0", 1<<20)))
}

func TestJSONHeapIsSmallForAnyShape(t *testing.T) {
	const size = 1 << 20
	repeat := func(unit string) string { return strings.Repeat(unit, size/len(unit)) }
	members := func(length int, format string) string {
		var text strings.Builder
		for i := int64(0); text.Len() < length; i++ {
			fmt.Fprintf(&text, format, strconv.FormatInt(i, 36))
		}
		return text.String()
	}
	for name, doc := range map[string]string{
		"empty objects":          `[` + repeat(`{},`) + `{}]`,
		"empty objects, wrapped": `{"items":[` + repeat(`{},`) + `{}]}`,
		"digits":                 `{"items":[` + repeat(`1,`) + `1]}`,
		"small objects":          `{"items":[` + repeat(`{"a":1},`) + `1]}`,
		"wide":                   `{` + members(size, `"%s":1,`) + `"":1}`,
		"wide, of arrays":        `{` + members(size, `"%s":[],`) + `"":1}`,
		"wide, escaped":          `{` + members(size, `"\n%s":{},`) + `"":1}`,
		"wide and deep":          nest(`{`+members(size/1000, `"%s":1,`)+`"":`, `1`, `}`, 1000),
		"chains":                 `[` + repeat(nest(`{"":`, `1`, `}`, 999)+`,`) + `1]`,
		"one name repeated":      `{` + repeat(`"":[],`) + `"":1}`,
		"string":                 `["` + repeat(`{:`) + `\n"]`,
		"name":                   `{"` + repeat(`x`) + `\n":1}`,
		"mantissa":               `1.` + repeat(`7`),
		"exponent":               `10e` + repeat(`9`),
	} {
		payload := []byte(doc)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := idemkey.JSON(payload, "items.*.uuid", "*.*.id")
		runtime.ReadMemStats(&after)
		assert.Equal(t, name == "one name repeated", err != nil, "%s: %v", name, err)
		allocated := after.TotalAlloc - before.TotalAlloc
		t.Logf("%s: %d KiB", name, allocated>>10)
		assert.Less(t, allocated, uint64(5<<20), name)
	}
}

var numberSyntax = regexp.MustCompile(`^(-?(?:0|[1-9][0-9]*))(?:\.([0-9]+))?(?:[eE]([-+]?[0-9]+))?$`)

// referenceNumber and reference follow docs/format-http.md with other libraries and no regard for speed.
func referenceNumber(number string) string {
	m := numberSyntax.FindStringSubmatch(number)
	n, _ := new(big.Int).SetString(m[1]+m[2], 10)
	if n.Sign() == 0 {
		return "d0;"
	}
	exponent, _ := new(big.Int).SetString(cmp.Or(m[3], "0"), 10)
	digits := strings.TrimRight(n.String(), "0")
	exponent.Add(exponent, big.NewInt(int64(len(n.String())-len(digits)-len(m[2]))))
	return fmt.Sprintf("d%se%s;", digits, exponent)
}

func reference(v any) string {
	var items []string
	switch v := v.(type) {
	case nil:
		return "n"
	case bool:
		return strconv.FormatBool(v)[:1]
	case json.Number:
		return referenceNumber(string(v))
	case string:
		return fmt.Sprintf("s%d:%s", len(v), v)
	case []any:
		for _, element := range v {
			items = append(items, reference(element))
		}
		return "[" + strings.Join(items, "") + "]"
	}
	for name, value := range v.(map[string]any) {
		items = append(items, reference(name)+reference(value))
	}
	slices.Sort(items)
	return fmt.Sprintf("o%s", sha256.Sum256([]byte(strings.Join(items, ""))))
}

func FuzzJSON(f *testing.F) {
	f.Add(`{"b":[1.50,{"c":null},true],"aa":"\u00e9\n","":-0}`)
	f.Add(`[100e99999999999999999999,0.001e1000000000000000000,-1200E-1000000000000000001]`)
	f.Add(`{"a":1,"a":2}`)
	f.Add(` { "0123456789" : [ { } , [ ] , "\\" ] , "\"" : { "b\\" : "\\\"" , "a" : 1 } , "z" : { } } `)
	f.Add(`["\ud800",`)
	f.Fuzz(func(t *testing.T, doc string) {
		payload := []byte(doc)
		hash, err := idemkey.JSON(payload)
		require.Equal(t, doc, string(payload), "the payload was changed")

		doc = strings.TrimPrefix(doc, "\uFEFF")
		valid := jsontext.Value(doc).IsValid()
		if err != nil {
			require.ErrorIs(t, err, idemkey.ErrInvalidJSON)
			if valid {
				require.ErrorContains(t, err, "more than 1000 deep")
			}
			return
		}
		require.True(t, valid)
		dec := json.NewDecoder(strings.NewReader(doc))
		dec.UseNumber()
		var v any
		require.NoError(t, dec.Decode(&v))
		require.Equal(t, idemkey.Hash([]byte("idemkey-json-1:"+reference(v))), hash)
	})
}

// Each shape runs at two sizes. Equal throughput means linear cost.
func BenchmarkJSON(b *testing.B) {
	repeatTo := func(size int, unit string) string { return strings.Repeat(unit, size/len(unit)) }
	for _, shape := range []struct {
		name string
		doc  func(size int) string
	}{
		{"orders", func(size int) string {
			return `{"items":[` + repeatTo(size, `{"uuid":"5f0c6e1a","sku":"A-1","qty":2,"price":19.90},`) + `{}]}`
		}},
		{"wide", func(size int) string {
			var doc strings.Builder
			for i := uint32(0); doc.Len() < size; i++ {
				fmt.Fprintf(&doc, `"%08x":1,`, i*2654435761)
			}
			return `{` + doc.String() + `"":1}`
		}},
		{"deep", func(size int) string { return nest(`{"b":1,"a":`, `"`+repeatTo(size, "x")+`"`, `}`, size>>13) }},
		{"exponent", func(size int) string { return "10e" + repeatTo(size, "9") }},
	} {
		for _, size := range []int{256 << 10, 4 << 20} {
			b.Run(fmt.Sprintf("%s/%dKiB", shape.name, size>>10), func(b *testing.B) {
				doc := []byte(shape.doc(size))
				b.SetBytes(int64(len(doc)))
				b.ReportAllocs()
				for b.Loop() {
					_, err := idemkey.JSON(doc, "items.*.uuid")
					require.NoError(b, err)
				}
			})
		}
	}
}
