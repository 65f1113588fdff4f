// Cluster runs three replicas of an orders service on PostgreSQL, sends each order
// to all of them, and kills one just after it has charged a card. Every order ends
// up with one charge and one row.
//
//	go run ./examples/cluster [URL]
//
// Without a URL it starts a scratch server, for which PostgreSQL must be installed.
// With one, it makes a schema of its own there, and drops it at the end.
//
// The use of the store is in orders.go.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/idemstore/idemstore/examples/internal/stage"
	"github.com/idemstore/idemstore/internal/pgtest"
)

const (
	// grace is short so that the story is. Keep the default, or more, in a real service.
	grace = 5 * time.Second

	fatalOrder = "order-3"
)

var orders = []string{"order-1", "order-2", fatalOrder, "order-4"}

func main() {
	stage.Main(onScratchServer, func(args []string) error {
		switch {
		case len(args) == 4 && args[0] == replicaFlag:
			return serve(args[1], gateway{ledger: stage.Ledger(args[2]), fatalOrder: args[3]})
		case len(args) > 1 || strings.HasPrefix(args[0], "-"):
			return errors.New("give no arguments, or the URL of a PostgreSQL database")
		}
		stage.Tell(func(dir string) error { return onServer(dir, args[0]) })
		return nil
	})
}

func onScratchServer(dir string) error {
	server, err := pgtest.Start()
	if err != nil {
		return fmt.Errorf("start a scratch server, since no URL was given: %w", err)
	}
	return errors.Join(onServer(dir, server.URL()), server.Close())
}

// onServer sets the stage, and clears it afterwards.
func onServer(dir, databaseURL string) (err error) {
	ctx := context.Background()
	schema := "idemstore_example_" + strings.ToLower(rand.Text())
	sound := gateway{ledger: stage.Ledger(filepath.Join(dir, "ledger"))}
	office, err := openService(ctx, databaseURL, schema, sound)
	if err != nil {
		return err
	}
	defer func() {
		closeErr := office.store.Close()
		_, dropErr := office.pool.Exec(ctx, "DROP SCHEMA "+schema+" CASCADE")
		office.pool.Close()
		err = errors.Join(err, closeErr, dropErr)
	}()
	// It has no unique key, which would hide a second run.
	if _, err := office.pool.Exec(ctx, "CREATE TABLE "+schema+".orders (id text, charge text)"); err != nil {
		return err
	}

	doomed := gateway{ledger: sound.ledger, fatalOrder: fatalOrder}
	var replicas []*replica
	for _, gateway := range []gateway{doomed, sound, sound} {
		replica, err := startReplica(databaseURL, schema, gateway)
		if err != nil {
			return err
		}
		defer replica.stop()
		replicas = append(replicas, replica)
	}
	return story(ctx, office, replicas)
}

func story(ctx context.Context, office *service, replicas []*replica) error {
	fmt.Println("Three replicas share a database. Each order goes to all of them at once.")
	if err := sendAll(replicas, orders[:2]...); err != nil {
		return err
	}

	fmt.Println("Replica 1 takes", fatalOrder+", charges the card, and before it can record that")
	if _, err := replicas[0].post(fatalOrder); err == nil {
		return errors.New("the replica did not crash")
	}
	fmt.Println("  *** killed ***")
	fmt.Println("The other two carry on, and the client retries there.")
	if err := sendAll(replicas[1:], orders[2:]...); err != nil {
		return err
	}

	fmt.Println("A reconciler finds the charge at the gateway, and the client retries.")
	if err := office.reconcile(ctx); err != nil {
		return err
	}
	if err := sendAll(replicas[1:], fatalOrder); err != nil {
		return err
	}
	return audit(ctx, office)
}

// sendAll sends each order to all the replicas at once, and prints their answer.
func sendAll(replicas []*replica, orders ...string) error {
	for _, order := range orders {
		answers, failures := make([]answer, len(replicas)), make([]error, len(replicas))
		var clients sync.WaitGroup
		for i, replica := range replicas {
			clients.Go(func() { answers[i], failures[i] = replica.post(order) })
		}
		clients.Wait()
		switch err := errors.Join(failures...); {
		case err != nil:
			return err
		case len(slices.Compact(slices.Clone(answers))) > 1:
			return fmt.Errorf("the answers to %s differ: %v", order, answers)
		case answers[0].status == http.StatusCreated:
			fmt.Printf("  %s: %d replicas answer 201 %s\n", order, len(replicas), answers[0].body)
		default:
			fmt.Printf("  %s: %d replicas answer %d, and do not charge again\n", order, len(replicas), answers[0].status)
		}
	}
	return nil
}

// audit prints what the gateway and the database have for each order.
func audit(ctx context.Context, office *service) error {
	fmt.Println("In the end:")
	for _, order := range orders {
		charges, err := office.gateway.chargesFor(order)
		if err != nil {
			return err
		}
		var rows int
		if err := office.pool.QueryRow(ctx, "SELECT count(*) FROM "+office.schema+".orders WHERE id = $1", order).Scan(&rows); err != nil {
			return err
		}
		fmt.Printf("  %s has %d charge %v and %d row\n", order, len(charges), charges, rows)
	}
	return nil
}
