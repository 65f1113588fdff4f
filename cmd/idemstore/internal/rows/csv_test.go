package rows

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

const cleanCSV = "invoice,name,amount\n007,\"Zoë, 😀\",10.50\nINV-2,\"two\nlines\",20\n"

func withEnding(text, ending string) string { return strings.ReplaceAll(text, "\n", ending) }

var savedFiles = map[string]string{
	"clean":              cleanCSV,
	"no last ending":     strings.TrimSuffix(cleanCSV, "\n"),
	"CRLF":               withEnding(cleanCSV, "\r\n"),
	"CR":                 withEnding(cleanCSV, "\r"),
	"mixed endings":      "invoice,name,amount\r\n007,\"Zoë, 😀\",10.50\rINV-2,\"two\nlines\",20\r\r\n",
	"byte order mark":    "\uFEFF" + cleanCSV,
	"two marks":          "\uFEFF\uFEFF\"invoice\"" + strings.TrimPrefix(cleanCSV, "invoice"),
	"UTF-16LE":           inUTF16(unicode.LittleEndian, withEnding(cleanCSV, "\r\n")),
	"UTF-16BE":           inUTF16(unicode.BigEndian, cleanCSV),
	"semicolons":         "invoice;name;amount\n007;Zoë, 😀;10.50\nINV-2;\"two\nlines\";20\n",
	"tabs":               "invoice\tname\tamount\n007\tZoë, 😀\t10.50\nINV-2\t\"two\nlines\"\t20\n",
	"sep":                "sep=^\ninvoice^name^amount\n007^Zoë, 😀^10.50\nINV-2^\"two\nlines\"^20\n",
	"quoted sep":         "\uFEFF\"sep=,\"\r\n" + cleanCSV,
	"PowerShell":         "#TYPE System.Management.Automation.PSCustomObject\r\n\"invoice\",\"name\",\"amount\"\r\n\"007\",\"Zoë, 😀\",\"10.50\"\r\n\"INV-2\",\"two\r\nlines\",\"20\"\r\n",
	"titles":             "Payouts; March,,\nExported,2026-03-01,\n2026,,\n,,\n\n" + cleanCSV,
	"title with quotes":  "The \"March\" run\n\"not closed\n" + cleanCSV,
	"title of two lines": "\"Payouts\nMarch\",,\n" + cleanCSV,
	"title like the id":  "Invoice,,\n\n" + cleanCSV,
	"and a subtitle":     "Invoice\nMarch 2026\ninvoice;name;amount\n007;Zoë, 😀;10.50\nINV-2;\"two\nlines\";20\n",
	"many empty rows":    strings.Repeat(",,\n", 500) + cleanCSV + strings.Repeat(",,\n", 500),
	"header's spelling":  " INVOICE\u00A0,\"Na\nme\", Amount \n" + strings.TrimPrefix(cleanCSV, "invoice,name,amount\n"),
	"spare columns":      ",invoice,name,amount,,\n,007,\"Zoë, 😀\",10.50\n,INV-2,\"two\nlines\",20,, ,\n",
	"other columns":      "amount,note,,note,name,invoice\n10.50,invoice,x,,\"Zoë, 😀\",007\n20,,,,\"two\nlines\",INV-2\n",
	"blank lines":        "\ninvoice,name,amount\n \n007,\"Zoë, 😀\",10.50\n\n\"\",\"\"\nINV-2,\"two\nlines\",20\n\n",
	"padded ids":         "invoice,name,amount\n\u00A0007 ,\"Zoë, 😀\",10.50\n\uFEFF\"INV-2\u200B\n\",\"two\nlines\",20\n",
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	for name, text := range savedFiles {
		t.Run(name, func(t *testing.T) {
			list := payouts(CSV, text)
			list.Fields = []string{"amount", "Invoice", "name"}
			all := mustRead(t, list)
			require.Len(t, all, 2)
			assert.Equal(t, ID{"007"}, all[0].ID)
			assert.Equal(t, []string{"10.50", "007", "Zoë, 😀"}, all[0].Cells)
			assert.Equal(t, ID{"INV-2"}, all[1].ID)
			assert.Equal(t, []string{"20", "INV-2", "two\nlines"}, all[1].Cells)
		})
	}
}

