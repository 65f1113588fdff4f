//go:build linux

package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/pprof/profile"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/idemstore/idemstore"
)

func TestMain(m *testing.M) {
	exitIfChild()
	m.Run()
}

func usualWork(k key) []byte { return k.result(resultSize) }

func TestStoresObeyTheProtocol(t *testing.T) {
	const stored, racers = 100, 16
	for _, kind := range kinds {
		if kind.role == limit {
			continue
		}
		t.Run(kind.name, func(t *testing.T) {
			dir := t.TempDir()
			s, err := kind.open(dir)
			if errors.Is(err, errUnavailable) {
				t.Skip(err)
			}
			require.NoError(t, err)
			t.Cleanup(func() { assert.NoError(t, s.close()) })
			require.NoError(t, s.fill(t.Context(), stored))

			fresh := nthKey(stored)
			result, replayed, err := s.once(fresh, func(k key) []byte {
				_, _, err := s.once(k, usualWork)
				assert.ErrorIs(t, err, errClaimed, "the claim is there while the work runs")
				return usualWork(k)
			})
			require.NoError(t, err)
			require.False(t, replayed)
			require.Equal(t, usualWork(fresh), result)

			for n := stored + 1; n < 2*stored; n++ {
				var runs atomic.Int64
				var all sync.WaitGroup
				for range racers {
					all.Go(func() {
						_, _, err := s.once(nthKey(n), func(k key) []byte { runs.Add(1); return usualWork(k) })
						if err != nil {
							assert.ErrorIs(t, err, errClaimed)
						}
					})
				}
				all.Wait()
				require.EqualValues(t, 1, runs.Load(), "racing callers get one claim")
			}

			allReplay := func() {
				for n := range 2 * stored {
					result, replayed, err := s.once(nthKey(n), func(key) []byte { return []byte("ran again") })
					require.NoError(t, err)
					require.True(t, replayed)
					require.Equal(t, usualWork(nthKey(n)), result)
				}
			}
			allReplay()
			require.NoError(t, s.close())
			s, err = kind.open(dir)
			require.NoError(t, err)
			allReplay()
		})
	}
}

func TestLogFileHoldsEveryWrite(t *testing.T) {
	dir := t.TempDir()
	s, err := openLogFile(dir)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.close()) })
	var all sync.WaitGroup
	for n := range 20 {
		all.Go(func() {
			_, _, err := s.once(nthKey(n), usualWork)
			assert.NoError(t, err)
		})
	}
	all.Wait()
	log := readFile(t, dir, "log")[:1<<16]
	for n := range 20 {
		assert.Equal(t, 2, strings.Count(log, nthKey(n).text))
		assert.Contains(t, log, string(usualWork(nthKey(n))))
	}
}

func readFile(t *testing.T, dir, name string) string {
	data, err := os.ReadFile(filepath.Join(dir, name))
	require.NoError(t, err)
	return string(data)
}

// runSmall runs the program, checks that it cleans up, and returns the output folder.
func runSmall(t *testing.T, args ...string) string {
	scratch, out := t.TempDir(), t.TempDir()
	cfg, err := parseFlags(append([]string{"-records=500", "-duration=10ms", "-repeats=1", "-sharers=4", "-dir", scratch, "-out", out}, args...))
	require.NoError(t, err)
	require.NoError(t, run(t.Context(), cfg, io.Discard, t.Output()))
	left, err := os.ReadDir(scratch)
	require.NoError(t, err)
	require.Empty(t, left)
	return out
}

func TestComparison(t *testing.T) {
	out := runSmall(t)
	text := readFile(t, out, "comparison.md")
	for _, w := range workloads {
		assert.Contains(t, text, "\n| "+w.title+" | ")
	}
	for _, want := range []string{
		"| Cold replay, 1 goroutine |", "| A lone sharer, busy |", "| A lone sharer, resting 10ms |", "| 4 busy sharers |",
		"| Open and one look-up |", "with a full log |", "| A new store's files", "| Heap of a busy store",
		"| List of 10 interrupted records |", "| What being cold adds",
	} {
		assert.Contains(t, text, want)
	}
	for _, k := range kinds {
		assert.Regexp(t, `\| `+k.name+` \| [1-9]|Skipped `+k.name+":", text)
	}
	assert.Contains(t, readFile(t, out, "comparison.svg"), ">idemstore<")
	assert.Contains(t, readFile(t, out, "comparison.png"), "PNG")
}

