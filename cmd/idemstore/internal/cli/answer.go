package cli

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"text/tabwriter"
	"time"
	"unicode/utf16"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/idemstore/idemstore/cmd/idemstore/internal/console"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/process"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/quote"
)

// An answer is what a command has to say. Its fields are the JSON for scripts.
type answer interface {
	// text writes it for people. Tabs separate the columns of a table.
	text(w io.Writer)
}

// answering makes cmd print what fn returns, in the form that its --json flag asks for. An answer
// beside an error is printed too.
func answering(cmd *cobra.Command, fn func(cmd *cobra.Command, args []string) (answer, error)) *cobra.Command {
	asJSON := cmd.Flags().Bool("json", false, "print JSON, for scripts")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		a, err := fn(cmd, args)
		if a != nil {
			if err := printAnswer(a, *asJSON); err != nil && !process.ReaderGone(err) {
				return err
			}
		}
		return err
	}
	if cmd.Args == nil {
		cmd.Args, cmd.ValidArgsFunction = arguments(0, 0), cobra.NoFileCompletions
	}
	return cmd
}

func printAnswer(a answer, asJSON bool) error {
	out := bufio.NewWriter(console.Stdout) // Flush reports the first error of any write.
	if !asJSON {
		table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
		a.text(table)
		_ = table.Flush()
		return out.Flush()
	}
	doc, err := json.MarshalIndent(a, "", "  ")
	if err != nil {
		return err
	}
	// JSON leaves some characters raw that a terminal acts on, such as U+009B.
	for _, r := range string(doc) + "\n" {
		if quote.Printable(r) || r == '\n' {
			_, _ = out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(out, `\u%04x`, unit)
		}
	}
	return out.Flush()
}

func formatTime(t time.Time) string { return t.Local().Format("2006-01-02 15:04:05 MST") }

func formatSize[N int | int64](n N) string { return humanize.IBytes(uint64(n)) }

// quantity returns "1 key" or "1,200 keys".
func quantity(n int, noun string) string {
	return humanize.Comma(int64(n)) + " " + english.PluralWord(n, noun, "")
}
