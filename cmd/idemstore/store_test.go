//go:build unix

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/quote"
)

// put stores a result as a program that uses the library would.
func put(t testing.TB, store *idemstore.Store, key, result string) {
	claim, _, err := store.Begin(t.Context(), key)
	if assert.NoError(t, err) {
		assert.NoError(t, claim.Complete([]byte(result)))
	}
}

func TestListedKeysCanBePastedBack(t *testing.T) {
	s := newSandbox(t)
	store := s.store()
	keys := []string{
		"plain", "two words", "Zürich", "$(touch hacked)", "it's", `"quoted"`, `back\slash`, "~", "#", "a%20b", "--all", " ",
		"line\nbreak", "tab\t", "\x1b[2J", "\u009b2J", "\u202eevil", "nul\x00", "nul", "\xff", "\ufffd", "esc:plain", "esc:%",
	}
	for _, key := range keys {
		claim, _, err := store.Begin(t.Context(), key)
		require.NoError(t, err)
		require.NoError(t, claim.Abandon())
	}

	table, doc := s.idemstore("list").exits(0), s.idemstore("list", "--json").exits(0)
	assert.False(t, strings.ContainsFunc(table+doc, func(r rune) bool { return !quote.Printable(r) && r != '\n' }))

	// A script passes key_arg as it is.
	var listed []struct {
		Argument string `json:"key_arg"`
	}
	require.NoError(t, json.Unmarshal([]byte(doc), &listed))
	require.Len(t, listed, len(keys))
	for _, record := range listed {
		s.idemstore("resolve", record.Argument).exits(0)
	}

	// A person pastes the last column into a shell.
	rows := strings.Split(strings.TrimSuffix(table, "\n"), "\n")
	require.Len(t, rows, 1+len(keys))
	for _, row := range rows[1:] {
		word := row[strings.Index(rows[0], "KEY"):]
		out := s.program("sh", "-c", "idemstore show "+word+" && idemstore forget "+word).exits(0)
		assert.Contains(t, out, "  "+word+"\n")
	}
	assert.Equal(t, "[]\n", s.idemstore("list", "--json").exits(0))
	assert.NoFileExists(t, s.path("hacked"))
}

func TestABusySharerIsWaitedFor(t *testing.T) {
	s := newSandbox(t)
	var p *process
	require.NoError(t, s.store().Update(t.Context(), func(tx *idemstore.Tx) error {
		p = s.idemstore("run", "--", "true").start()
		time.Sleep(1500 * time.Millisecond) // three times the wait for a file that is held unshared
		return tx.Put("busy", nil)
	}))
	p.exits(0)
}

func TestRunReplaysStoredFormatOnly(t *testing.T) {
	s := newSandbox(t)
	store := s.store()
	put(t, store, "v1", "idemstore-output-1\n\x01\x00\x00\x00\x08one two\n\x02\x00\x00\x00\x05oops\n\x01\x00\x00\x00\x06three\n")
	put(t, store, "v2", "idemstore-output-2\n...")
	put(t, store, "library", "\x1b[2J")

	assert.Equal(t, "one two\noops\nthree\n", s.idemstore("run", "-q", "--key", "v1", "--", "touch", "ran").exits(0))
	assert.Contains(t, s.idemstore("run", "--key", "v2", "--", "touch", "ran").exits(exitFailure), "newer idemstore")
	assert.Contains(t, s.idemstore("run", "--key", "library", "--", "touch", "ran").exits(exitFailure), "idemstore show library")
	assert.NoFileExists(t, s.path("ran"))
}

func TestCheckFindsDamageAndRepairSalvagesTheRest(t *testing.T) {
	s := newSandbox(t)
	good, bad := []string{"run", "--key", "good", "--", "echo", "intact"}, []string{"run", "--key", "bad", "--", "echo", "fragile"}
	s.idemstore(good...).exits(0)
	s.idemstore(bad...).exits(0)
	damaged := strings.ReplaceAll(s.read("store.db"), "fragile", "fraGile")
	s.write("store.db", damaged)

	assert.Contains(t, s.idemstore("check").exits(exitNo), "idemstore repair")
	assert.Contains(t, s.idemstore("check", "--json").exits(exitNo), `"ok": false`)
	out := s.idemstore("repair", "new.db").exits(0)
	assert.Contains(t, out, "Copied 1 record ")
	assert.Contains(t, out, "Could not read 1 record.")
	assert.NotContains(t, out, "Nothing was lost")
	assert.Contains(t, s.idemstore("repair", "--json", "other.db").exits(0), `"doubtful": 1`)
	assert.True(t, damaged == s.read("store.db"), "the damaged file was changed")

	require.NoError(t, os.Rename(s.path("new.db"), s.path("store.db")))
	s.idemstore("check").exits(0)
	assert.Contains(t, s.idemstore(good...).exits(0), "already ran")
	s.idemstore(bad...).exits(exitInterrupted)
}

func TestKillingCompactLosesNothing(t *testing.T) {
	const n = 40
	s := newSandbox(t)
	store := s.store()
	for i := range n {
		put(t, store, fmt.Sprint(i), strings.Repeat("x", 100<<10))
	}
	start := time.Now()
	s.idemstore("compact").exits(0)
	whole := time.Since(start)
	for eighths := range time.Duration(8) {
		p := s.idemstore("compact").start()
		time.Sleep(whole * eighths / 8)
		_ = p.Process.Kill() // It may have finished.
		p.status()
		require.NoError(t, store.Check(t.Context()))
		stats, err := store.Stats(t.Context())
		require.NoError(t, err)
		require.EqualValues(t, n, stats.Completed)
	}
}

func TestCopyRefusesAJobWhoseSchemeCannotBeCompared(t *testing.T) {
	s := newSandbox(t)
	s.write("list.csv", "id,name\nA1,Ada\n")
	s.write("other.csv", "id,name\nB1,Bo\n")
	s.idemstore("each", "--key", "pay", "--id", "id", "list.csv", "--", "true").exits(0)
	s.idemstore("each", "--db", "sound.db", "--key", "pay", "--id", "name", "other.csv", "--", "true").exits(0)
	s.idemstore("compact").exits(0)
	s.write("store.db", strings.ReplaceAll(s.read("store.db"), `{"id":["id"]}`, `{"id":["iD"]}`))
	s.idemstore("repair", "repaired.db").exits(0)

	for _, damaged := range []string{"store.db", "repaired.db"} {
		out := s.idemstore("copy", "--db", damaged, "sound.db").exits(exitFailure)
		assert.Contains(t, out, "pay: in the source by id fields whose record is damaged; in the target by --id name")
		out = s.idemstore("copy", "--db", "sound.db", damaged).exits(exitFailure)
		assert.Contains(t, out, "in the target by id fields whose record is damaged")
	}
	assert.NotContains(t, s.idemstore("list", "--db", "sound.db").exits(0), "A1")

	out := s.idemstore("copy", "new.db").exits(exitNo)
	assert.Contains(t, out, "Copied 1 record.")
	assert.Contains(t, out, "left out 1 damaged record")
}
