package rows

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/text/encoding/unicode"
)

func TestJSONFields(t *testing.T) {
	const row = `{"x":1,"x":2,"ref":{"\u0069d":" 007 ","tags":["a",{"b":true}]},"a.b":"","n":12345678901234567890.10,"e":1E+2,"s":" \"é\" "}`
	for _, text := range []string{row, "\uFEFF" + row + " \r\n\r\n", inUTF16(unicode.LittleEndian, row+"\r\n")} {
		list := List{strings.NewReader(text), JSONLines, []string{"ref.id"}, []string{"ref.id", "ref.tags.0", "ref.tags.1.b", "a.b", "n", "e", "s", "n"}}
		cells := []string{"007", "a", "true", "", "12345678901234567890.10", "1E+2", ` "é" `, "12345678901234567890.10"}
		assert.Equal(t, []Row{{1, ID{"007"}, cells}}, mustRead(t, list))
	}
}

func TestAPathThatMeansTwoValuesIsRefused(t *testing.T) {
	for _, text := range []string{`{"ref.id":1,"ref":{"id":2}}`, `{"ref":{"id":1},"ref":{}}`} {
		_, err := readAll(List{strings.NewReader(text), JSONLines, []string{"ref.id"}, nil})
		assert.ErrorContains(t, err, "is there twice")
	}
}

func TestBadJSONIsRefused(t *testing.T) {
	const start = `{"invoice":"A","amount":1}` + "\n"
	checkRefusals(t, JSONLines, map[string]refusal{
		"missing id":     {start + `{"amount":1}`, 2, `"invoice" is missing`},
		"missing field":  {start + `{"invoice":"B","sum":{"net":1,"all":[2]}}`, 2, `"amount" is missing; the row's fields are "invoice", "sum.net", "sum.all.0"`},
		"no fields":      {`{}`, 1, "has no fields"},
		"null id":        {start + `{"invoice":null,"amount":1}`, 2, `"invoice" is null`},
		"null field":     {start + `{"invoice":"B","amount":null}`, 2, `"amount" is null`},
		"empty id":       {start + `{"invoice":" ","amount":1}`, 2, "is empty"},
		"rounded id":     {start + `{"invoice":1e+21,"amount":1}`, 2, "rounded"},
		"object":         {`{"invoice":"B","amount":{"net":1}}`, 1, `"amount.net"`},
		"field twice":    {`{"invoice":"B","amount":1,"amount":2}`, 1, "twice"},
		"NUL":            {`{"invoice":"B","amount":"\u0000"}`, 1, "NUL"},
		"lone surrogate": {`{"invoice":"\ud800 is half","amount":1}`, 1, "broken"},
		"invalid text":   {start + "{\"invoice\":\"\xEB\"}", 2, "save the file as UTF-8"},
		"cut short":      {start + `{"invoice":"B","amount":1`, 2, "ends inside"},
		"indented":       {"{\n  \"invoice\": 1\n}\n", 1, "jq -c"},
		"leading zeros":  {`{"invoice":007,"amount":1}`, 1, "broken at byte"},
		"wrong bracket":  {`{"invoice":7,"amount":1]`, 1, "broken"},
		"unused fault":   {`{"invoice":7,"amount":1,"x":[1,]}`, 1, "broken"},
		"too deep":       {`{"x":` + strings.Repeat("[", 20_000), 1, "broken"},
		"two objects":    {`{"invoice":7,"amount":1} {"invoice":8,"amount":1}`, 1, "follows the object"},
		"array":          {"[\n" + start + "]", 1, "JSON array"},
		"CSV":            {"invoice,amount\n", 1, "--format csv"},
	})
}
