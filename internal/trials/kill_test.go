//go:build linux

package trials

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

// An effect is a line in a log outside the store. Each is one append, so the
// log has them in the order in which they happened.
type effect struct {
	verb    string
	subject string // an item's key, or a step of one
	process string
}

const (
	ran      = "ran"      // the process did the subject's work
	answered = "answered" // the store said that the subject was done, by the process
	reached  = "reached"  // the subject is the number of an item
	doomed   = "doomed"   // the process is about to be killed
	// resumedPrefix starts the keys whose callers ask to carry on after a kill.
	resumedPrefix = "resumed/"
)

type effectLog struct{ *os.File }

func openEffects(path string) (effectLog, error) {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	return effectLog{f}, err
}

func (l effectLog) note(verb, subject, process string) {
	// Lines of 64 bytes never cross a page, where a kill could cut them short.
	if _, err := fmt.Fprintf(l, "%-10s%-40s%13s\n", verb, subject, process); err != nil {
		panic(err)
	}
}

// work does items from a number on, with several callers racing for each, until
// the process is killed or a call fails.
func work(s *idemstore.Store, logPath string, from int) error {
	log, err := openEffects(logPath)
	if err != nil {
		return err
	}
	const callers, rivals = 12, 3
	var turns atomic.Int64
	failed := make(chan error, callers)
	for range callers {
		go func() {
			for {
				turn := int(turns.Add(1))
				item := from + turn/rivals
				err := doItem(s, log, item, turn%rivals)
				if err != nil && !isAny(err, idemstore.ErrInProgress, idemstore.ErrInterrupted, errDeclined) {
					failed <- fmt.Errorf("item %d: %w", item, err)
					return
				}
				log.note(reached, strconv.Itoa(item), "-")
			}
		}()
	}
	return <-failed
}

func doItem(s *idemstore.Store, log effectLog, item, rival int) (err error) {
	ctx, me := context.Background(), strconv.Itoa(os.Getpid())
	run := func(subject string) string {
		log.note(ran, subject, me)
		time.Sleep(time.Duration(item%7) * 300 * time.Microsecond)
		return me
	}
	opts := Request{Wait: rival == 1, Resume: item%5 == 0}.options()
	var key, by string
	switch item % 5 {
	case 0:
		key = fmt.Sprint(resumedPrefix, item)
		by, _, err = idemstore.Do(ctx, s, key, func(ctx context.Context, c *idemstore.Claim) (string, error) {
			for _, name := range []string{"#reserve", "#charge"} {
				by, err := idemstore.Step(ctx, c, name, func(context.Context) (string, error) { return run(key + name), nil })
				if err != nil {
					return "", err
				}
				log.note(answered, key+name, by)
			}
			return run(key), nil
		}, opts...)
	case 1:
		key = fmt.Sprint(paidPrefix, item)
		by, _, err = idemstore.DoTx(ctx, s, key, func(tx *idemstore.Tx) (string, error) { return me, pay(tx, key, me) })
	case 2:
		keys := []string{fmt.Sprint("item/", item), fmt.Sprint("item/", item+5), fmt.Sprint("item/", item+10)}
		_, err = runBatch(ctx, s, keys, func(key string) string { return packed(run(key)) },
			func(key string, err error, _ idemstore.BatchCounts) {
				if err == nil {
					log.note(answered, key, me)
				}
			})
		return err
	default:
		if item%500 == 4 && rival == 2 {
			return s.Compact(ctx)
		}
		key = fmt.Sprint("key/", item)
		by, _, err = idemstore.Do(ctx, s, key, func(context.Context, *idemstore.Claim) (string, error) {
			if rival == 0 && item%2 == 0 {
				return "", errDeclined
			}
			return run(key), nil
		}, opts...)
	}
	if err == nil {
		log.note(answered, key, by)
	}
	return err
}

// An effectChecker reads the log as it grows.
type effectChecker struct {
	verdict
	lines   *bufio.Reader
	partial string

	ranBy, doneBy map[string]string
	doomed        map[string]bool
	frontier      int // the highest item reached
	turns         int
}

