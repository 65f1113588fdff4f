package main

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	streamName   = "PAYOUTS"
	subject      = "payouts"
	consumerName = "workers"

	// duplicateWindow is how long JetStream itself drops a second message with
	// the same id. Its default is two minutes, and this is the least it takes.
	duplicateWindow = 100 * time.Millisecond
)

// A broker is a NATS server on a loopback port, and a connection to it.
type broker struct {
	server *server.Server
	conn   *nats.Conn
	js     jetstream.JetStream
}

// startBroker starts a server with the stream and its consumer.
func startBroker(ctx context.Context, dir string) (b *broker, err error) {
	b = &broker{}
	b.server, err = server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: dir, NoSigs: true,
	})
	if err != nil {
		return nil, err
	}
	b.server.Start()
	if err := b.createStream(ctx); err != nil {
		b.stop()
		return nil, err
	}
	return b, nil
}

func (b *broker) createStream(ctx context.Context) (err error) {
	if !b.server.ReadyForConnections(time.Minute) {
		return errors.New("the NATS server did not start")
	}
	b.conn, b.js, err = connect(b.server.ClientURL())
	if err != nil {
		return err
	}
	stream, err := b.js.CreateStream(ctx, jetstream.StreamConfig{
		Name: streamName, Subjects: []string{subject}, MaxAge: 24 * time.Hour, Duplicates: duplicateWindow,
	})
	if err != nil {
		return err
	}
	_, err = stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
		Durable: consumerName, AckPolicy: jetstream.AckExplicitPolicy, AckWait: 500 * time.Millisecond,
	})
	return err
}

func connect(url string) (*nats.Conn, jetstream.JetStream, error) {
	conn, err := nats.Connect(url, nats.Timeout(time.Minute))
	if err != nil {
		return nil, nil, err
	}
	js, err := jetstream.New(conn)
	return conn, js, err
}

// publish asks for a payout. id may be empty.
func (b *broker) publish(ctx context.Context, id, payee string) error {
	_, err := b.js.Publish(ctx, subject, []byte(payee), jetstream.WithMsgID(id))
	return err
}

// republish is a publisher's retry that comes too late for JetStream to notice.
func (b *broker) republish(ctx context.Context, id, payee string) error {
	for {
		ack, err := b.js.Publish(ctx, subject, []byte(payee), jetstream.WithMsgID(id))
		if err != nil || !ack.Duplicate {
			return err
		}
		time.Sleep(duplicateWindow)
	}
}

func (b *broker) stop() {
	b.conn.Close()
	b.server.Shutdown()
	b.server.WaitForShutdown()
}