func TestCellsStayAsWritten(t *testing.T) {
	for written, want := range map[string]string{
		"": "", " 1 ": " 1 ", "1.23E+15": "1.23E+15", "Total": "Total", `"a ""b"""`: `a "b"`,
		"\"a\rb\"": "a\rb", "\"a\r\n\r\nb\"": "a\n\nb", "\uFFFD": "\uFFFD",
	} {
		text := "invoice,amount\nA," + written + "\n"
		assert.Equal(t, want, mustRead(t, payouts(CSV, text))[0].Cells[1])
		assert.Equal(t, want, mustRead(t, payouts(CSV, inUTF16(unicode.LittleEndian, text)))[0].Cells[1])
	}
}

func TestRowsKnowTheirLines(t *testing.T) {
	for _, ending := range []string{"\n", "\r\n", "\r"} {
		all := mustRead(t, payouts(CSV, withEnding("Title\n\ninvoice,amount\nA,\"1\n\n2\"\n\n,\nB,3\n", ending)))
		assert.Equal(t, []Row{{4, ID{"A"}, []string{"A", "1\n\n2"}}, {9, ID{"B"}, []string{"B", "3"}}}, all)
	}
}

// The rows have an odd length, so the ends of the buffers fall at every place in a row.
func TestCharactersAndEndingsSurviveTheEndsOfBuffers(t *testing.T) {
	const count = 20_000
	text := "invoice,amount\r\n" + strings.Repeat("😀,12\r\n", count)
	for _, encoded := range []string{text, inUTF16(unicode.LittleEndian, text)} {
		all := mustRead(t, payouts(CSV, encoded))
		require.Len(t, all, count)
		assert.Equal(t, Row{count + 1, ID{"😀"}, []string{"😀", "12"}}, all[count-1])
	}
}

func TestIDsThatOnlyLookWrong(t *testing.T) {
	for _, id := range []string{"4E21", "12e45", "1.2e3", "INV-1E+16", "#12", "Total Energies", "Total SAS", "TOTAL-1", "amount", "a;b"} {
		list := List{strings.NewReader("invoice\n" + id), CSV, []string{"invoice"}, nil}
		assert.Equal(t, ID{id}, mustRead(t, list)[0].ID)
	}
}

func TestACompositeIDFollowsTheOrderOfItsFields(t *testing.T) {
	list := List{strings.NewReader("Vendor,March\nInvoice No,Vendor\n7, acme\n"), CSV, []string{"vendor", "invoice no"}, nil}
	assert.Equal(t, ID{"acme", "7"}, mustRead(t, list)[0].ID)
}

