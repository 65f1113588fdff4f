package main

import (
	"crypto/rand"
	"strings"

	"github.com/idemstore/idemstore/examples/internal/stage"
)

// A gateway charges as often as it is asked to, and writes each charge down.
type gateway struct {
	ledger stage.Ledger
	// fatalOrder is the one after whose charge this process is killed, if any.
	fatalOrder string
}

func (g gateway) charge(order string) (id string, err error) {
	id = "ch_" + rand.Text()[:8]
	if err := g.ledger.Add(order + "," + id); err != nil {
		return "", err
	}
	if order == g.fatalOrder {
		stage.Crash()
	}
	return id, nil
}

func (g gateway) chargesFor(order string) (ids []string, err error) {
	entries, err := g.ledger.Entries()
	for _, entry := range entries {
		if id, found := strings.CutPrefix(entry, order+","); found {
			ids = append(ids, id)
		}
	}
	return ids, err
}
