package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"time"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idemkey"
)

// tool is the release command.
func tool(args []string) error {
	flags := flag.NewFlagSet("release", flag.ExitOnError)
	path := flags.String("db", "", "the store's `file` (required)")
	resume := flags.Bool("resume", false, "carry on with an interrupted release")
	upload := flags.Duration("upload", 3*time.Second, "how long the upload takes")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if *path == "" || flags.NArg() != 1 {
		return errors.New("usage: -db FILE [-resume] [-upload DURATION] VERSION")
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	// Shared lets copies of the tool run at once. A release is remembered for good.
	store, err := idemstore.Open(*path, &idemstore.Options{
		Shared: true,
		TTL:    idemstore.Forever,
		// The tool tells of an interrupted release in its own words.
		Logger: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})),
	})
	if err != nil {
		return err
	}
	defer store.Close()
	return release(ctx, store, flags.Arg(0), *resume, *upload)
}

func release(ctx context.Context, store *idemstore.Store, version string, resume bool, upload time.Duration) error {
	var opts []idemstore.Option
	if resume {
		opts = append(opts, idemstore.WithResume())
	}
	claim, record, err := store.Begin(ctx, idemkey.Join("release", version), opts...)
	finished := strings.Join(record.Steps, ", ")
	switch {
	case errors.Is(err, idemstore.ErrCompleted):
		fmt.Println(version, "is released already")
		return nil
	case errors.Is(err, idemstore.ErrInProgress):
		return fmt.Errorf("another process is releasing %s (finished: %s)", version, finished)
	case errors.Is(err, idemstore.ErrInterrupted):
		return fmt.Errorf("%s was interrupted (finished: %s); check the next step, then use -resume", version, finished)
	case err != nil:
		return err
	}
	defer claim.Abandon()

	for _, step := range []struct {
		name  string
		takes time.Duration
	}{{"build", 0}, {"tag", 0}, {"upload", upload}, {"announce", 0}} {
		ran := false
		_, err := idemstore.Step(ctx, claim, step.name, func(ctx context.Context) (bool, error) {
			ran = true
			fmt.Println(step.name + ": running")
			select {
			case <-time.After(step.takes): // the real work goes here
				return true, nil
			case <-ctx.Done():
				return false, ctx.Err()
			}
		})
		if err != nil {
			// Abort keeps the finished steps. After Ctrl-C within a step, which
			// may have had its effect, it leaves the release interrupted.
			return errors.Join(fmt.Errorf("%s: %w", step.name, err), claim.Abort())
		}
		if !ran {
			fmt.Println(step.name + ": done before")
		}
	}
	if err := claim.Complete(nil); err != nil {
		return err
	}
	fmt.Println(version, "is released")
	return nil
}
