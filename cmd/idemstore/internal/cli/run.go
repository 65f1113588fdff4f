package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/console"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/job"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/process"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/quote"
)

// A runCommand is one use of `idemstore run`.
type runCommand struct {
	db      *database
	name    keyFlag
	inputs  []string
	ttl     ttlFlag
	periods periodFlags
	control controlFlags

	wait, resume, force, noOverlap, dryRun, quiet bool
}

func newRunCommand(db *database) *cobra.Command {
	r := &runCommand{db: db}
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG...]",
		Short: "Run a command once, and afterwards replay its output",
		Long: `Run a command once, and afterwards replay its stdout and stderr.

Exit status 0 is recorded. Any other is passed on and frees the key. But a command
that is cut short by a signal, or exits with 124 (timeout) or 129 to 159 (a killed
child), leaves its key interrupted: it is not run again until you say so, with
--resume. Where a failure may still have had its effect, as with money, add --strict.

For a scheduled job use --per, not --ttl. A TTL counts from the end of the run,
so a daily job under a 24h TTL would skip every other day. The command finds its
key in $IDEMSTORE_KEY, and its period in $IDEMSTORE_PERIOD.`,
		Example: `  idemstore run -- ./migrate.sh
  idemstore run --key report --per day -- ./send-report.sh
  idemstore run --key report --per day --for 2026-11-01 -- ./send-report.sh
  idemstore run --key invoice-42 --strict --not-done 6,7 -- curl -fsS -d id=42 "$PAY_URL"
  idemstore run --ttl forever --input schema.sql -- psql -f schema.sql
  git log -1 | idemstore run --input - -- mail -s Deployed team@example.com`,
		Args: arguments(1, math.MaxInt),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := r.control.check(cmd.Flags()); err != nil {
				return usageError(cmd, err)
			}
			if r.noOverlap && r.periods.per.Period == 0 {
				return usageError(cmd, errors.New("--no-overlap needs --per; without periods, a key never runs twice at once"))
			}
			return r.run(cmd.Context(), args)
		},
	}
	f := cmd.Flags()
	f.SetInterspersed(false)
	f.Var(&r.name, "key", "the run's `KEY` (default: made from the arguments and working folder)")
	f.StringArrayVar(&r.inputs, "input", nil, "count the content of `FILE` as part of the command; - is stdin; repeatable")
	f.Var(&r.ttl, "ttl", "remember the run for this `TIME`: 90m, 24h, 7d, forever (default 24h)")
	r.periods.addTo(cmd, "run once per calendar `PERIOD`", catchUpHelp)
	f.BoolVar(&r.noOverlap, "no-overlap", false, "with --per, exit 75 while another period of the key is running")
	f.BoolVar(&r.wait, "wait", false, "if it is running now, wait for it")
	f.BoolVar(&r.resume, "resume", false, "if it was interrupted, run it again")
	f.BoolVar(&r.force, "force", false, "run it whatever is recorded, unless it is running now")
	r.control.addTo(f)
	f.BoolVar(&r.dryRun, "dry-run", false, "print the command if it would run, and change nothing")
	f.BoolVarP(&r.quiet, "quiet", "q", false, "don't announce a replay, a wait or a retry")
	suggest(cmd, "ttl", "90m", "24h", "7d", "forever")
	return cmd
}

func (r *runCommand) run(ctx context.Context, args []string) error {
	inputs, err := job.ReadInputs(r.inputs, args, r.name.String() != "")
	if err != nil {
		return err
	}
	if r.control.retries > 0 && !r.dryRun {
		inputs, err = inputs.Repeatable(func() {
			console.Notef("reading stdin to its end, so that --retries can give it again; if the command needs none, add </dev/null")
		})
	}
	defer inputs.Close()
	if err != nil {
		return err
	}
	once, err := r.newJob(args, inputs, time.Now())
	if err != nil {
		return err
	}
	if r.dryRun {
		return previewJob(r.db, func(store *idemstore.Store, tracker process.Tracker) error {
			return r.preview(ctx, once, store, tracker)
		})
	}
	store, tracker, err := r.db.openForJob()
	if err != nil {
		return err
	}
	unsettled, err := once.InterruptedPeriods(ctx, store)
	if err != nil {
		return errors.Join(err, store.Close())
	}

	catcher := process.Catch()
	report, refusal := once.Run(ctx, store, tracker, catcher.Signals)
	signals := catcher.Release()
	closeErr := store.Close()

	// Output can wait on its reader for ever, so the last of it is written only now, with the store
	// closed and with signals back to normal.
	key := once.Identity.Key
	// A job that cron tries all day mentions them when it runs, and not with each replay.
	if report.Result != nil || !r.quiet {
		defer r.mentionInterruptedPeriods(unsettled)
	}
	switch {
	case report.Result != nil:
		flushErr := outputError(report.Result.Flush())
		err = cmp.Or(r.explainEnding(key, report), closeErr, flushErr)
		return thenDie(err, signals.FatalAfter(*report.Result))
	case errors.Is(refusal, idemstore.ErrCompleted) && signals.Fatal() == 0:
		return cmp.Or(closeErr, r.replay(key, report.Record))
	}
	return thenDie(r.explainRefusal(key, report, refusal), signals.Fatal())
}

