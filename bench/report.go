package main

import (
	"fmt"
	"math"
	"runtime"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// A report is a Markdown document.
type report struct{ strings.Builder }

func (r *report) paragraph(format string, args ...any) { fmt.Fprintf(r, format+"\n\n", args...) }

// table writes rows under a header. A heading that starts with ">" aligns right.
func (r *report) table(header []string, rows [][]string) {
	var names, rules []string
	for _, heading := range header {
		name, right := strings.CutPrefix(heading, ">")
		rule := "---"
		if right {
			rule = "--:"
		}
		names, rules = append(names, name), append(rules, rule)
	}
	for _, row := range append([][]string{names, rules}, rows...) {
		fmt.Fprintf(r, "| %s |\n", strings.Join(row, " | "))
	}
	fmt.Fprintln(r)
}

func (r *report) heading(title string, run *runner) {
	r.paragraph("# %s", title)
	r.paragraph("%s records stored first, with random %d-byte keys and %d-byte results. "+
		"Figures are medians of %d interleaved turns, with the lowest and highest in brackets. A full turn is %v.",
		count(run.records), keySize, resultSize, run.repeats, run.duration)
	r.paragraph("%s %s, GOMAXPROCS=%d, with a heap ballast of %s.",
		run.machine, runtime.Version(), runtime.GOMAXPROCS(0), humanize.IBytes(ballast))
}

// explainBytes says what the last columns of details hold.
func (r *report) explainBytes() {
	r.paragraph("Bytes are means for each operation, with the background work that a turn set off, but not flushes and " +
		"compactions still to come at the end. They are from `/proc/diskstats`, so they include the file system's journal " +
		"and other programs' writes, and are 0 for a file system with no block device of its own. " +
		"Slowest is the longest operation of any turn, and Checkpoints the fewest that a turn held.")
}

// details writes every figure of some series.
func (r *report) details(group []*series) {
	var rows [][]string
	for _, s := range group {
		rate := s.rate()
		var fewestCheckpoints string
		if s.spread(checkpoints).high > 0 {
			fewestCheckpoints = count(s.spread(checkpoints).low)
		}
		rows = append(rows, []string{
			s.name, count(rate.median), fmt.Sprintf("(%s–%s)", count(rate.low), count(rate.high)),
			brief(time.Duration(s.spread(p50).median)), brief(time.Duration(s.spread(p99).median)),
			brief(time.Duration(s.spread(slowest).high)), count(s.writtenPerOp()), fewestCheckpoints,
		})
	}
	r.table([]string{"Store", ">Per second", ">Range", ">p50", ">p99", ">Slowest", ">Bytes written", ">Checkpoints"}, rows)
}

func count[N int | int64 | float64](n N) string { return humanize.Comma(int64(math.Round(float64(n)))) }

// perSecond is count for a rate, which is not zero however slow the work was.
func perSecond(rate float64) string {
	if rate < 1 {
		return fmt.Sprintf("%.2g", rate)
	}
	return count(rate)
}

// brief gives a duration to three digits.
func brief(d time.Duration) string {
	unit := time.Duration(1)
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit).String()
}

func times(s spread) string { return fmt.Sprintf("%.2f× (%.2f–%.2f)", s.median, s.low, s.high) }

// briefSpread is brief for a spread of nanoseconds.
func briefSpread(s spread) string {
	return fmt.Sprintf("%s (%s–%s)", brief(time.Duration(s.median)), brief(time.Duration(s.low)), brief(time.Duration(s.high)))
}