func TestMissingRedisIsSkipped(t *testing.T) {
	t.Setenv("PATH", "")
	out := runSmall(t, "-stores=idemstore,redis", "-workloads=replay-1")
	assert.Contains(t, readFile(t, out, "comparison.md"), "redis-server is not installed")
}

func readProfile(t *testing.T, dir string) string {
	p, err := profile.ParseData([]byte(readFile(t, dir, "cpu")))
	require.NoError(t, err)
	return p.String()
}

func TestProfileHoldsOnlyIdemstore(t *testing.T) {
	dir := t.TempDir()
	runSmall(t, "-stores=idemstore,pebble", "-workloads=replay-1", "-duration=100ms", "-cpuprofile", filepath.Join(dir, "cpu"))
	text := readProfile(t, dir)
	assert.Contains(t, text, "PeriodType: cpu")
	assert.NotContains(t, text, "pebbleStore")
}

// A turn that ends by the clock may get too little of a busy processor to be sampled even once.
func TestProfileNamesTheWorkload(t *testing.T) {
	dir := t.TempDir()
	r, s := openSubject(t)
	r.cpuProfile = filepath.Join(dir, "cpu")
	replay := replays(1, 2000, s.once)
	for20Ticks := func(d time.Duration) (latencies [][]time.Duration, err error) {
		start, err := s.usage()
		for now := start; err == nil && now.ticks < start.ticks+20; now, err = s.usage() {
			if latencies, err = replay(d); err != nil {
				break
			}
		}
		return latencies, err
	}
	_, err := r.takeTurn(t.Context(), &series{workload: "replay-1", role: ours, subject: s, load: for20Ticks}, 0)
	require.NoError(t, err)
	require.NoError(t, r.profile.save(r.cpuProfile))
	assert.Contains(t, readProfile(t, dir), "workload:[replay-1]")
}

func TestAgeing(t *testing.T) {
	text := readFile(t, runSmall(t, "-ageing"), "ageing.md")
	for _, want := range []string{
		"| 5,000 records: Replay, 1 goroutine |", "| 5,000 records: heap per record |", "removed for each added |",
		"| While nine tenths are swept", "| After nine tenths expired", "| Then after Compact", "| Time for results of 64 KiB over 256 B |",
	} {
		assert.Contains(t, text, want)
	}

	// The sweep leaves a tenth of the records, and those that were added meanwhile.
	var added int
	_, err := fmt.Sscan(strings.ReplaceAll(text[strings.Index(text, "Callers added "):], ",", ""), new(string), new(string), &added)
	require.NoError(t, err)
	assert.Regexp(t, "Sweeping the rest .* left "+count(50+added)+" records", text)
}

func TestSummaryNamesPebbleAndAnyFasterRival(t *testing.T) {
	at := func(name string, role role, rates ...int) *series {
		s := &series{name: name, role: role}
		for _, rate := range rates {
			s.turns = append(s.turns, turn{ops: rate, elapsed: time.Second, p99: time.Second / time.Duration(rate)})
		}
		return s
	}
	var out report
	out.summary([]contest{
		{workloads[0], []*series{
			at("idemstore", ours, 50, 60, 70), at("lucky", rival, 10, 10, 500),
			at("steady", engine, 100, 100, 100), at("pebble", rival, 40, 40, 40), at("log", limit, 900, 900, 900),
		}},
		{workloads[1], []*series{at("idemstore", ours, 110, 130, 120)}},
	})
	assert.Contains(t, out.String(), "| Begin+Complete, 1 goroutine | 60 | steady | 100 | 0.60× (0.50–0.70) | 1.67× (1.43–2.00) |")
	assert.Contains(t, out.String(), "| Begin+Complete, 1 goroutine | 60 | pebble | 40 | 1.50× (1.25–1.75) |")
	assert.NotContains(t, out.String(), "lucky")
	assert.Contains(t, out.String(), "| DoTx, 1 goroutine | 120 | steady | 100 | 1.20× (1.10–1.30) |")
}

