// Consumer makes one payout for each message of a NATS JetStream stream, though
// its workers are killed and the broker delivers messages again. The server runs
// inside this program, so there is nothing to install.
//
// The part to copy is consumer.go. The guide is docs/consumer.md.
package main

import (
	"context"
	"fmt"
	"time"

	"github.com/idemstore/idemstore/examples/internal/stage"
)

func main() { stage.Main(story, work) }

func story(dir string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	b, err := startBroker(ctx, dir)
	if err != nil {
		return err
	}
	defer b.stop()
	url := b.server.ClientURL()

	for _, scene := range []struct {
		id, payee string
		crash     crashPoint
	}{
		{"payout-1", "ada", beforeAck},
		{"payout-2", "ben", afterPaying},
		{"payout-3", "cho", beforePaying},
	} {
		fmt.Printf("A worker is killed %s.\n", scene.crash)
		if err := b.publish(ctx, scene.id, scene.payee); err != nil {
			return err
		}
		if err := stage.RunToCrash(dir, url, string(scene.crash)); err != nil {
			return err
		}
		if err := stage.Command(dir, url, string(never)).Run(); err != nil {
			return err
		}
	}

	fmt.Println("The publisher sends the first message again.")
	if err := b.republish(ctx, "payout-1", "ada"); err != nil {
		return err
	}
	if err := stage.Command(dir, url, string(never)).Run(); err != nil {
		return err
	}

	payees, err := bankIn(dir).payees()
	fmt.Println("The bank's ledger:", payees)
	return err
}
