package main

import (
	"bufio"
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore/internal/pgtest"
)

// BenchmarkRows measures a job of a million rows at each stage of its life. Memory is the process's
// peak resident size, which includes the pages of the store that it has mapped.
func BenchmarkRows(b *testing.B) {
	b.Run("file", func(b *testing.B) {
		benchmarkRows(b, func() string { return "store.db" })
	})
	b.Run("postgres", func(b *testing.B) {
		server, err := pgtest.Start()
		pgtest.Require(b, err)
		defer server.Close()
		benchmarkRows(b, func() string {
			url, err := server.NewDatabase()
			require.NoError(b, err)
			return url
		})
	})
}

func benchmarkRows(b *testing.B, newStore func() string) {
	rows := 1_000_000
	if testing.Short() {
		rows = 2000
	}
	for b.Loop() {
		s := &sandbox{b, b.TempDir()}
		h := s.host("state", newStore())
		s.writePayouts("all.csv", rows)
		s.writePayouts("tenth.csv", rows/10)
		measure := func(stage, want string, flags ...string) time.Duration {
			args := append([]string{"each", "--key", "payouts", "--id", "invoice"}, flags...)
			p := h.idemstore(append(args, "--", "true", "{invoice}", "{amount}")...)
			p.Stdout = nil
			start := time.Now()
			require.NoError(b, p.Run(), p.out.String())
			took := time.Since(start)
			require.Contains(b, p.out.String(), want)
			b.ReportMetric(took.Seconds(), stage+"-s")
			b.ReportMetric(float64(p.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)*1024/1e6, stage+"-MB")
			return took
		}

		measure("mark-tenth", fmt.Sprintf(" %d marked done", rows/10), "--mark-done", "tenth.csv")
		measure("dry-run", fmt.Sprintf(" %d would run", rows-rows/10), "--dry-run", "all.csv")
		measure("mark-rest", fmt.Sprintf(" %d marked done", rows-rows/10), "--mark-done", "all.csv")
		took := measure("skip", fmt.Sprintf(" 0 done, %d skipped", rows), "all.csv")
		b.ReportMetric(float64(rows)/took.Seconds(), "skipped-rows/s")
	}
	b.ReportMetric(0, "ns/op")
}

func (s *sandbox) writePayouts(name string, rows int) {
	file, err := os.Create(s.path(name))
	require.NoError(s, err)
	out := bufio.NewWriter(file)
	fmt.Fprintln(out, "invoice,name,iban,amount")
	for i := range rows {
		fmt.Fprintf(out, "INV-%07d,\"Payee %d, Ltd\",DE%020d,%d.%02d\n", i, i, i, i%5000, i%100)
	}
	require.NoError(s, out.Flush())
	require.NoError(s, file.Close())
}
