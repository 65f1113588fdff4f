// Package cli is the command line of idemstore: a file for each subcommand, with its flags, its
// messages and its exit statuses. To add a subcommand, add its file and list it in newRootCommand.
package cli

import (
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/idemstore/idemstore/cmd/idemstore/internal/console"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/process"
)

// Main runs the subcommand that the program's arguments name, and returns the exit status.
func Main() int {
	if process.RunHelper(console.Stdin) {
		return 0
	}
	// Writing to a closed pipe must not kill us before a result is recorded. Ignoring the signal
	// would do too, but commands would inherit that.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	// Opening a store logs its interrupted keys, which cron would mail with every job.
	slog.SetLogLoggerLevel(slog.LevelWarn)
	process.ReapOrphans()
	db := &database{}
	err := newRootCommand(db).Execute()
	process.StopHelpers()
	return finish(db, hidePasswords(err, os.Args[1:]))
}

func newRootCommand(db *database) *cobra.Command {
	root := &cobra.Command{
		Use:   "idemstore",
		Short: "Run commands once, however often they are started",
		Long: `Run commands once, however often they are started, and look after the store
that remembers them.

Exit status, unless it is the command's own:
    1  no such key, damage found, or an item failed
   65  the key belongs to another command or input
   70  an earlier run was interrupted, and nobody knows how far it got
   75  it is running now
  124  run's --timeout ended the command
  125  idemstore itself failed, or was used wrongly
  126  the command could not be run
  127  the command was not found`,
		Example: `  idemstore run --key report --per day -- ./send-report.sh
  idemstore each -j 8 urls.txt -- curl -fsSO {}
  idemstore list --state interrupted`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().Var(&db.flag, "db", "the store's `PATH` or postgres:// URL (default $IDEMSTORE_DB, else a file in your state folder)")
	root.PersistentPreRunE = refuseMisplacedURLs(db)
	root.SetFlagErrorFunc(usageError)
	root.SetOut(console.Stdout)
	root.SetErr(console.Stderr)

	cobra.EnableCommandSorting = false
	addGroup(root, "Run things once:", newRunCommand(db), newEachCommand(db))
	addGroup(root, "Look after keys:", newListCommand(db), newShowCommand(db), newForgetCommand(db), newResolveCommand(db),
		newStatusCommand(db))
	addGroup(root, "Look after the store:", newStatsCommand(db), newSweepCommand(db), newCheckCommand(db),
		newBackupCommand(db), newCopyCommand(db), newCompactCommand(db), newRepairCommand(db), newBenchCommand(db))

	// Left alone, cobra answers a mistyped shell with status 0, and its help in place of a script.
	root.InitDefaultCompletionCmd()
	completion, _, err := root.Find([]string{"completion"})
	cobra.CheckErr(err)
	completion.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	return root
}

func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, cmd := range commands {
		cmd.GroupID = title
		root.AddCommand(cmd)
	}
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

func usageError(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
}

// arguments accepts from least to most arguments, and answers anything else with the usage line.
func arguments(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return usageError(cmd, fmt.Errorf("usage: %s", cmd.UseLine()))
		}
		return nil
	}
}

// suggest sets the values that shell completion offers for a flag.
func suggest(cmd *cobra.Command, flag string, values ...string) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)))
}
