package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"time"
)

// A runner owns the open stores, and gives them turns one at a time.
type runner struct {
	config
	progress io.Writer
	started  time.Time
	machine  string
	scratch  string
	subjects []*subject
	profile  profiler
	children int64 // how many have been started
}

// A series is one load on one store, with the turns that it has had.
type series struct {
	workload, name string
	role           role
	subject        *subject
	load           load
	length         float64                                     // of its turns, in full turns; 0 means 1
	cold           bool                                        // its files are not read into the page cache before a turn
	rests          bool                                        // only the time within its operations counts
	before         func(ctx context.Context, repeat int) error // optional
	after          func() error                                // optional; the store has not settled yet
	turns          []turn
}

// shortTurn is the length of a turn that need not hold checkpoints.
const shortTurn = 0.2

func setLength(group []*series, length float64) {
	for _, s := range group {
		s.length = length
	}
}

func (r *runner) turnLength(s *series) time.Duration {
	return time.Duration(cmp.Or(s.length, 1) * float64(r.duration))
}

func (r *runner) logf(format string, args ...any) {
	fmt.Fprintf(r.progress, "%6.1fs  %s\n", time.Since(r.started).Seconds(), fmt.Sprintf(format, args...))
}

// open makes an empty store, and sets the first n keys aside for filling it.
func (r *runner) open(k kind, n int) (*subject, error) {
	dir, err := os.MkdirTemp(r.scratch, k.name+"-")
	if err != nil {
		return nil, err
	}
	s := &subject{kind: k, dir: dir}
	s.store, err = k.open(dir)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", k.name, err)
	}
	s.used.Store(int64(n))
	r.subjects = append(r.subjects, s)
	return s, nil
}

// openFilled makes a store of n records.
func (r *runner) openFilled(ctx context.Context, k kind, n int) (*subject, error) {
	s, err := r.open(k, n)
	if err != nil {
		return nil, err
	}
	r.logf("filling %s with %s records", k.name, count(n))
	if err := s.fill(ctx, n); err != nil {
		return nil, fmt.Errorf("filling %s: %w", k.name, err)
	}
	_, err = r.settle(ctx, s)
	return s, err
}

// closeStore closes s and removes its files.
func (r *runner) closeStore(s *subject) error {
	r.subjects = slices.DeleteFunc(r.subjects, func(other *subject) bool { return other == s })
	return errors.Join(s.shut(), os.RemoveAll(s.dir))
}

func (r *runner) closeStores() (err error) {
	for len(r.subjects) > 0 {
		err = errors.Join(err, r.closeStore(r.subjects[0]))
	}
	return err
}

// warm gives each series a turn of at least half length that is not counted.
func (r *runner) warm(ctx context.Context, group []*series) error {
	for _, s := range group {
		if err := s.subject.recache(); err != nil {
			return err
		}
		if _, err := s.load(max(r.turnLength(s), r.duration/2)); err != nil {
			return fmt.Errorf("%s on %s: %w", s.workload, s.name, err)
		}
		if _, err := r.settle(ctx, s.subject); err != nil {
			return err
		}
	}
	return nil
}

// interleave gives every series a turn, and repeats that. The series of a group
// are to be compared, so they run next to each other, in an order that rotates.
func (r *runner) interleave(ctx context.Context, groups ...[]*series) error {
	for repeat := range r.repeats {
		for _, group := range groups {
			for i := range group {
				s := group[(i+repeat)%len(group)]
				t, err := r.takeTurn(ctx, s, repeat)
				if err != nil {
					return fmt.Errorf("%s on %s: %w", s.workload, s.name, err)
				}
				s.turns = append(s.turns, t)
				r.logf("%d/%d  %-11s %-20s %9s/s  p99 %s", repeat+1, r.repeats, s.workload, s.name, count(t.rate()), brief(t.p99))
			}
		}
	}
	return nil
}

func (r *runner) takeTurn(ctx context.Context, s *series, repeat int) (t turn, err error) {
	runtime.GC() // of the last store's garbage
	if !s.cold {
		if err := s.subject.recache(); err != nil {
			return t, err
		}
	}
	if s.before != nil {
		if err := s.before(ctx, repeat); err != nil {
			return t, err
		}
	}
	before, err := s.subject.usage()
	if err != nil {
		return t, err
	}
	err = r.profile.during(r.cpuProfile != "" && s.role == ours, s.workload, func() (err error) {
		t, err = r.timeLoad(s)
		return err
	})
	if err != nil {
		return t, err
	}
	after, err := r.settle(ctx, s.subject)
	t.written = after.device - before.device
	return t, err
}

// timeLoad runs a series' load, and then waits on the clock for a checkpoint that
// is under way. What stays in the log is checkpointed in the store's next turn.
func (r *runner) timeLoad(s *series) (turn, error) {
	checkpointsBefore, err := s.subject.countCheckpoints()
	if err != nil {
		return turn{}, err
	}
	start := time.Now()
	parts, err := s.load(r.turnLength(s))
	if err == nil && s.after != nil {
		err = s.after()
	}
	if _, ok := s.subject.store.(checkpointer); ok && err == nil {
		err = awaitIdle()
	}
	elapsed := time.Since(start)
	if err != nil {
		return turn{}, err
	}

	latencies := slices.Concat(parts...)
	if s.rests {
		elapsed = 0
		for _, latency := range latencies {
			elapsed += latency
		}
	}
	t := newTurn(latencies, elapsed)
	checkpointsAfter, err := s.subject.countCheckpoints()
	t.checkpoints = checkpointsAfter - checkpointsBefore
	return t, err
}

// settle waits until s has no background work that could run into another's turn.
func (r *runner) settle(ctx context.Context, s *subject) (usage, error) {
	window := min(60*time.Millisecond, r.duration) // Badger looks for work every 50 ms
	last, err := s.usage()
	for start := time.Now(); err == nil; {
		if err := sleep(ctx, window); err != nil {
			return last, err
		}
		var busy bool
		if b, ok := s.store.(background); ok {
			busy, err = b.busy()
			if err != nil {
				break
			}
		}
		before := last
		last, err = s.usage()
		if err == nil && !busy && last.idleSince(before) {
			break
		}
		if time.Since(start) > 2*time.Minute {
			return last, fmt.Errorf("%s is still working two minutes after its turn", s.kind.name)
		}
	}
	return last, err
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err()
}