// newJob returns the job that the flags ask for at the time now.
func (r *runCommand) newJob(args []string, inputs job.Inputs, now time.Time) (job.Once, error) {
	dir, err := job.KeyFolder(r.name.String())
	if err != nil {
		return job.Once{}, err
	}
	period, err := r.periods.period(now)
	if err != nil {
		return job.Once{}, err
	}
	if period.MayBeForgotten(now) && !r.force {
		return job.Once{}, fmt.Errorf("%w; if you know that it has not, add --force", errTooOld(period))
	}
	id := job.OnceIdentity(r.name.String(), dir, args, inputs.Hashes, period.Name)
	if len(id.Key) > idemstore.MaxKeySize {
		return job.Once{}, fmt.Errorf("the key has %d bytes and the limit is %d; give a shorter --key", len(id.Key), idemstore.MaxKeySize)
	}
	var announceWait sync.Once
	return job.Once{
		Identity:  id,
		Args:      args,
		Inputs:    inputs,
		Retention: job.Retention{TTL: time.Duration(r.ttl), Period: period},
		Failures:  r.control.failureRules(),
		Timeout:   time.Duration(r.control.timeout),
		Resume:    r.resume,
		Force:     r.force,
		NoOverlap: r.noOverlap,
		Wait:      r.wait,
		OnWait: func(key string) {
			announceWait.Do(func() { r.announcef("%s is running now; waiting for it", quote.Key(key)) })
		},
		Retries: r.control.retryRules(),
		OnRetry: func(failure process.Result, delay time.Duration) {
			r.announcef("%s did nothing (%s); trying again in %v", quote.Key(id.Key), failure, delay)
		},
	}, nil
}

// announcef prints a message that --quiet leaves out.
func (r *runCommand) announcef(format string, args ...any) {
	if !r.quiet {
		console.Notef(format, args...)
	}
}

func (r *runCommand) mentionInterruptedPeriods(keys []string) {
	for _, key := range keys {
		console.Notef("another period, %s, is interrupted. %s", quote.Key(key), r.db.settlingAdvice(quote.Key(key)))
	}
}

// explainRefusal says why the command was not started.
func (r *runCommand) explainRefusal(key string, report job.Report, cause error) error {
	shown := quote.Key(key)
	started := formatTime(report.Record.StartedAt)
	alive, _ := errors.AsType[*process.AliveError](cause)
	overlap, _ := errors.AsType[*job.OverlapError](cause)
	switch {
	case report.RecordingErr != nil:
		return exitf(exitFailure, "%s was not started (%v), but is left interrupted: %v\nRun it with --resume.", shown, cause, report.RecordingErr)
	case alive != nil:
		return exitf(exitInProgress, "%s is in progress: %v.\nTry again when they have ended, or add --wait.", shown, alive)
	case overlap != nil:
		return exitf(exitInProgress, "%s was not started, because %v.\nTry again later, or add --wait.", shown, overlap)
	case errors.Is(cause, job.ErrInsideOwnRun):
		return exitf(exitInProgress, "%s is in progress, and %v.\nGive the inner command another --key.", shown, cause)
	case errors.Is(cause, idemstore.ErrInProgress):
		return exitf(exitInProgress, "%s is in progress, since %s.\nTry again later, or add --wait.", shown, started)
	case errors.Is(cause, idemstore.ErrInterrupted):
		return exitf(exitInterrupted, "%s started at %s and was interrupted.\n%s", shown, started, r.interruptedAdvice(key))
	case errors.Is(cause, idemstore.ErrMismatch):
		return exitf(exitMismatch, "%s was used for another command or other input.\nChoose another --key, or add --force to run this one in its place.", shown)
	}
	return cause
}

// explainEnding returns the status of a command that ran as an error.
func (r *runCommand) explainEnding(key string, report job.Report) error {
	result := report.Result
	switch {
	case errors.Is(report.RecordingErr, idemstore.ErrClaimLost):
		return exitf(exitFailure, "%s ended (%s), but that was not recorded: the run was taken for dead, and somebody has settled or taken the key since. See:\n  %s %[1]s",
			quote.Key(key), result, r.db.commandLine("show"))
	case report.RecordingErr != nil:
		return exitf(exitFailure, "%s ended (%s), but is left interrupted because recording that failed: %v\n%s",
			quote.Key(key), result, report.RecordingErr, r.interruptedAdvice(key))
	case report.Interrupted:
		return exitf(result.Status, "%s is left interrupted (%s).\n%s", quote.Key(key), result, r.interruptedAdvice(key))
	case result.Status != 0:
		return &exitError{status: result.Status}
	}
	return nil
}

func (r *runCommand) interruptedAdvice(key string) string {
	return r.db.settlingAdvice(quote.Key(key)) + "\nOr run it again regardless, with --resume."
}
