package cli

import (
	"fmt"
	"os"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/console"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/job"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/process"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/quote"
)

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
