package list

import (
	"errors"
	"io"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func collect(r io.Reader, format Format) ([]Item, error) {
	list := List{name: "list", Format: format, template: NewTemplate([]string{"echo"}, Placeholder)}
	return drain(list.parse(r))
}

func drain(sequence iter.Seq2[Item, error]) (items []Item, err error) {
	for it, err := range sequence {
		if err != nil {
			return items, err
		}
		items = append(items, it)
	}
	return items, nil
}

func TestListsGiveTheSameItemsHoweverSaved(t *testing.T) {
	for name, list := range map[string]string{
		"clean":        "a b\n\né\n",
		"no last end":  "a b\n\né",
		"CRLF":         "a b\r\n\r\né\r\n",
		"CR":           "a b\r\ré\r",
		"blank lines":  "a b\n \t\u00a0\né\n\n\n",
		"UTF-8 mark":   "\ufeffa b\n\né\n",
		"joined files": "\ufeffa b\r\n\r\n\ufeffé\r\n",
		"UTF-16LE":     "\xff\xfea\x00 \x00b\x00\r\x00\n\x00\r\x00\n\x00\xe9\x00",
		"UTF-16BE":     "\xfe\xff\x00a\x00 \x00b\x00\n\x00\n\x00\xe9",
	} {
		items, err := collect(iotest.OneByteReader(strings.NewReader(list)), Lines)
		assert.NoError(t, err, name)
		assert.Equal(t, []Item{{"a b", 1}, {"é", 3}}, items, name)
	}
}

func TestNullItemsAreAnyBytes(t *testing.T) {
	items, err := collect(strings.NewReader("\xff\xfe\r\x00\n\x00\x00 "), NulTerminated)
	assert.NoError(t, err)
	assert.Equal(t, []Item{{"\xff\xfe\r", 1}, {"\n", 2}, {" ", 4}}, items)
}

func TestAFailedReadYieldsNoHalfItem(t *testing.T) {
	broken := errors.New("broken")
	for format, list := range map[Format]string{Lines: "whole\nha", NulTerminated: "whole\x00ha"} {
		items, err := collect(io.MultiReader(strings.NewReader(list), iotest.ErrReader(broken)), format)
		assert.ErrorIs(t, err, broken)
		assert.Equal(t, []Item{{"whole", 1}}, items)
	}
}

func TestPlaceholdersInShellScripts(t *testing.T) {
	for command, spliced := range map[string]bool{
		"sh|-c|echo {}":                      true,
		"/bin/bash|-euc|cat '{}'":            true,
		"env|A=1|bash|-o|pipefail|-c|cat {}": true,
		"docker|run|bash|bash|-c|cat {}":     true,
		"bash|-c|-o|pipefail|cat {}":         true,
		`sh|-c|cat "$1"|sh|{}`:               false,
		`sh|-c|cat "$1"|sh|in/{}`:            false,
		"sh|-c|{}":                           false,
		"bash|--norc|script.sh|in/{}":        false,
		"sh|script.sh|-c|in/{}":              false,
		"gcc|-c|{}.c":                        false,
	} {
		err := NewTemplate(strings.Split(command, "|"), Placeholder).check(Item{Text: "a; b"})
		assert.Equal(t, spliced, err != nil, command)
	}
}

func TestBrokenUTF16YieldsNoMangledItem(t *testing.T) {
	const little, big = "\xff\xfea\x00\r\x00\n\x00", "\xfe\xff\x00a\x00\n"
	for name, list := range map[string]string{
		"cut in a unit":             little + "b\x00c",
		"cut in a pair":             little + "\x3d\xd8",
		"lone surrogate":            little + "\x00\xdcb\x00\n\x00",
		"odd ASCII":                 little + "bc\n",
		"even ASCII":                little + "bcd\n",
		"one ASCII letter":          little + "b\n",
		"ASCII with CRLF":           little + "bc\r\n",
		"ASCII without a line end":  little + "bc",
		"ASCII after half a line":   little + "b\x00c\n",
		"ASCII and then UTF-16":     little + "bc\r\nd\x00\n\x00",
		"UTF-8":                     little + "zoë1\n",
		"even ASCII, on big-endian": big + "bcd\n",
	} {
		items, err := collect(strings.NewReader(list), Lines)
		assert.ErrorContains(t, err, "UTF-16", name)
		assert.ErrorContains(t, err, "line 2", name)
		assert.Equal(t, []Item{{"a", 1}}, items, name)
	}
}

func TestTextThatOnlyLooksBrokenIsKept(t *testing.T) {
	for list, want := range map[string][]Item{
		"a\ufffd\n":                      {{"a\ufffd", 1}},
		"\ufeff\ufffd":                   {{"\ufffd", 1}},
		"\xff\xfe\x3d\xd8\x00\xde":       {{"😀", 1}},
		"\xff\xfe\x2d\x4e":               {{"中", 1}},
		"\xff\xfe\xe5\x65\n\x00-N":       {{"日", 1}, {"中", 2}},
		"\xff\xfea\x00\n\x00-N\n\x00":    {{"a", 1}, {"中", 2}},
		"\xff\xfea\x00\n\x00\x87\x65":    {{"a", 1}, {"文", 2}},
		"\xff\xfe\x2a\x0a\x70\x0a\n\x00": {{"ਪੰ", 1}},
	} {
		items, err := collect(strings.NewReader(list), Lines)
		assert.NoError(t, err)
		assert.Equal(t, want, items)
	}
}

func TestAShortFirstLineIsNotHeldUp(t *testing.T) {
	readTooFar := errors.New("read too far")
	for _, list := range []string{"1\n", "1\r"} {
		past := &watchedReader{Reader: iotest.ErrReader(readTooFar)}
		for text, err := range readLines(io.MultiReader(strings.NewReader(list), past)) {
			require.NoError(t, err)
			assert.Equal(t, "1", text)
			break
		}
		assert.False(t, past.read, "%q", list)
	}
}

type watchedReader struct {
	io.Reader
	read bool
}

func (r *watchedReader) Read(p []byte) (int, error) {
	r.read = true
	return r.Reader.Read(p)
}

func TestAListThatChangesAfterItsCheckYieldsOnlyCheckedItems(t *testing.T) {
	const item = "1234567890"
	long := strings.Repeat(item+"\n", 2*blockSize/len(item))
	for name, c := range map[string]struct{ before, after string }{
		"emptied":             {long, ""},
		"cut short":           {long, long[:len(long)-5]},
		"shifted":             {long, long[:blockSize+7] + "\n" + long[blockSize+8:]},
		"extended":            {item + "\n", item + "\nmore\n"},
		"last line completed": {item + "\n123", item + "\n" + item + "\n"},
	} {
		path := filepath.Join(t.TempDir(), "list")
		require.NoError(t, os.WriteFile(path, []byte(c.before), 0o600))
		list, err := Open(path, Lines, NewTemplate([]string{"echo"}, Placeholder))
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(path, []byte(c.after), 0o600))

		items, err := drain(list.Items(t.Context()))
		list.Close()
		assert.ErrorIs(t, err, errChanged, name)
		assert.False(t, slices.ContainsFunc(items, func(it Item) bool { return it.Text != item }), name)
	}
}
