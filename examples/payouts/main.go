// Payouts pays a spreadsheet of invoices with `idemstore each`. One row has a
// mistake, and the job is killed halfway. The sheet is corrected and saved in
// another form, the job is run again, and the bank's ledger shows each invoice
// paid once.
//
//	go run ./examples/payouts
package main

import (
	"embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/idemstore/idemstore/examples/internal/stage"
)

//go:embed payouts.csv corrected.csv
var sheets embed.FS

const (
	each    = "each --key payouts --id invoice --strict --not-done 3 "
	command = " -- ./pay {invoice} {amount}"
)

func main() { stage.Main(story, pay) }

func story(dir string) error {
	if err := furnish(dir); err != nil {
		return err
	}
	for _, scene := range []struct{ comment, args, crashAfter string }{
		{comment: "See what would be paid.", args: each + "--dry-run payouts.csv" + command},
		{comment: "Pay. The job is killed just after the bank has paid INV-3.", args: each + "payouts.csv" + command, crashAfter: "INV-3"},
		{comment: "INV-2 gets its amount, two names are mended, and the sheet is saved with commas.", args: each + "corrected.csv" + command},
		{comment: "The bank's ledger has INV-3, so mark it as done.", args: "resolve --job payouts INV-3"},
		{comment: "Nothing is left, however often the job runs.", args: each + "corrected.csv" + command},
	} {
		fmt.Printf("# %s\n$ idemstore %s\n", scene.comment, scene.args)
		if err := idemstore(dir, strings.Fields(scene.args), scene.crashAfter); err != nil {
			return err
		}
		fmt.Println()
	}
	entries, err := stage.Ledger(filepath.Join(dir, string(ledger))).Entries()
	fmt.Println("ledger:", strings.Join(entries, " "))
	return err
}

// furnish puts the sheets, idemstore and ./pay, which is this program, into dir.
func furnish(dir string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	build := exec.Command("go", "build", "-o", dir, "github.com/idemstore/idemstore/cmd/idemstore")
	build.Stderr = os.Stderr
	return errors.Join(build.Run(), os.CopyFS(dir, sheets), os.Symlink(self, filepath.Join(dir, "pay"+filepath.Ext(self))))
}

// idemstore runs the command in dir, and prints a failure, which is part of the story.
func idemstore(dir string, args []string, crashAfter string) error {
	cmd := exec.Command(filepath.Join(dir, "idemstore"), args...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "IDEMSTORE_DB=store.db", "CRASH_AFTER="+crashAfter)
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stdout
	err := cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		fmt.Printf("(%v)\n", exit)
		return nil
	}
	return err
}
