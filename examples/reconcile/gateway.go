package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/idemstore/idemstore/examples/internal/stage"
)

// A ledgerGateway charges as often as it is asked to, and writes each charge down.
type ledgerGateway struct {
	ledger stage.Ledger
	// These, if set, stand for what can go wrong on the way there and back.
	beforeCharge, afterCharge func() error
}

func (g ledgerGateway) Charge(_ context.Context, reference string, cents int) (string, error) {
	if err := happen(g.beforeCharge); err != nil {
		return "", err
	}
	charges, err := g.ledger.Entries()
	if err != nil {
		return "", err
	}
	id := fmt.Sprint("ch_", len(charges)+1)
	if err := g.ledger.Add(fmt.Sprintf("%s,%s,%d", id, reference, cents)); err != nil {
		return "", err
	}
	return id, happen(g.afterCharge)
}

func happen(event func() error) error {
	if event == nil {
		return nil
	}
	return event()
}

func (g ledgerGateway) Find(_ context.Context, reference string) (string, bool, error) {
	charges, err := g.ledger.Entries()
	for _, charge := range charges {
		if fields := strings.Split(charge, ","); fields[1] == reference {
			return fields[0], true, nil
		}
	}
	return "", false, err
}
