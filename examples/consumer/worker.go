package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/examples/internal/stage"
)

// work is a worker's process. Its arguments are the folder, the broker's URL and
// the moment at which to crash.
func work(args []string) error {
	if len(args) != 3 {
		return errors.New("run this example without arguments")
	}
	dir, url, crash := args[0], args[1], crashPoint(args[2])
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	store, err := openStore(dir)
	if err != nil {
		return err
	}
	defer store.Close()
	conn, js, err := connect(url)
	if err != nil {
		return err
	}
	defer conn.Close()

	c := &consumer{store: store, bank: crashingBank{bankIn(dir), crash}}
	return drain(ctx, js, func(msg jetstream.Msg) error {
		action, err := c.handle(ctx, crashingMsg{msg, crash})
		fmt.Printf("  %s: %s\n", msg.Data(), action)
		return err
	})
}

func openStore(dir string) (*idemstore.Store, error) {
	return idemstore.Open(filepath.Join(dir, "keys.db"), &idemstore.Options{
		Strict: true,
		TTL:    7 * 24 * time.Hour, // longer than the stream keeps a message
		Logger: slog.New(slog.DiscardHandler),
	})
}

func bankIn(dir string) ledgerBank { return ledgerBank{stage.Ledger(filepath.Join(dir, "ledger"))} }

// drain handles messages until all that the stream holds now are delivered and acknowledged.
func drain(ctx context.Context, js jetstream.JetStream, handle func(jetstream.Msg) error) error {
	stream, err := js.Stream(ctx, streamName)
	if err != nil {
		return err
	}
	source, err := stream.Consumer(ctx, consumerName)
	if err != nil {
		return err
	}
	// NumPending would not do: the broker counts a message only some time after storing it.
	last := stream.CachedInfo().State.LastSeq
	for {
		info, err := source.Info(ctx)
		if err != nil || info.Delivered.Stream >= last && info.NumAckPending == 0 {
			return err
		}
		msg, err := source.Next(jetstream.FetchMaxWait(time.Second))
		if errors.Is(err, nats.ErrTimeout) {
			continue
		}
		if err != nil {
			return err
		}
		if err := handle(msg); err != nil {
			return err
		}
	}
}
