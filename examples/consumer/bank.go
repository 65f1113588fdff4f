package main

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/examples/internal/stage"
)

// A bank makes payouts, and can say later whether it made one.
type bank interface {
	pay(reference, payee string) error
	hasPaid(reference string) (bool, error)
}

var (
	errBadPayee = errors.New("the payee is not a name")
	payeeName   = regexp.MustCompile(`^\w+$`)
)

// A ledgerBank pays whenever it is asked to, even twice under one reference.
type ledgerBank struct{ ledger stage.Ledger }

func (b ledgerBank) pay(reference, payee string) error {
	if !payeeName.MatchString(payee) {
		return idemstore.NotDone(errBadPayee)
	}
	return b.ledger.Add(payee + ":" + reference)
}

func (b ledgerBank) hasPaid(reference string) (bool, error) {
	entries, err := b.ledger.Entries()
	return slices.ContainsFunc(entries, func(entry string) bool { return strings.HasSuffix(entry, ":"+reference) }), err
}

// payees returns a name for each payout that was made.
func (b ledgerBank) payees() ([]string, error) {
	entries, err := b.ledger.Entries()
	var payees []string
	for _, entry := range entries {
		payee, _, _ := strings.Cut(entry, ":")
		payees = append(payees, payee)
	}
	return payees, err
}