func openSubject(t *testing.T) (*runner, *subject) {
	r := &runner{config: config{duration: time.Millisecond}, progress: t.Output(), scratch: t.TempDir()}
	s, err := r.openFilled(t.Context(), tuned(idemstore.Options{}), 2000)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, r.closeStores()) })
	return r, s
}

func TestBackgroundWorkIsOnTheClock(t *testing.T) {
	const work = 100 * time.Millisecond
	r, s := openSubject(t)
	leaveWork := func(time.Duration) ([][]time.Duration, error) {
		var started atomic.Bool
		go func() {
			for start := time.Now(); time.Since(start) < work; {
				started.Store(true)
			}
		}()
		for !started.Load() {
			runtime.Gosched()
		}
		return [][]time.Duration{{time.Microsecond}}, nil
	}
	got, err := r.timeLoad(&series{subject: s, load: leaveWork})
	require.NoError(t, err)
	assert.GreaterOrEqual(t, got.elapsed, work)
}

func TestCheckpointsAreCounted(t *testing.T) {
	r, s := openSubject(t)
	require.NoError(t, s.shut()) // which waits for the last checkpoint of the filling
	require.NoError(t, s.reopen())
	got, err := r.timeLoad(&series{subject: s, load: replays(1, 2000, s.once)})
	require.NoError(t, err)
	assert.Zero(t, got.checkpoints)

	got, err = r.timeLoad(&series{subject: s, load: func(time.Duration) ([][]time.Duration, error) {
		return [][]time.Duration{{1}}, s.store.(idemStore).fillRange(t.Context(), 2000, 42_000, ttl)
	}})
	require.NoError(t, err)
	assert.Positive(t, got.checkpoints)
}

func TestAColdStoreIsReadFromTheDisk(t *testing.T) {
	_, s := openSubject(t)
	var fs unix.Statfs_t
	require.NoError(t, unix.Statfs(s.dir, &fs))
	if fs.Type != unix.EXT4_SUPER_MAGIC {
		t.Skip("only ext4 is known to drop its pages and count its reads")
	}
	bytesRead := func() int64 {
		var usage unix.Rusage
		require.NoError(t, unix.Getrusage(unix.RUSAGE_SELF, &usage))
		return 512 * int64(usage.Inblock) //nolint:unconvert // 32 bits on some machines
	}
	before := bytesRead()
	require.NoError(t, s.reopenCold())
	_, err := timeList(t.Context(), s, idemstore.Filter{}, 2000)
	require.NoError(t, err)
	assert.Greater(t, bytesRead()-before, int64(2000*resultSize))
}

func TestBadFlags(t *testing.T) {
	for args, want := range map[string]string{
		"-stores=rocksdb":              `unknown store "rocksdb"`,
		"-workloads=sweep":             `unknown workload "sweep"`,
		"-ageing -workloads=write-1":   `unknown workload "write-1"`,
		"-ageing -stores=pebble":       "takes no -stores",
		"-stores=pebble -cpuprofile=p": "not among the -stores",
		"-repeats=0":                   "at least 1",
		"-sharers=1":                   "at least 2",
		"pebble":                       "unexpected argument",
	} {
		_, err := parseFlags(strings.Fields(args))
		assert.ErrorContains(t, err, want)
	}
}

func TestAFolderInMemoryIsFlagged(t *testing.T) {
	var fs unix.Statfs_t
	if err := unix.Statfs("/dev/shm", &fs); err != nil || fs.Type != unix.TMPFS_MAGIC {
		t.Skip("/dev/shm is not a tmpfs")
	}
	text, err := describeMachine("/dev/shm")
	require.NoError(t, err)
	assert.Contains(t, text, "a sync does nothing")
}
