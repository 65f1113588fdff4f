package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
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
	db                         *database
	name                       keyFlag
	inputs                     []string
	ttl                        ttlFlag
	per                        periodFlag
	failures                   failureFlags
	wait, resume, force, quiet bool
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
so a daily job under a 24h TTL would skip every other day.`,
		Example: `  idemstore run -- ./migrate.sh
  idemstore run --key report --per day -- ./send-report.sh
  idemstore run --key invoice-42 --strict --not-done 6,7 -- curl -fsS -d id=42 "$PAY_URL"
  idemstore run --ttl forever --input schema.sql -- psql -f schema.sql
  git log -1 | idemstore run --input - -- mail -s Deployed team@example.com`,
		Args: arguments(1, math.MaxInt),
		RunE: func(cmd *cobra.Command, args []string) error {
			return r.run(cmd.Context(), args)
		},
	}
	f := cmd.Flags()
	f.SetInterspersed(false)
	f.Var(&r.name, "key", "the run's `KEY` (default: made from the arguments and working folder)")
	f.StringArrayVar(&r.inputs, "input", nil, "count the content of `FILE` as part of the command; - is stdin; repeatable")
	f.Var(&r.ttl, "ttl", "remember the run for this `TIME`: 90m, 24h, 7d, forever (default 24h)")
	f.Var(&r.per, "per", "run once per calendar `PERIOD`: hour, day, week or month")
	f.BoolVar(&r.wait, "wait", false, "if it is running now, wait for it")
	f.BoolVar(&r.resume, "resume", false, "if it was interrupted, run it again")
	f.BoolVar(&r.force, "force", false, "run it whatever is recorded, unless it is running now")
	r.failures.addTo(f)
	f.BoolVarP(&r.quiet, "quiet", "q", false, "don't announce a replay or a wait")
	suggest(cmd, "ttl", "90m", "24h", "7d", "forever")
	suggest(cmd, "per", "hour", "day", "week", "month")
	return cmd
}

func (r *runCommand) run(ctx context.Context, args []string) error {
	inputs, err := job.ReadInputs(r.inputs, args, r.name.String() != "")
	if err != nil {
		return err
	}
	defer inputs.Close()
	once, err := r.newJob(args, inputs, time.Now())
	if err != nil {
		return err
	}
	store, tracker, err := r.db.openForJob()
	if err != nil {
		return err
	}

	catcher := process.Catch()
	report, refusal := once.Run(ctx, store, tracker, catcher.Signals)
	signals := catcher.Release()
	closeErr := store.Close()

	// Output can wait on its reader for ever, so the last of it is written only now, with the store
	// closed and with signals back to normal.
	key := once.Identity.Key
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
	var period job.Period
	if r.per.Period != 0 {
		period, err = job.PeriodAt(r.per.Period, now)
		if err != nil {
			return job.Once{}, err
		}
	}
	id := job.OnceIdentity(r.name.String(), dir, args, inputs.Hashes, period.Name)
	if len(id.Key) > idemstore.MaxKeySize {
		return job.Once{}, fmt.Errorf("the key has %d bytes and the limit is %d; give a shorter --key", len(id.Key), idemstore.MaxKeySize)
	}
	return job.Once{
		Identity: id,
		Args:     args,
		Stdin:    inputs.Stdin,
		TTL:      period.TTL(time.Duration(r.ttl), now),
		Failures: r.failures.rules(),
		Resume:   r.resume,
		Force:    r.force,
		Wait:     r.wait,
		OnWait: sync.OnceFunc(func() {
			if !r.quiet {
				console.Notef("%s is running now; waiting for it", quote.Key(id.Key))
			}
		}),
	}, nil
}

// explainRefusal says why the command was not started.
func (r *runCommand) explainRefusal(key string, report job.Report, cause error) error {
	shown := quote.Key(key)
	started := formatTime(report.Record.StartedAt)
	alive, _ := errors.AsType[*process.AliveError](cause)
	switch {
	case report.RecordingErr != nil:
		return exitf(exitFailure, "%s was not started (%v), but is left interrupted: %v\nRun it with --resume.", shown, cause, report.RecordingErr)
	case alive != nil:
		return exitf(exitInProgress, "%s is in progress: %v.\nTry again when they have ended, or add --wait.", shown, alive)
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
	return fmt.Sprintf("Find out whether it did its work. If not, run it again with --resume. If so, mark it done:\n  %s %s",
		r.db.commandLine("resolve"), quote.Key(key))
}

// replay stands in for a command that has run before: it writes its output, and takes its input.
func (r *runCommand) replay(key string, record idemstore.Record) error {
	transcript, parseErr := job.ParseTranscript(record.Result)
	// A command that ended without waiting for its writer may have had one that never ends.
	if !transcript.LeftStdinOpen() {
		process.DrainStdin(os.Stdout, os.Stderr)
	}

	ran := fmt.Sprintf("%s already ran at %s", quote.Key(key), formatTime(record.StartedAt))
	// Missing output is worth a line even with --quiet.
	switch {
	case record.ResultDropped:
		console.Notef("%s; its output was too large and was not kept", ran)
	case len(record.Result) == 0:
		console.Notef("%s and was marked as done; its output was not kept", ran)
	case parseErr != nil:
		return fmt.Errorf("%s, but %w. See: %s %s", ran, parseErr, r.db.commandLine("show"), quote.Key(key))
	case !r.quiet:
		console.Notef("%s; replaying its output", ran)
	}
	for _, frame := range transcript {
		out := console.Stdout
		if frame.FD == job.StderrFD {
			out = console.Stderr
		}
		if len(frame.Data) == 0 {
			continue // Even an empty write can fail.
		}
		if _, err := out.Write(frame.Data); err != nil && !process.ReaderGone(err) {
			return outputError(err)
		}
	}
	return nil
}

func outputError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the command is recorded as done, but its output could not be written: %w; repeat it for a replay", err)
}
