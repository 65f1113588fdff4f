// Bench compares idemstore with the stores that people would use instead, and,
// with -ageing, with itself as it grows and ages. With -postgres it compares idempg
// with hand-written SQL, on a scratch server. It writes Markdown tables and a
// chart. It runs on Linux, and needs cgo for SQLite and redis-server for Redis.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"
)

type config struct {
	ageing     bool
	postgres   bool
	records    int
	duration   time.Duration
	repeats    int
	sharers    int
	stores     []string
	workloads  []string
	dir, out   string
	cpuProfile string
}

func main() {
	log.SetFlags(0)
	exitIfChild()
	cfg, err := parseFlags(os.Args[1:])
	if err == nil {
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
		context.AfterFunc(ctx, stop) // a second signal does not wait for the turn to end
		err = run(ctx, cfg, os.Stdout, os.Stderr)
		if errors.Is(err, context.Canceled) {
			err = errors.New("interrupted")
		}
		stop()
	}
	if err != nil {
		log.Fatal("bench: ", err)
	}
}

func parseFlags(args []string) (cfg config, err error) {
	var storeNames, workloadNames, scenarioNames, postgresNames []string
	for _, k := range kinds {
		storeNames = append(storeNames, k.name)
	}
	for _, w := range workloads {
		workloadNames = append(workloadNames, w.name)
	}
	for _, s := range studies {
		workloadNames = append(workloadNames, s.name)
	}
	for _, s := range scenarios {
		scenarioNames = append(scenarioNames, s.name)
	}
	for _, w := range postgresWorkloads {
		postgresNames = append(postgresNames, w.name)
	}

	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	flags.BoolVar(&cfg.ageing, "ageing", false, "measure idemstore against itself as it grows and ages")
	flags.BoolVar(&cfg.postgres, "postgres", false, "compare idempg with hand-written SQL, on a scratch PostgreSQL server")
	flags.IntVar(&cfg.records, "records", 1_000_000, "records stored first")
	flags.DurationVar(&cfg.duration, "duration", 0, "length of a full turn (default 2s, or 1s with -ageing)")
	flags.IntVar(&cfg.repeats, "repeats", 5, "turns for each store and workload")
	flags.IntVar(&cfg.sharers, "sharers", 100, "processes in the workload share-crowd")
	stores := flags.String("stores", "", "comma-separated `list` from "+strings.Join(storeNames, ",")+" (default all)")
	work := flags.String("workloads", "", "comma-separated `list` from "+strings.Join(workloadNames, ",")+
		"\nor with -ageing from "+strings.Join(scenarioNames, ",")+
		"\nor with -postgres from "+strings.Join(postgresNames, ",")+" (default all)")
	flags.StringVar(&cfg.dir, "dir", os.TempDir(), "scratch `folder`, on the disk to be measured")
	flags.StringVar(&cfg.out, "out", "results", "`folder` for the tables and the chart")
	flags.StringVar(&cfg.cpuProfile, "cpuprofile", "", "write a CPU profile of idemstore's measured turns to `file`;\npick one kind with pprof's -tagfocus=workload=NAME")
	if err := flags.Parse(args); err != nil {
		return cfg, err
	}
	if cfg.duration == 0 {
		cfg.duration = 2 * time.Second
		if cfg.ageing {
			cfg.duration = time.Second
		}
	}
	switch {
	case flags.NArg() > 0:
		return cfg, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case cfg.records < 10 || cfg.repeats < 1 || cfg.duration < time.Millisecond:
		return cfg, errors.New("-records must be at least 10, -repeats at least 1 and -duration at least 1ms")
	case cfg.sharers < 2:
		return cfg, errors.New("-sharers must be at least 2")
	case cfg.ageing && *stores != "":
		return cfg, errors.New("-ageing measures only idemstore, so it takes no -stores")
	case cfg.postgres && (cfg.ageing || *stores != "" || cfg.dir != os.TempDir()):
		return cfg, errors.New("-postgres takes no -ageing, -stores or -dir; TMPDIR chooses the server's disk")
	case cfg.postgres:
		workloadNames = postgresNames
	case cfg.ageing:
		workloadNames = scenarioNames
	}
	cfg.stores, err = choose("store", *stores, storeNames)
	if err != nil {
		return cfg, err
	}
	if !slices.Contains(cfg.stores, "idemstore") && cfg.cpuProfile != "" {
		return cfg, errors.New("-cpuprofile profiles idemstore, which is not among the -stores")
	}
	cfg.workloads, err = choose("workload", *work, workloadNames)
	return cfg, err
}

func choose(what, list string, known []string) (chosen []string, err error) {
	if list == "" {
		return known, nil
	}
	for name := range strings.SplitSeq(list, ",") {
		name = strings.TrimSpace(name)
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("unknown %s %q: choose from %s", what, name, strings.Join(known, ", "))
		}
		chosen = append(chosen, name)
	}
	return chosen, nil
}

// ballast is the heap that the program keeps whichever stores are open. Without
// it, how often one store's garbage is collected would depend on the others' heaps.
const ballast = 256 << 20

// run measures, and writes the report both to stdout and to the output folder.
func run(ctx context.Context, cfg config, stdout, progress io.Writer) (err error) {
	if err := errors.Join(os.MkdirAll(cfg.out, 0o755), os.MkdirAll(cfg.dir, 0o755)); err != nil {
		return err
	}
	if cfg.cpuProfile != "" {
		if err := os.WriteFile(cfg.cpuProfile, nil, 0o644); err != nil {
			return err
		}
	}
	defer runtime.KeepAlive(make([]byte, ballast))
	r := &runner{config: cfg, progress: progress, started: time.Now()}
	r.machine, err = describeMachine(cfg.dir)
	if err != nil {
		return err
	}
	r.logf("%s", r.machine)
	r.scratch, err = os.MkdirTemp(cfg.dir, "idemstore-bench-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.closeStores(), os.RemoveAll(r.scratch)) }()

	measure, name := r.compare, "comparison.md"
	if cfg.ageing {
		measure, name = r.age, "ageing.md"
	}
	if cfg.postgres {
		measure, name = r.comparePostgres, "postgres.md"
	}
	var report report
	if err := measure(ctx, &report); err != nil {
		return err
	}
	fmt.Fprint(stdout, report.String())
	if err := os.WriteFile(filepath.Join(cfg.out, name), []byte(report.String()), 0o644); err != nil {
		return err
	}
	r.logf("wrote %s", filepath.Join(cfg.out, name))
	return r.profile.save(cfg.cpuProfile)
}
