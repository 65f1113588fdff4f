package cli

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/console"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/job"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/list"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/process"
)

// Our exit statuses. The three in the middle are from sysexits.h, and 125 is as in env(1).
const (
	exitNo          = 1
	exitMismatch    = 65
	exitInterrupted = 70
	exitInProgress  = 75
	exitFailure     = 125
)

// An exitError ends the program with a status other than exitFailure.
type exitError struct {
	status  int
	message string // empty if there is nothing to add
}

func (e *exitError) Error() string { return e.message }

func exitf(status int, format string, args ...any) error {
	return &exitError{status, fmt.Sprintf(format, args...)}
}

// A fatalSignalError asks for the program to die of a signal, once it has reported err.
type fatalSignalError struct {
	signal syscall.Signal
	err    error
}

func (e *fatalSignalError) Error() string { return e.err.Error() }

func (e *fatalSignalError) Unwrap() error { return e.err }

// thenDie adds to err, which may be nil, that the program must die of sig, unless that is zero.
// [process.GroupSignals] says why.
func thenDie(err error, sig syscall.Signal) error {
	if sig == 0 {
		return err
	}
	if err == nil {
		err = &exitError{status: process.StatusFor(sig)}
	}
	return &fatalSignalError{sig, err}
}

// withCleanStop lets fn remove its unfinished files when a signal stops it. It returns fn's answer
// unless it failed.
func withCleanStop(ctx context.Context, fn func(context.Context) (answer, error)) (answer, error) {
	catcher := process.Catch()
	a, err := process.UntilStopped(ctx, catcher.Signals, fn)
	err = thenDie(err, catcher.Release().Fatal())
	if err != nil {
		return nil, err
	}
	return a, nil
}

// finish reports the error that ended a subcommand, and returns the exit status unless it dies of a signal.
func finish(db *database, err error) int {
	if err == nil {
		return 0
	}
	if message := err.Error(); message != "" {
		console.Notef("%s%s", message, advice(db, err))
	}
	if fatal, ok := errors.AsType[*fatalSignalError](err); ok {
		process.Die(fatal.signal)
	}
	return exitStatus(err)
}

func exitStatus(err error) int {
	if exit, ok := errors.AsType[*exitError](err); ok {
		return exit.status
	}
	if start, ok := errors.AsType[*process.StartError](err); ok {
		return start.Status
	}
	if stopped, ok := errors.AsType[*process.StoppedError](err); ok {
		return process.StatusFor(stopped.Signal)
	}
	return exitFailure
}

// advice says what to do about errors that turn up in several places.
func advice(db *database, err error) string {
	script, _ := errors.AsType[*list.ScriptError](err)
	idFields, _ := errors.AsType[*job.IDFieldsError](err)
	switch {
	case errors.Is(err, idemstore.ErrLocked):
		return "\nStop the program that holds it, or have that program open it with Options.Shared."
	case errors.Is(err, idemstore.ErrCorrupt):
		return "\nIf this is the right file, restore a backup or salvage it with: " + db.commandLine("repair") + " NEWFILE"
	case script != nil:
		return fmt.Sprintf("\nKeep %s out of the script, as in: sh -c '... \"$1\"' sh %[1]s\n"+
			"That is another command. With --key, --accept carries over the items that are done; without, leave them out.", script.Placeholder)
	case idFields != nil:
		return "\nTo change that, choose a new --key, and first record the items that are done under it with --mark-done."
	}
	return ""
}
