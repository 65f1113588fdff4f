package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/console"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/job"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/process"
)

const maxWorkers = 1024

// An eachCommand is one use of `idemstore each`.
type eachCommand struct {
	db      *database
	name    keyFlag
	list    listFlags
	ttl     ttlFlag
	periods periodFlags
	control controlFlags
	rate    rateFlag
	logPath textFlag

	workers, halt int

	resume, wait, accept, markDone, dryRun, quiet bool
}

func newEachCommand(db *database) *cobra.Command {
	e := &eachCommand{db: db}
	cmd := &cobra.Command{
		Use:   "each [flags] FILE -- COMMAND [ARG...]",
		Short: "Run a command once for each line or row of a list",
		Long: `Run a command once for each item of FILE, or of stdin if FILE is -. Start it
again at any time: it skips the items that are done and retries those that failed.

An item is a line, known by its text. Each {} is replaced by the item, which never
passes through a shell. Without a {}, the item is the last argument.

With --id, FILE is CSV or JSON Lines, and an item is a row, known by its id. Each
{FIELD} is replaced by that cell; {{ and }} are braces. A finished row whose command
has changed is reported, and never run again. A bad file runs nothing.

An item that is killed, or exits with 124 (timeout) or 129 to 159 (a killed child),
is left interrupted and is not retried. With --strict, so is any item that fails.

The first Ctrl-C lets running items finish, and the second interrupts them. The
exit status is 0 only if nothing is left to do.`,
		Example: `  idemstore each --key payouts --id invoice --strict payouts.csv -- ./pay {invoice} {amount}
  idemstore each -j 8 urls.txt -- curl -fsSO {}
  idemstore each --key digest --per day --rate 5/s users.txt -- ./send-digest --to={}
  find . -name '*.png' -print0 | idemstore each -0 - -- optipng {}`,
		Args: func(cmd *cobra.Command, args []string) error {
			if cmd.ArgsLenAtDash() != 1 || len(args) < 2 {
				return usageError(cmd, fmt.Errorf("usage: %s", cmd.UseLine()))
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := e.checkFlags(cmd.Flags()); err != nil {
				return usageError(cmd, err)
			}
			return e.run(cmd.Context(), args[0], args[1:])
		},
	}
	f := cmd.Flags()
	f.Var(&e.name, "key", "the job's `NAME` (default: made from the command and working folder)")
	e.list.addTo(cmd)
	f.IntVarP(&e.workers, "jobs", "j", 1, "run `N` items at once")
	f.Var(&e.ttl, "ttl", "remember each item for this `TIME`: 90m, 24h, 7d, forever (default forever; with --per, 400 days)")
	e.periods.addTo(cmd, "run each item once per calendar `PERIOD`", catchUpHelp)
	f.BoolVar(&e.resume, "resume", false, "run interrupted items again")
	e.control.addTo(f)
	f.Var(&e.rate, "rate", "start items no faster than this `RATE`: 5/s, 100/m, 1000/h")
	f.IntVar(&e.halt, "halt", 0, "start no more once `N` items have failed or been interrupted")
	f.BoolVar(&e.wait, "wait", false, "wait for items that others hold, and run them if they failed")
	f.Var(&e.logPath, "log", "append a line of JSON to `FILE` for each item that is not skipped")
	f.BoolVar(&e.accept, "accept", false, "run nothing; record that finished items count as done under this command")
	f.BoolVar(&e.markDone, "mark-done", false, "run nothing; record the list as done")
	f.BoolVar(&e.dryRun, "dry-run", false, "print the commands that would run, and change nothing")
	f.BoolVarP(&e.quiet, "quiet", "q", false, "no progress bar, and no summary unless something is left")
	suggest(cmd, "ttl", "90m", "24h", "7d", "forever")
	return cmd
}

func (e *eachCommand) checkFlags(flags *pflag.FlagSet) error {
	named := e.name.String() != ""
	switch {
	case e.workers < 1 || e.workers > maxWorkers:
		return fmt.Errorf("-j must be from 1 to %d", maxWorkers)
	case len(e.name.String()) > job.MaxName:
		return fmt.Errorf("--key must be at most %d bytes", job.MaxName)
	case flags.Changed("halt") && e.halt < 1:
		return errors.New("--halt must be 1 or more")
	case e.list.hasRows() && !named:
		return errors.New("--id needs --key, so that the job stays the same when its command changes")
	case e.accept && !named:
		return errors.New("--accept needs --key: without one, another command is another job")
	case e.accept && e.markDone:
		return errors.New("give --accept or --mark-done, not both")
	}
	return cmp.Or(e.list.check(), e.control.check(flags))
}

// settlement returns the way in which items are to be recorded instead of run, or zero.
func (e *eachCommand) settlement() job.Settlement {
	switch {
	case e.accept:
		return job.Accept
	case e.markDone:
		return job.MarkDone
	}
	return 0
}

func (e *eachCommand) run(ctx context.Context, path string, args []string) error {
	// Most of a long list's memory holds no pointers, so collecting more often costs little.
	// The ballast is never touched, and keeps a short list from being collected all the time.
	debug.SetGCPercent(25)
	defer runtime.KeepAlive(make([]byte, 16<<20))

	now := time.Now()
	period, err := e.periods.period(now)
	if err != nil {
		return err
	}
	if period.MayBeForgotten(now) {
		return errTooOld(period)
	}
	if err := e.checkLogPath(path, e.db.path()); err != nil {
		return err
	}
	items, err := e.list.open(path, args, e.name.String(), e.quiet)
	if err != nil {
		return err
	}
	defer items.close()
	if err := e.checkProgram(items.program); err != nil {
		return err
	}

	each := e.newJob(items, period)
	switch {
	case e.dryRun:
		return previewJob(e.db, func(store *idemstore.Store, tracker process.Tracker) error {
			return e.preview(ctx, each, store, tracker)
		})
	case e.settlement() != 0:
		return e.settle(ctx, each)
	}
	return e.runItems(ctx, each)
}

// checkProgram refuses a job whose every item would fail to start. program is empty if it depends on the item.
func (e *eachCommand) checkProgram(program string) error {
	if program == "" || e.settlement() != 0 {
		return nil
	}
	if e.dryRun {
		warnOfMissingProgram(program)
		return nil
	}
	_, err := process.Find(program)
	return err
}

// checkLogPath refuses a log whose lines would spoil one of the files that the job needs.
func (e *eachCommand) checkLogPath(needed ...string) error {
	log, err := os.Stat(string(e.logPath))
	if err != nil || !log.Mode().IsRegular() {
		return nil
	}
	for _, path := range needed {
		if other, err := statArgument(path); err == nil && os.SameFile(log, other) {
			return fmt.Errorf("--log %s is the list or the store; name another file", e.logPath)
		}
	}
	return nil
}

// statArgument is os.Stat, but takes "-" for stdin.
func statArgument(path string) (os.FileInfo, error) {
	if path == "-" {
		return os.Stdin.Stat()
	}
	return os.Stat(path)
}

// newJob returns the job that the flags ask for.
func (e *eachCommand) newJob(items openList, period job.Period) job.Each {
	retention := job.Retention{TTL: time.Duration(e.ttl), Period: period}
	if e.ttl == 0 && period.Name == "" {
		retention.TTL = idemstore.Forever
	}
	return job.Each{
		Keys:      job.ItemKeys{Job: items.jobPrefix, Period: period.Name},
		Source:    items.source,
		Retention: retention,
		Failures:  e.control.failureRules(),
		Retries:   e.control.retryRules(),
		Workers:   e.workers,
		Timeout:   time.Duration(e.control.timeout),
		Interval:  e.rate.interval,
		Halt:      e.halt,
		Resume:    e.resume,
		Wait:      e.wait,
		Quiet:     e.quiet,
	}
}

func (e *eachCommand) runItems(ctx context.Context, each job.Each) error {
	store, tracker, err := e.db.openForJob()
	if err != nil {
		return err
	}
	each.Log, err = e.prepare(ctx, each, store)
	if err != nil {
		return errors.Join(err, store.Close())
	}

	catcher := process.Catch()
	counts, stopped := each.Run(ctx, store, tracker, catcher.Signals)
	signals := catcher.Release()
	closeErr := cmp.Or(store.Close(), each.Log.Close())

	err = cmp.Or(e.summarize(each.Keys, counts, stopped), closeErr)
	return thenDie(err, signals.Fatal())
}

// prepare does all that comes before the first item, and returns the log if there is to be one.
func (e *eachCommand) prepare(ctx context.Context, each job.Each, store *idemstore.Store) (*job.Log, error) {
	if err := e.checkLogPath(e.db.path()); err != nil { // The store may be new.
		return nil, err
	}
	if err := e.check(ctx, each, store); err != nil {
		return nil, err
	}
	if !e.accept { // That adds no item, so it starts no job.
		if err := each.RememberScheme(ctx, store); err != nil {
			return nil, err
		}
	}
	if e.logPath == "" {
		return nil, nil
	}
	return job.OpenLog(string(e.logPath))
}

// check does as much of prepare as changes nothing.
func (e *eachCommand) check(ctx context.Context, each job.Each, store *idemstore.Store) error {
	if err := each.Check(ctx, store); err != nil {
		return err
	}
	return e.mentionInterruptedPeriods(ctx, each, store)
}

// settle catches no signals: each item is settled by one write, so it can be stopped anywhere.
func (e *eachCommand) settle(ctx context.Context, each job.Each) error {
	mode := createIfMissing
	if e.accept {
		mode = readWrite
	}
	store, err := e.db.open(mode)
	if err != nil {
		return err
	}
	each.Log, err = e.prepare(ctx, each, store)
	if err != nil {
		return errors.Join(err, store.Close())
	}
	counts, stopped := each.Settle(ctx, store, e.settlement())
	closeErr := cmp.Or(store.Close(), each.Log.Close())
	return cmp.Or(e.summarize(each.Keys, counts, stopped), closeErr)
}

// preview is a dry run. A nil store is one that has yet to be created.
func (e *eachCommand) preview(ctx context.Context, each job.Each, store *idemstore.Store, tracker process.Tracker) error {
	if store != nil {
		if err := e.check(ctx, each, store); err != nil {
			return err
		}
	}

	out := bufio.NewWriter(console.Stdout)
	var counts job.Counts
	var err error
	if e.settlement() != 0 {
		counts, err = each.PreviewSettling(ctx, store, e.settlement(), out)
	} else {
		counts, err = each.Preview(ctx, store, tracker, out)
	}
	err = cmp.Or(err, out.Flush())
	if process.ReaderGone(err) {
		return nil
	}
	if err != nil {
		return err
	}

	summary := "dry run: " + counts.Summary(e.wordForDone())
	if store == nil {
		summary += "\n" + noStoreYet
	}
	console.Notef("%s", summary)
	return nil
}
