// Reconcile kills a service in the middle of two payments: one that the gateway
// has charged and one that it has not. It settles both against the gateway's
// ledger, and each order ends up charged once.
//
// The use of the store is in payments.go.
package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/examples/internal/stage"
)

const (
	chargedOrder   = "order-1"
	unchargedOrder = "order-2"
	cents          = 1500
)

func main() { stage.Main(story, payAndDie) }

func storeIn(dir string) string { return filepath.Join(dir, "payments.db") }

func gatewayIn(dir string) ledgerGateway {
	return ledgerGateway{ledger: stage.Ledger(filepath.Join(dir, "ledger"))}
}

// payAndDie is the process that is killed.
func payAndDie(args []string) error {
	if len(args) != 3 || args[0] != "-crash-in" {
		return errors.New("run this example without arguments")
	}
	dir, order := args[1], args[2]
	store, err := openStore(storeIn(dir))
	if err != nil {
		return err
	}
	gateway := gatewayIn(dir)
	crash := func() error { stage.Crash(); return nil }
	if order == chargedOrder {
		fmt.Println("Paying", order+": the gateway charges, and before its reply")
		gateway.afterCharge = crash
	} else {
		fmt.Println("Paying", order+": before the request reaches the gateway")
		gateway.beforeCharge = crash
	}
	_, err = pay(context.Background(), store, gateway, order, cents)
	return err
}

func story(dir string) error {
	for _, order := range []string{chargedOrder, unchargedOrder} {
		if err := stage.RunToCrash("-crash-in", dir, order); err != nil {
			return err
		}
	}
	store, err := openStore(storeIn(dir))
	if err != nil {
		return err
	}
	defer store.Close()
	gateway := gatewayIn(dir)

	fmt.Println("The service restarts, and the clients retry.")
	if err := retryBoth(store, gateway); err != nil {
		return err
	}
	// A real service leaves the gateway time to finish what it has received.
	if err := reconcile(context.Background(), store, gateway, time.Now()); err != nil {
		return err
	}
	fmt.Println("The reconciler asks the gateway about both, and the clients retry.")
	if err := retryBoth(store, gateway); err != nil {
		return err
	}
	charges, err := gateway.ledger.Entries()
	fmt.Println("The gateway's ledger:", charges)
	return err
}

func retryBoth(store *idemstore.Store, gateway Gateway) error {
	for _, order := range []string{chargedOrder, unchargedOrder} {
		switch receipt, err := pay(context.Background(), store, gateway, order, cents); {
		case errors.Is(err, idemstore.ErrInterrupted):
			fmt.Println(" ", order, "is in doubt, and is not charged again")
		case err != nil:
			return err
		default:
			fmt.Println(" ", order, "is paid by", receipt.ChargeID)
		}
	}
	return nil
}
