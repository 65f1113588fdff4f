package main

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/idemstore/idemstore/examples/internal/stage"
)

// ledger is the bank's, which knows nothing of the store.
const ledger = stage.Ledger("ledger")

// statusRefused says that nothing was paid. The job names it with --not-done.
const statusRefused = 3

// pay is ./pay INVOICE AMOUNT. It pays whatever it is asked to, however often.
func pay(args []string) error {
	if len(args) != 2 {
		return errors.New("usage: pay INVOICE AMOUNT")
	}
	invoice, amount := args[0], args[1]
	if _, err := strconv.ParseFloat(amount, 64); err != nil {
		fmt.Printf("bank: %s refused, since %q is no amount\n", invoice, amount)
		os.Exit(statusRefused)
	}
	if err := ledger.Add(invoice + "=" + amount); err != nil {
		return err
	}
	if invoice == os.Getenv("CRASH_AFTER") {
		return killParent()
	}
	fmt.Printf("bank: %s paid, %s\n", invoice, amount)
	return nil
}

// killParent kills idemstore at the worst moment: the money has gone, and that is not recorded yet.
func killParent() error {
	parent, err := os.FindProcess(os.Getppid())
	if err != nil {
		return err
	}
	return parent.Kill()
}
