package rows

import (
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

// payouts returns a list of the usual job: --id invoice, and a command with {invoice} {amount}.
func payouts(format Format, text string) List {
	return List{strings.NewReader(text), format, []string{"invoice"}, []string{"invoice", "amount"}}
}

func readAll(list List) ([]Row, error) {
	var all []Row
	for row, err := range list.Rows() {
		if err != nil {
			return all, err
		}
		all = append(all, row)
	}
	return all, nil
}

func mustRead(t *testing.T, list List) []Row {
	t.Helper()
	all, err := readAll(list)
	require.NoError(t, err)
	return all
}

// A refusal is a bad file, and what must be said about it.
type refusal struct {
	text    string
	line    int
	message string
}

func checkRefusals(t *testing.T, format Format, refusals map[string]refusal) {
	for name, want := range refusals {
		t.Run(name, func(t *testing.T) {
			_, err := readAll(payouts(format, want.text))
			var fault *Error
			require.ErrorAs(t, err, &fault)
			assert.Equal(t, want.line, fault.Line, fault.Error())
			assert.Contains(t, fault.Error(), want.message)
			assert.Less(t, len(fault.Error()), 500)
		})
	}
}

func inUTF16(order unicode.Endianness, text string) string {
	encoded, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
	if err != nil {
		panic(err)
	}
	return encoded
}

func TestFormats(t *testing.T) {
	for name, want := range map[string]Format{"a.csv": CSV, "A.CSV": CSV, "a.tsv": CSV, "a.jsonl": JSONLines, "a.ndjson": JSONLines, "a.json": "", "-": ""} {
		format, ok := FormatOf(name)
		assert.Equal(t, want, format, name)
		assert.Equal(t, want != "", ok, name)
	}
	format, err := ParseFormat("JSONL")
	require.NoError(t, err)
	assert.Equal(t, JSONLines, format)
	_, err = ParseFormat("xlsx")
	assert.ErrorContains(t, err, "csv or jsonl")
}

func TestBadFieldsAreRefused(t *testing.T) {
	for message, fields := range map[string][]string{
		"not 0":       nil,
		"not 9":       strings.Fields("a b c d e f g h i"),
		"is empty":    {" "},
		"given twice": {"invoice", "Invoice"},
	} {
		_, err := readAll(List{Source: strings.NewReader(""), Format: CSV, IDFields: fields})
		assert.ErrorContains(t, err, message)
	}
}

func TestAnEmptyListHasNoRows(t *testing.T) {
	for _, text := range []string{"", "\uFEFF", "\r\n \n", ",,\n,,\n", "sep=;\n", "invoice,amount", "\xFF\xFE"} {
		assert.Empty(t, mustRead(t, payouts(CSV, text)), "%q", text)
	}
	assert.Empty(t, mustRead(t, payouts(JSONLines, "\n \n")))
}

func TestTheSameRowMatchesAcrossFormats(t *testing.T) {
	table := mustRead(t, payouts(CSV, "invoice,amount\n 42 ,10.50\n\"Zoe\u0308\",\"a\r\nb\"\n"))
	objects := mustRead(t, payouts(JSONLines, "\n"+`{"invoice":42,"amount":10.50}`+"\n"+`{"invoice":"Zoe\u0308 ","amount":"a\r\nb"}`))
	assert.Equal(t, []Row{{2, ID{"42"}, []string{"42", "10.50"}}, {3, ID{"Zo\u00EB"}, []string{"Zoe\u0308", "a\nb"}}}, table)
	assert.Equal(t, table, objects)
}

func TestAListCanBeReadAgainAfterStopping(t *testing.T) {
	list := payouts(CSV, "invoice,amount\nA,1\nB,2\n")
	for _, err := range list.Rows() {
		require.NoError(t, err)
		break
	}
	assert.Len(t, mustRead(t, list), 2)
}

// An endlessSource is start, and then filler over and over.
type endlessSource struct {
	start, filler string
	furthest      int64
}

func (s *endlessSource) ReadAt(p []byte, offset int64) (int, error) {
	for i := range p {
		if at := int(offset) + i; at < len(s.start) {
			p[i] = s.start[at]
		} else {
			p[i] = s.filler[(at-len(s.start))%len(s.filler)]
		}
	}
	s.furthest = max(s.furthest, offset+int64(len(p)))
	return len(p), nil
}

func TestABadFileIsNotReadToItsEnd(t *testing.T) {
	for _, c := range []struct {
		format                 Format
		start, filler, message string
	}{
		{CSV, "invoice,amount\nA,\"1\n", "B,2\n", "line 2: the row is longer"},
		{CSV, "invoice,amount\nA,\"1\n", "\n", "line 2: the row is longer"},
		{CSV, "invoice,amount\nA,", "1", "line 2: the row is longer"},
		{CSV, "number,amount\n", "B,2\n", `line 1: no column is named "invoice"`},
		{JSONLines, "[", `{"invoice":1},`, "line 1: the row is longer"},
	} {
		source := &endlessSource{start: c.start, filler: c.filler}
		_, err := readAll(List{source, c.format, []string{"invoice"}, nil})
		assert.ErrorContains(t, err, c.message)
		assert.Less(t, source.furthest, int64(3*MaxRowSize))
	}
}

func TestTheSizeLimitIsExact(t *testing.T) {
	for _, ending := range []string{"", "\n", "\r\n", "\r"} {
		row := "A," + strings.Repeat("9", MaxRowSize-2)
		assert.Len(t, mustRead(t, payouts(CSV, "invoice,amount\n"+row+ending)), 1)
		_, err := readAll(payouts(CSV, "invoice,amount\n"+row+"9"+ending))
		assert.ErrorIs(t, err, errTooLong)
	}
}

// A failingSource gives an error in place of the end of its text.
type failingSource struct{ text string }

var errDisk = errors.New("disk failure")

func (s failingSource) ReadAt(p []byte, offset int64) (int, error) {
	n, err := strings.NewReader(s.text).ReadAt(p, offset)
	if errors.Is(err, io.EOF) {
		err = errDisk
	}
	return n, err
}

func TestAFailedReadYieldsNoHalfRow(t *testing.T) {
	text := "invoice,amount\n" + strings.Repeat("A,100\n", 200) + "B,10"
	all, err := readAll(List{failingSource{text}, CSV, []string{"invoice"}, nil})
	require.ErrorIs(t, err, errDisk)
	assert.Len(t, all, 200)
}
