package main

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

func TestATimeoutEndsEveryDescendant(t *testing.T) {
	const timeout = "10s" // It must leave the job time to set its traps.
	const stubborn = `trap "" TERM; echo $$ >>pids; ` + untilReleased
	const script = `sh stubborn.sh &
(setsid sh stubborn.sh &)
idemstore run --key inner -- sh stubborn.sh &
trap 'touch asked; exit 0' TERM
wait`
	for name, c := range map[string]struct {
		args   []string
		status int
	}{
		"run":  {[]string{"run", "--key", "k", "--timeout", timeout, "--", "sh", "job.sh"}, 124},
		"each": {[]string{"each", "--timeout", timeout, "list", "--", "sh", "job.sh"}, exitInterrupted},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t)
			if testing.Short() {
				t.Skip("it waits until force is used")
			}
			s.needs("setsid")
			s.write("stubborn.sh", stubborn)
			s.write("job.sh", script)
			s.write("list", "a\n")

			assert.Contains(t, s.idemstore(c.args...).exits(c.status), "interrupted (timed out)")
			assert.FileExists(t, s.path("asked"))
			require.NotEmpty(t, s.read("pids"))
			for _, pid := range strings.Fields(s.read("pids")) {
				if stat, _ := os.ReadFile("/proc/" + pid + "/stat"); len(stat) > 0 {
					assert.Regexp(t, `\) [ZX] `, string(stat)) // a zombie, or one that is being reaped
				}
			}
		})
	}
}

func TestWhatOnlyWaitsIsLeftFree(t *testing.T) {
	for wait, c := range map[string]struct {
		args []string
		sign string // in the output, once the wait has begun
		kept int    // records
	}{
		"turn":       {[]string{"each", "-j", "3", "--rate", "1/h", "list", "--", "echo", "did"}, "did", 1},
		"next try":   {[]string{"each", "--not-done", "1", "--retries", "1", "--retry-delay", "1h", "list", "--", "false"}, "trying again", 0},
		"run's next": {[]string{"run", "--not-done", "1", "--retries", "1", "--retry-delay", "1h", "--", "false"}, "trying again", 0},
	} {
		for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGKILL} {
			t.Run(fmt.Sprint(wait, "/", sig), func(t *testing.T) {
				s := newSandbox(t)
				s.write("list", "a\nb\nc\n")
				p := s.idemstore(c.args...).start()
				p.await(c.sign)
				store := s.store()
				counts := func() [3]int64 {
					stats, err := store.Stats(t.Context())
					require.NoError(t, err)
					return [3]int64{stats.Completed, stats.InProgress, stats.Interrupted}
				}
				want := [3]int64{int64(c.kept), 0, 0}
				s.until("the first item's record", func() bool { return counts() == want })

				p.signal(sig)
				if sig == syscall.SIGKILL {
					p.diesOf(sig)
				} else {
					p.exits(128 + int(sig))
				}
				assert.Equal(t, want, counts())
			})
		}
	}
}

func TestHaltEndsTheWaitsOfOtherItems(t *testing.T) {
	s := newSandbox(t)
	s.write("list", "7\n3\n")
	out := s.idemstore("each", "-j", "2", "--halt", "1", "--not-done", "7", "--retries", "1", "--retry-delay", "1h",
		"list", "--", "sh", "-c", "exit {}").exits(exitNo)
	assert.Contains(t, out, "--halt 1")

	s.write("list", "3\n3 \n3  \n")
	out = s.idemstore("each", "-j", "3", "--halt", "1", "--rate", "1/h", "list", "--", "false").exits(exitNo)
	assert.Contains(t, out, "1 failed, 0 interrupted, 2 not reached")
	assert.Equal(t, 1, strings.Count(s.idemstore("list").exits(0), "\n"))
}

func TestARateKeepsStartsApart(t *testing.T) {
	s := newSandbox(t)
	s.write("list", "a\nb\nc\nd\ne\n")
	s.idemstore("each", "-j", "5", "--rate", "600/m", "list", "--", "true").exits(0)

	var starts []time.Time
	for record, err := range s.store().List(t.Context(), idemstore.Filter{}) {
		require.NoError(t, err)
		starts = append(starts, record.StartedAt)
	}
	require.Len(t, starts, 5)
	slices.SortFunc(starts, time.Time.Compare)
	for i := range starts[1:] {
		assert.GreaterOrEqual(t, starts[i+1].Sub(starts[i]), 99*time.Millisecond)
	}
}

