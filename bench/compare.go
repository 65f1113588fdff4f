package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
)

type workload struct {
	name, title string
	goroutines  int
	replay      bool
	// own is set for a way of working that only idemstore has. It is compared
	// with the rivals' lone Begin+Complete.
	own func(*subject) load
}

const (
	loneWrite = "write-1"
	bareRead  = "bbolt, bare read"
)

var workloads = []workload{
	{name: loneWrite, title: "Begin+Complete, 1 goroutine", goroutines: 1},
	{name: "dotx", title: "DoTx, 1 goroutine", own: (*subject).transactions},
	{name: "batch", title: "Batch, 1 worker", own: (*subject).batches},
	{name: "write-8", title: "Begin+Complete, 8 goroutines", goroutines: 8},
	{name: "write-64", title: "Begin+Complete, 64 goroutines", goroutines: 64},
	{name: "write-512", title: "Begin+Complete, 512 goroutines", goroutines: maxGoroutines},
	{name: "replay-1", title: "Replay, 1 goroutine", goroutines: 1, replay: true},
	{name: "replay-max", title: "Replay, a goroutine per core", goroutines: runtime.GOMAXPROCS(0), replay: true},
}

// A contest is a workload with the series that run it.
type contest struct {
	workload
	series []*series
}

// named returns the series of that name, or nil.
func (c contest) named(name string) *series {
	for _, s := range c.series {
		if s.name == name {
			return s
		}
	}
	return nil
}

// fastest returns the series of one of the roles with the best median, or nil.
func (c contest) fastest(roles ...role) (best *series) {
	for _, s := range c.series {
		if slices.Contains(roles, s.role) && (best == nil || s.rate().median > best.rate().median) {
			best = s
		}
	}
	return best
}

func (r *runner) compare(ctx context.Context, out *report) error {
	out.heading("idemstore and other stores", r)
	headingOnly := out.Len()
	if slices.ContainsFunc(workloads, r.chose) {
		if err := errors.Join(r.race(ctx, out), r.closeStores()); err != nil {
			return err
		}
	}
	if err := r.study(ctx, out); err != nil {
		return err
	}
	if out.Len() == headingOnly {
		return errNothingToRun
	}
	out.explainBytes()
	return nil
}

var errNothingToRun = errors.New("none of the chosen stores can run the chosen workloads")

func (r *runner) chose(w workload) bool { return slices.Contains(r.workloads, w.name) }

// race runs the chosen workloads on all the chosen stores.
func (r *runner) race(ctx context.Context, out *report) error {
	for _, k := range kinds {
		if !slices.Contains(r.stores, k.name) {
			continue
		}
		if _, err := r.openFilled(ctx, k, r.records); errors.Is(err, errUnavailable) {
			r.logf("skipped %v", err)
			out.paragraph("Skipped %v.", err)
		} else if err != nil {
			return err
		}
	}
	contests := r.contests()
	if len(contests) == 0 {
		return errNothingToRun
	}

	var reads, writes [][]*series
	for _, c := range contests {
		switch {
		case c.replay:
			reads = append(reads, c.series)
		case c.own != nil: // among the lone writes that it is compared with
			writes[0] = slices.Concat(c.series, writes[0])
		default:
			writes = append(writes, c.series)
		}
	}
	// Replays come first, while all stores are the same size.
	if len(reads) > 0 {
		r.logf("warming up")
		if err := r.warm(ctx, reads[len(reads)-1]); err != nil {
			return err
		}
	}
	if err := r.interleave(ctx, reads...); err != nil {
		return err
	}
	// One workload at a time, so that what a turn leaves in a log is a cost to the same workload.
	for _, group := range writes {
		if err := r.interleave(ctx, group); err != nil {
			return err
		}
	}

	out.summary(contests)
	out.paragraph("![Operations per second, by store and workload](%s.svg)", chartName)
	for _, c := range contests {
		out.paragraph("## %s", c.title)
		out.details(c.series)
	}
	out.setups(r.subjects)
	return drawChart(r.out, contests)
}

// contests pairs the chosen workloads with the open stores that can run them.
func (r *runner) contests() (all []contest) {
	needLone := slices.ContainsFunc(workloads, func(w workload) bool { return w.own != nil && r.chose(w) })
	for _, w := range workloads {
		if !r.chose(w) && (w.name != loneWrite || !needLone) {
			continue
		}
		c := contest{workload: w}
		add := func(s *subject, name string, role role, load load) {
			length := shortTurn
			if s.kind.contends() && !w.replay {
				length = 1
			}
			c.series = append(c.series, &series{workload: w.name, name: name, role: role, subject: s, load: load, length: length})
		}
		for _, s := range r.subjects {
			switch k := s.kind; {
			case w.own != nil:
				if k.role == ours {
					add(s, k.name, ours, w.own(s))
				}
			case !w.replay:
				add(s, k.name, k.role, s.writes(w.goroutines, resultSize))
			case k.role == engine:
				if c.named(bareRead) == nil {
					add(s, bareRead, limit, replays(w.goroutines, r.records, s.store.(boltStore).bareRead))
				}
			case k.role != limit:
				add(s, k.name, k.role, replays(w.goroutines, r.records, s.once))
			}
		}
		if len(c.series) > 0 {
			all = append(all, c)
		}
	}
	return all
}

// summary sets idemstore against the main rival, any faster one, and bbolt's bare read.
func (r *report) summary(contests []contest) {
	var rows [][]string
	var lone contest
	for _, c := range contests {
		if c.name == loneWrite {
			lone = c
		}
		rivals := c
		if c.own != nil {
			rivals = lone
		}
		us := c.fastest(ours)
		for _, them := range slices.Compact([]*series{rivals.named(mainRival), rivals.fastest(rival, engine), c.named(bareRead)}) {
			if us != nil && them != nil {
				rows = append(rows, versusRow(c.title, us, them))
			}
		}
	}
	if rows == nil {
		return
	}
	r.table(versusHeader, rows)
	r.paragraph("A rival that is faster than Pebble has a row too. DoTx, which also writes one value of the caller's, " +
		"and Batch are set against the rivals' Begin+Complete with 1 goroutine. The log file shows the disk's limit and is no rival.")
}

var versusHeader = []string{"Work", ">Per second", "Against", ">Per second", ">Ratio of rates", ">Ratio of p99"}

func versusRow(title string, us, them *series) []string {
	return []string{
		title, perSecond(us.rate().median), them.name, perSecond(them.rate().median),
		times(ratio(us, them, turn.rate)), times(ratio(us, them, p99)),
	}
}

func (r *report) setups(subjects []*subject) {
	versions := map[string]string{}
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, dep := range build.Deps {
			versions[dep.Path] = dep.Version
		}
	}
	var rows [][]string
	for _, s := range subjects {
		version, records := versions[s.kind.module], count(s.used.Load())
		if server, ok := s.store.(server); ok {
			version = fmt.Sprintf("%s, client %s", server.version(), version)
		}
		if s.kind.name == "sqlite" {
			version = "driver " + version
		}
		if s.kind.role == limit {
			records = ""
		}
		rows = append(rows, []string{s.kind.name, version, s.kind.setup, records})
	}
	r.paragraph("## Stores")
	r.table([]string{"Store", "Version", "Setup", ">Records at the end"}, rows)
	r.paragraph("One write is an atomic look-up and synced claim, then a synced result with an expiry. Replays run first. " +
		"Writes then make each store grow, the faster ones more. idemstore and Pebble write for full turns, and all other turns " +
		"are a fifth as long. idemstore's clock runs until the checkpoint under way has ended. The other stores finish their " +
		"background work off the clock, before the next turn.")
}