func (c *effectChecker) catchUp() {
	for {
		text, err := c.lines.ReadString('\n')
		if c.partial += text; err != nil {
			return
		}
		fields := strings.Fields(c.partial)
		c.partial = ""
		c.check(effect{fields[0], fields[1], fields[2]})
	}
}

func (c *effectChecker) check(e effect) {
	earlier, done := c.ranBy[e.subject], c.doneBy[e.subject]
	switch e.verb {
	case doomed:
		c.doomed[e.process] = true
	case reached:
		item, _ := strconv.Atoi(e.subject)
		c.frontier, c.turns = max(c.frontier, item), c.turns+1
	case ran:
		resumed := strings.HasPrefix(e.subject, resumedPrefix)
		if done != "" || earlier != "" && !resumed {
			c.report(errTwice, "%s ran in process %s and again in %s", e.subject, earlier, e.process)
		} else if earlier != "" && !c.doomed[earlier] {
			c.report(errTakenOver, "%s was resumed by process %s while %s lived", e.subject, e.process, earlier)
		}
		c.ranBy[e.subject] = e.process
	case answered:
		if done != "" && done != e.process || earlier != e.process && !strings.HasPrefix(e.subject, paidPrefix) {
			c.report(errLost, "%s has the result of process %s, after %q; it ran in %q", e.subject, e.process, done, earlier)
		}
		c.doneBy[e.subject] = e.process
	}
}

// ledger returns what the log says that the store must hold.
func (c *effectChecker) ledger() *ledger {
	l := newLedger()
	completed := func(key, by string) fact {
		f := fact{state: idemstore.Completed, result: packed(by)}
		if strings.HasPrefix(key, resumedPrefix) {
			f.steps = 2
		}
		return f
	}
	for key, by := range c.ranBy {
		if done := completed(key, by); !strings.Contains(key, "#") {
			l.intend(key, fact{state: idemstore.Interrupted, steps: done.steps})()
			l.intend(key, done)
		}
	}
	for key, by := range c.doneBy {
		if !strings.Contains(key, "#") {
			l.intend(key, completed(key, by))()
		}
	}
	return l
}

// A killTrial keeps processes at work on one store and kills them at random.
type killTrial struct {
	shared bool
	kills  int
	// Controls set these.
	pathOf func(path string, start int) string
	meddle func(path string)
	spoil  func(plainCopy []byte)
	until  error
}

func (m killTrial) run(t *testing.T, rng *rand.Rand) *verdict {
	dir := t.TempDir()
	path, logPath := filepath.Join(dir, storeName), filepath.Join(dir, "effects")
	log, err := openEffects(logPath)
	require.NoError(t, err)
	defer log.Close()
	tail, err := os.Open(logPath)
	require.NoError(t, err)
	defer tail.Close()
	c := &effectChecker{lines: bufio.NewReader(tail), ranBy: map[string]string{}, doneBy: map[string]string{}, doomed: map[string]bool{}}

	var calls sync.WaitGroup
	starts := 0
	start := func() *process {
		p, path, from := spawn(t), path, max(0, c.frontier-20)
		if starts++; m.pathOf != nil {
			path = m.pathOf(path, starts)
		}
		require.NoError(t, p.call(Request{Op: opPayments}).err()) // it is up
		calls.Go(func() {
			err := p.call(Request{Op: opOpen, Path: path, Shared: m.shared, Sweep: 10 * time.Millisecond}).err()
			if err == nil {
				err = p.call(Request{Op: opWork, Path: logPath, From: from}).err()
			}
			if !errors.Is(err, errDied) {
				c.report(errWrongReply, "%v", err)
			}
		})
		return p
	}
	kill := func(p *process) {
		log.note(doomed, "-", strconv.Itoa(p.cmd.Process.Pid))
		p.stop()
		c.catchUp()
	}
	over := func() bool { return m.until == nil && c.err() != nil || m.until != nil && errors.Is(c.err(), m.until) }

	startAll := func() []*process {
		if m.shared {
			return []*process{start(), start(), start()}
		}
		return []*process{start()}
	}

	processes, copies := startAll(), 0
	for kills := len(processes); kills < m.kills && !over(); kills++ {
		victim := rng.IntN(len(processes))
		if rng.IntN(4) == 0 { // the newest, while it opens the store or just after
			victim = len(processes) - 1
			time.Sleep(time.Duration(rng.IntN(3000)) * time.Microsecond)
		} else {
			turns := c.turns + 60 + rng.IntN(120)
			await(t, "work to be done", func() bool {
				if c.catchUp(); m.meddle != nil {
					m.meddle(path)
				}
				return c.turns >= turns || over()
			})
		}
		if kills%max(m.kills/10, killsPerCopy) == 0 {
			for _, p := range processes {
				kill(p)
			}
			m.auditPlainCopy(t, c, path)
			processes, copies = startAll(), copies+1
			continue
		}
		kill(processes[victim])
		processes = append(append(processes[:victim], processes[victim+1:]...), start())
	}
	for _, p := range processes {
		kill(p)
	}
	calls.Wait()

	l := c.ledger()
	l.audit(&c.verdict, "after the last kill", path, l.allTold)
	t.Logf("seed %d: %d kills, %d plain copies, %d side effects, %d acknowledged results, %d keys whose work ran without one",
		*seed, len(c.doomed), copies, len(c.ranBy), len(c.doneBy), len(l.unsettled()))
	return &c.verdict
}