func TestADryRunLeavesEveryFileAsItWas(t *testing.T) {
	s := newSandbox(t)
	files := func() map[string]string {
		found := map[string]string{}
		require.NoError(t, filepath.WalkDir(s.dir, func(path string, _ fs.DirEntry, err error) error {
			data, _ := os.ReadFile(path) // A folder has none.
			found[path] = string(data)
			return err
		}))
		return found
	}
	dryRuns := func() {
		before := files()
		s.idemstore("each", "--dry-run", "--log", "log", "--resume", "--key", "k", "--id", "id", "list.csv", "--", "sh", "job.sh", "{id}").exits(0)
		s.idemstore("each", "--dry-run", "--mark-done", "--key", "new", "--id", "id", "list.csv", "--", "true", "{id}").exits(0)
		s.idemstore("run", "--dry-run", "--force", "--key", "k/a/", "--", "true").exits(0)
		assert.True(t, assert.ObjectsAreEqual(before, files()), "a file was made or changed")
	}
	s.write("list.csv", "id\na\nb\n")
	s.write("job.sh", "kill -9 $PPID")
	dryRuns()
	s.idemstore("each", "--key", "k", "--id", "id", "list.csv", "--", "sh", "job.sh", "{id}").diesOf(syscall.SIGKILL)
	dryRuns()
}

func TestAKilledPeriodNeverExpiresAndItsSurvivorsOverlap(t *testing.T) {
	s := newSandbox(t)
	earlier := time.Now().AddDate(0, 0, -3).Format(time.DateOnly)
	args := []string{"run", "--key", "r", "--per", "day", "--for", earlier, "--ttl", "1ms", "--", "sh", "-c", `trap "" TERM; echo >started; ` + untilReleased}
	first := s.idemstore(args...).start()
	s.awaitLines("started", 1)
	first.kill()

	today := []string{"run", "--key", "r", "--per", "day", "--no-overlap"}
	s.idemstore(append(today, "--", "true")...).exits(exitInProgress)
	s.write("release", "")
	assert.Contains(t, s.idemstore(append(today, "--wait", "--", "true")...).exits(0), "r/"+earlier+", is interrupted")

	s.idemstore(args...).exits(exitInterrupted)
	record, err := s.store().Get(t.Context(), "r/"+earlier)
	require.NoError(t, err)
	assert.Zero(t, record.ExpiresAt)
}

func TestAKillDuringAcceptLosesNoItem(t *testing.T) {
	const items = 10_000
	s := newSandbox(t)
	s.bash(fmt.Sprintf("seq %d >list", items)).exits(0)
	s.idemstore("each", "--key", "k", "--mark-done", "list", "--", "old").exits(0)
	store := s.store()
	first, err := store.Get(t.Context(), "k/1/")
	require.NoError(t, err)

	// The pipe stays open, so the kill comes in the middle.
	accept := s.idemstore("each", "--key", "k", "--accept", "-", "--", "new")
	stdin, err := accept.StdinPipe()
	require.NoError(t, err)
	accept.start()
	_, err = stdin.Write([]byte(s.read("list")))
	require.NoError(t, err)
	s.until("the first item to be accepted", func() bool {
		now, err := store.Get(t.Context(), "k/1/")
		require.NoError(t, err)
		return !slices.Equal(now.Fingerprint, first.Fingerprint)
	})
	accept.kill()

	stats, err := store.Stats(t.Context())
	require.NoError(t, err)
	assert.EqualValues(t, items, stats.Completed)
}

func TestShowAndListGiveTheNote(t *testing.T) {
	s := newSandbox(t)
	claim, _, err := s.store().Begin(t.Context(), "charge", idemstore.WithNote([]byte("ref 42\x1b")))
	require.NoError(t, err)
	require.NoError(t, claim.Abandon())

	assert.Regexp(t, `Note .*\n +\| ref 42\\x1b\n`, s.idemstore("show", "charge").exits(0))
	var listed []struct {
		Note     []byte `json:"note"`
		NoteText string `json:"note_text"`
	}
	out := s.idemstore("list", "--json").exits(0)
	require.NoError(t, json.Unmarshal([]byte(out), &listed))
	assert.Equal(t, "ref 42\x1b", string(listed[0].Note))
	assert.Equal(t, "ref 42\x1b", listed[0].NoteText)
}
