package main

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore/examples/internal/stagetest"
)

const want = `# See what would be paid.
$ idemstore each --key payouts --id invoice --strict --not-done 3 --dry-run payouts.csv -- ./pay {invoice} {amount}
./pay INV-1 120.00
./pay INV-2 tbc
./pay INV-3 75.50
./pay INV-4 310.00
idemstore: dry run: 4 would run, 0 skipped, 0 failed, 0 interrupted
There is no store yet, so everything is new. If there should be one, check --db and IDEMSTORE_DB.

# Pay. The job is killed just after the bank has paid INV-3.
$ idemstore each --key payouts --id invoice --strict --not-done 3 payouts.csv -- ./pay {invoice} {amount}
bank: INV-1 paid, 120.00
bank: INV-2 refused, since "tbc" is no amount
idemstore: "INV-2" failed: exit status 3
(signal: killed)

# INV-2 gets its amount, two names are mended, and the sheet is saved with commas.
$ idemstore each --key payouts --id invoice --strict --not-done 3 corrected.csv -- ./pay {invoice} {amount}
bank: INV-2 paid, 48.20
idemstore: "INV-3" was interrupted in an earlier run
bank: INV-4 paid, 310.00
idemstore: 2 done, 1 skipped, 0 failed, 1 interrupted
Find out whether the interrupted items did their work:
  idemstore list --state interrupted --job payouts
Mark each one that did as done, and free each that did not (--resume runs all that are left):
  idemstore resolve --job payouts ITEM
  idemstore forget --state interrupted --job payouts ITEM
(exit status 70)

# The bank's ledger has INV-3, so mark it as done.
$ idemstore resolve --job payouts INV-3
Marked INV-3 as done.

# Nothing is left, however often the job runs.
$ idemstore each --key payouts --id invoice --strict --not-done 3 corrected.csv -- ./pay {invoice} {amount}
idemstore: 0 done, 4 skipped, 0 failed, 0 interrupted

ledger: INV-1=120.00 INV-3=75.50 INV-2=48.20 INV-4=310.00
`

func TestStory(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows reports a killed process in other words")
	}
	require.Equal(t, want, stagetest.Output(t))
}