func TestBadCSVIsRefused(t *testing.T) {
	const start = "invoice,amount\nINV-1,1\n"
	utf16Start := inUTF16(unicode.LittleEndian, start+"B,")
	checkRefusals(t, CSV, map[string]refusal{
		"empty id":              {start + " ,2\n", 3, `"invoice" is empty`},
		"rounded":               {start + "1.23E+15,2\n", 3, "rounded"},
		"rounded with comma":    {"invoice;amount\n1,23457E+11;2\n", 2, "rounded"},
		"rounded to one digit":  {start + "1E+16,2\n", 3, "rounded"},
		"rounded without sign":  {start + "1.23457E11,2\n", 3, "rounded"},
		"formula error":         {start + "#REF!,2\n", 3, "sign of an error"},
		"total":                 {start + "Total,1\n", 3, "looks like a total"},
		"total with colon":      {start + " GRAND TOTAL: ,1\n", 3, "looks like a total"},
		"total due":             {start + "Total due,1\n", 3, "looks like a total"},
		"total in a currency":   {start + "TOTAL EUR,1\n", 3, "looks like a total"},
		"total of something":    {start + "Total payouts:,1\n", 3, "looks like a total"},
		"total of a group":      {start + "INV-1 Total,1\nINV-2,2\n", 3, "looks like a total"},
		"total without id":      {"name,invoice,amount\nTotal,,1\n", 2, "if it is a total"},
		"short row":             {"invoice,amount,note\nA,1\n", 2, "2 of the 3 cells"},
		"beyond the header":     {start + "B,1,200.50\n", 3, `cell 3, "200.50", is beyond`},
		"in a spare column":     {"invoice,amount,,\nB,1,200.50,\n", 2, "beyond the header"},
		"repeated header":       {start + "\uFEFF\"Invoice\",\"Amount\"\n", 3, "header of line 1 is repeated"},
		"header twice at once":  {"invoice,amount\n" + start, 2, "repeated"},
		"reordered header":      {start + "amount,invoice\n", 3, "repeated"},
		"wider second header":   {"invoice,amount,note\nA,1,\nbank,invoice,amount\n", 3, "repeated"},
		"column twice":          {"invoice,Amount,x,amount \n", 1, "twice, as columns 2 and 4"},
		"id column twice":       {"invoice,amount,invoice\n", 1, "twice"},
		"unknown field":         {"Title\ninvoice;Sum;\n", 2, `no column is named "amount"; the columns are "invoice", "Sum"`},
		"unknown id":            {"Title, March\nNo.;Name;Sum\n1;a,b,c;3\n", 2, `no column is named "invoice"; the columns are "No.", "Name", "Sum"`},
		"terminal codes":        {"\x1b[2J,amount\n", 1, `"\x1b[2J"`},
		"two delimiters":        {"a,invoice,b;invoice;c\n", 1, "sep="},
		"joined to one column":  {"invoice\nINV-1\ninvoice,amount\nINV-2,2\n", 2, "above the header on line 3"},
		"rows above the header": {"INV-10,1\ninvoice,amount\nINV-2,2.50\n", 1, "above the header on line 2"},
		"JSON":                  {`{"invoice":1,"amount":2}`, 1, "--format jsonl"},
		"bare quote":            {start + "B,5\" disk\n", 3, "quote in a cell"},
		"unclosed quote":        {start + "B,\"2\nC,3\n", 3, "not closed"},
		"text after quote":      {start + "B,\"2\"x\n", 3, "follows the closing quote"},
		"broken header":         {"invoice,\"amount\nA,1\n", 1, "header has broken quotes"},
		"NUL":                   {start + "B,\x002\n", 3, "NUL"},
		"Windows-1252":          {start + "Zo\xEB,2\n", 3, "save the file as CSV UTF-8"},
		"invalid after a mark":  {"\uFEFF" + start + "Zo\xEB,2\n", 3, "CSV UTF-8"},
		"invalid in quotes":     {start + strings.Repeat("A,1\n", 200) + "B,\"1\n\xEB\"\n", 204, "CSV UTF-8"},
		"UTF-16 without a mark": {utf16Start[2:], 1, "CSV UTF-8"},
		"UTF-16 cut short":      {utf16Start + "2", 3, "not valid UTF-16"},
		"ASCII added, LF":       {utf16Start + "\nC,20\n", 3, "not valid UTF-16"},
		"ASCII added, CRLF":     {utf16Start + "C,20\r\n", 3, "not valid UTF-16"},
		"lone high surrogate":   {utf16Start + "\x00\xD8x\x00\n\x00", 3, "not valid UTF-16"},
		"lone low surrogate":    {utf16Start + "\x00\xDC", 3, "not valid UTF-16"},
		"UTF-32":                {"\xFF\xFE\x00\x00i\x00\x00\x00", 1, "CSV UTF-8"},
		"a workbook":            {"PK\x03\x04\x14\x00\x06\x00", 1, "CSV UTF-8"},
	})
}
