package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/console"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/job"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/list"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/process"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/quote"
)

const maxWorkers = 1024

// An eachCommand is one use of `idemstore each`.
type eachCommand struct {
	db                  *database
	name                keyFlag
	ttl                 ttlFlag
	workers             int
	failures            failureFlags
	null, resume, quiet bool
}

func newEachCommand(db *database) *cobra.Command {
	e := &eachCommand{db: db, ttl: ttlFlag(idemstore.Forever)}
	cmd := &cobra.Command{
		Use:   "each [flags] FILE -- COMMAND [ARG...] {}",
		Short: "Run a command once for each line of a list",
		Long: `Run a command once for each line of FILE, or of stdin if FILE is -. Start it
again at any time: it skips the items that are done and retries those that failed.

Each {} is replaced by the item, which never passes through a shell. Without a {},
the item is the last argument. An item is known by its text, not its position.

An item that is killed, or exits with 124 (timeout) or 129 to 159 (a killed child),
is left interrupted and is not retried. With --strict, so is any item that fails.

The first Ctrl-C lets running items finish, and the second interrupts them. The
exit status is 0 only if nothing is left to do.`,
		Example: `  idemstore each -j 8 urls.txt -- curl -fsSO {}
  idemstore each --key welcome users.txt -- ./send-welcome --to={}
  find . -name '*.png' -print0 | idemstore each -0 - -- optipng {}`,
		Args: func(cmd *cobra.Command, args []string) error {
			if cmd.ArgsLenAtDash() != 1 || len(args) < 2 {
				return usageError(cmd, fmt.Errorf("usage: %s", cmd.UseLine()))
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if e.workers < 1 || e.workers > maxWorkers {
				return usageError(cmd, fmt.Errorf("-j must be from 1 to %d", maxWorkers))
			}
			if len(e.name.String()) > job.MaxName {
				return usageError(cmd, fmt.Errorf("--key must be at most %d bytes", job.MaxName))
			}
			return e.run(cmd.Context(), args[0], list.NewTemplate(args[1:]))
		},
	}
	f := cmd.Flags()
	f.Var(&e.name, "key", "the job's `NAME` (default: made from the command and working folder)")
	f.IntVarP(&e.workers, "jobs", "j", 1, "run `N` items at once")
	f.BoolVarP(&e.null, "null", "0", false, "items end with NUL, as from find -print0")
	f.Var(&e.ttl, "ttl", "remember each item for this `TIME`: 90m, 24h, 7d, forever")
	f.BoolVar(&e.resume, "resume", false, "run interrupted items again")
	e.failures.addTo(f)
	f.BoolVarP(&e.quiet, "quiet", "q", false, "no progress bar, and no summary unless something is left")
	suggest(cmd, "ttl", "90m", "24h", "7d", "forever")
	return cmd
}

func (e *eachCommand) run(ctx context.Context, path string, template list.Template) error {
	format := list.Lines
	if e.null {
		format = list.NulTerminated
	}
	items, err := list.Open(path, format, template)
	if err != nil {
		return err
	}
	defer items.Close()
	each, err := e.newJob(items, template)
	if err != nil {
		return err
	}
	store, tracker, err := e.db.openForJob()
	if err != nil {
		return err
	}

	catcher := process.Catch()
	counts, stopped := each.Run(ctx, store, tracker, catcher.Signals)
	signals := catcher.Release()
	closeErr := store.Close()

	err = cmp.Or(e.summarize(each.Identity.Key, counts, stopped), closeErr)
	return thenDie(err, signals.Fatal())
}

// newJob returns the job that the flags ask for.
func (e *eachCommand) newJob(items *list.List, template list.Template) (job.Each, error) {
	if program, ok := template.Program(); ok {
		if _, err := process.Find(program); err != nil {
			return job.Each{}, err
		}
	}
	dir, err := job.KeyFolder(e.name.String())
	if err != nil {
		return job.Each{}, err
	}
	return job.Each{
		Identity: job.EachIdentity(e.name.String(), dir, template),
		List:     items,
		Template: template,
		Workers:  e.workers,
		TTL:      time.Duration(e.ttl),
		Failures: e.failures.rules(),
		Resume:   e.resume,
		Quiet:    e.quiet,
	}, nil
}

// summarize prints the summary of the job whose keys start with prefix, and returns the error for
// what is left.
func (e *eachCommand) summarize(prefix string, counts job.Counts, stopped error) error {
	status := 0
	lines := []string{counts.String()}
	for _, left := range []struct {
		n, status int
		advice    string
	}{
		{counts.Failed, exitNo, "Repeat the command to retry the failed items."},
		{counts.Changed, exitMismatch, fmt.Sprintf("Changed items were run by another command under this --key. To run them again, choose another, or:\n  %s --prefix %s",
			e.db.commandLine("forget"), quote.Key(prefix))},
		{counts.Interrupted, exitInterrupted, fmt.Sprintf("Find out whether the interrupted items did their work. Mark those that did with 'idemstore resolve KEY', then add --resume. Their keys:\n  %s --state interrupted --prefix %s",
			e.db.commandLine("list"), quote.Key(prefix))},
		{counts.InProgress, exitInProgress, "Other processes are working on the items in progress. Repeat the command when they have ended."},
	} {
		if left.n > 0 {
			status = cmp.Or(status, left.status)
			lines = append(lines, left.advice)
		}
	}
	if !e.quiet || status != 0 || stopped != nil {
		console.Notef("%s", strings.Join(lines, "\n"))
	}
	if _, bySignal := errors.AsType[*process.StoppedError](stopped); bySignal {
		return fmt.Errorf("%w; repeat the command to go on", stopped)
	}
	if stopped == nil && status != 0 {
		return &exitError{status: status}
	}
	return stopped
}
