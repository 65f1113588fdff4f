package main

import (
	"context"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/idemstore/idemstore/examples/internal/stage"
)

// A crashPoint is a moment in a message's handling at which the worker is killed.
type crashPoint string

const (
	never        crashPoint = "never"
	beforePaying crashPoint = "before it pays"
	afterPaying  crashPoint = "after it pays, before it records that"
	beforeAck    crashPoint = "after it records the payout, before it acknowledges"
)

func (p crashPoint) crashAt(now crashPoint) {
	if p == now {
		stage.Crash()
	}
}

type crashingBank struct {
	bank
	crashPoint
}

func (b crashingBank) pay(reference, payee string) error {
	b.crashAt(beforePaying)
	defer b.crashAt(afterPaying)
	return b.bank.pay(reference, payee)
}

type crashingMsg struct {
	jetstream.Msg
	crashPoint
}

func (m crashingMsg) DoubleAck(ctx context.Context) error {
	m.crashAt(beforeAck)
	return m.Msg.DoubleAck(ctx)
}