// killsPerCopy is the least number of kills from one plain copy to the next.
const killsPerCopy = 10

// auditPlainCopy copies the file alone, as cp would, while all its processes are dead.
func (m killTrial) auditPlainCopy(t *testing.T, c *effectChecker, path string) {
	image, err := os.ReadFile(path)
	if !errors.Is(err, os.ErrNotExist) { // no process has lived to create it
		require.NoError(t, err)
	}
	if m.spoil != nil {
		m.spoil(image)
	}
	copied := filepath.Join(t.TempDir(), storeName)
	require.NoError(t, os.WriteFile(copied, image, 0o600))
	l := c.ledger()
	if len(image) > 0 {
		l.auditReadOnly(t, &c.verdict, copied)
		after, err := os.ReadFile(copied)
		require.NoError(t, err)
		require.True(t, bytes.Equal(image, after), "a read-only store has changed its file")
	}
	l.audit(&c.verdict, "a plain copy", copied, l.allTold)
	require.NoError(t, os.Remove(copied))
}

func (l *ledger) auditReadOnly(t *testing.T, v *verdict, path string) {
	s, err := idemstore.Open(path, &idemstore.Options{ReadOnly: true, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	refused := l.auditAnswers(v, "read-only", func(key string) (idemstore.Record, error) { return s.Get(t.Context(), key) })
	require.False(t, refused, "a read-only store found damage")
	require.NoError(t, s.Close())
}

func TestKills(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, shared bool) {
		killTrial{shared: shared, kills: sized(20, 200, 1000)}.run(t, random(3)).requireClean(t)
	})
}

func TestKillControls(t *testing.T) {
	t.Parallel()
	for name, m := range map[string]killTrial{
		"processes use two different files": {
			until:  errTwice,
			pathOf: func(path string, start int) string { return path + strings.Repeat("-other", start%2) },
		},
		"the results are in another file": {
			until: errLost, kills: 8,
			pathOf: func(path string, _ int) string { return path + "-other" },
		},
		"the owners' lock files are removed": {until: errTakenOver, shared: true, meddle: removeOwnerFiles},
		"a plain copy leaves out the log":    {until: errLost, kills: 100, spoil: eraseFrames},
	} {
		t.Run(name, func(t *testing.T) {
			m.kills = cmp.Or(m.kills, 500)
			require.ErrorIs(t, m.run(t, random(4)).err(), m.until)
		})
	}
}

func eraseFrames(image []byte) {
	for _, f := range framesIn(image) {
		clear(image[f.offset:][:blockSize])
	}
}

func removeOwnerFiles(path string) {
	owners, _ := filepath.Glob(path + ".locks/owner-*") // the pattern is valid
	for _, owner := range owners {
		_ = os.Remove(owner) // its owner may have been quicker
	}
}
