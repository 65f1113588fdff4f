package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/bench"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/quote"
)

const (
	minBenchKeySize     = 16 // enough for keys never to repeat
	maxBenchConcurrency = 10_000
)

type benchReport bench.Report

func (r benchReport) text(w io.Writer) {
	fmt.Fprintf(w, "Folder\t%s\nRecords\t%d-byte keys, %d-byte results, %s stored beforehand\nSync\tp50 %s, p99 %s\n\n",
		quote.Text(r.Folder), r.KeySize, r.ResultSize, humanize.Comma(int64(r.Records)), formatLatency(r.Sync.P50), formatLatency(r.Sync.P99))
	fmt.Fprintln(w, "OPERATION\tCONCURRENCY\tOPS/S\tP50\tP99")
	rows := func(name string, measurements []bench.Measurement) {
		for _, m := range measurements {
			fmt.Fprintf(w, "%s\t%d\t%s\t%s\t%s\n", name, m.Concurrency, humanize.Comma(int64(m.PerSecond)), formatLatency(m.P50), formatLatency(m.P99))
		}
	}
	rows("new key", r.New)
	rows("replay", r.Replay)
}

// formatLatency keeps three digits.
func formatLatency(ns int64) string {
	unit := time.Duration(1)
	for rest := ns; rest >= 1000; rest /= 10 {
		unit *= 10
	}
	return time.Duration(ns).Round(unit).String()
}

type benchFlags struct {
	duration            time.Duration
	concurrency         []int
	keySize, resultSize sizeFlag
	records             int
}

func newBenchCommand(db *database) *cobra.Command {
	b := &benchFlags{keySize: 36, resultSize: 256}
	cmd := answering(&cobra.Command{
		Use:   "bench [FOLDER]",
		Short: "Measure what a disk will do",
		Long: `Measure what a disk will do: its sync latency, then the rate and latency of new
keys and of replays. A new key is a durable Begin and a durable Complete, by a
program that has the store to itself.

It works on a scratch file in FOLDER, by default the store's folder, and removes
it afterwards. The store itself is not touched.`,
		Example: `  idemstore bench
  idemstore bench /var/lib/myservice --concurrency 1,32 --result-size 4KiB --duration 5s`,
		Args: arguments(0, 1),
		ValidArgsFunction: func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
			return nil, cobra.ShellCompDirectiveFilterDirs
		},
	}, func(cmd *cobra.Command, args []string) (answer, error) {
		if err := b.validate(); err != nil {
			return nil, usageError(cmd, err)
		}
		if slices.Contains(args, "") { // It would mean the temporary folder, which may be another disk.
			return nil, usageError(cmd, errors.New("FOLDER is empty"))
		}
		folder, err := benchFolder(db, args)
		if err != nil {
			return nil, err
		}
		plan := bench.Plan{
			Folder: folder, Duration: b.duration, Concurrency: b.concurrency,
			KeySize: int(b.keySize), ResultSize: int(b.resultSize), Records: b.records,
		}
		return withCleanStop(cmd.Context(), func(ctx context.Context) (answer, error) {
			report, err := bench.Run(ctx, plan)
			return benchReport(report), err
		})
	})
	f := cmd.Flags()
	f.DurationVar(&b.duration, "duration", time.Second, "how long each measurement takes")
	f.IntSliceVar(&b.concurrency, "concurrency", []int{1, 8, 64, 512}, "the numbers of goroutines to measure at")
	f.Var(&b.keySize, "key-size", "bytes in a key")
	f.Var(&b.resultSize, "result-size", "bytes in a result, such as 256 or 4KiB")
	f.IntVar(&b.records, "records", 0, "records to store before measuring")
	return cmd
}

func (b *benchFlags) validate() error {
	switch {
	case b.duration <= 0:
		return errors.New("--duration must be above zero")
	case len(b.concurrency) == 0 || slices.Min(b.concurrency) < 1 || slices.Max(b.concurrency) > maxBenchConcurrency:
		return fmt.Errorf("--concurrency must be from 1 to %d", maxBenchConcurrency)
	case b.keySize < minBenchKeySize || b.keySize > idemstore.MaxKeySize:
		return fmt.Errorf("--key-size must be from %d to %d", minBenchKeySize, idemstore.MaxKeySize)
	case b.records < 0:
		return errors.New("--records must not be negative")
	}
	return nil
}

func benchFolder(db *database, args []string) (string, error) {
	if len(args) == 1 {
		return args[0], nil
	}
	return db.folder()
}
