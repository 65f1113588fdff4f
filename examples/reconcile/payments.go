package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/idemstore/idemstore"
)

// A Gateway is the payment provider.
type Gateway interface {
	// Charge takes an amount in cents under a reference of ours. It fails with
	// ErrDeclined if the card was refused; after any other error it may have
	// charged.
	Charge(ctx context.Context, reference string, cents int) (chargeID string, err error)
	// Find returns the charge with that reference, if there is one.
	Find(ctx context.Context, reference string) (chargeID string, found bool, err error)
}

// ErrDeclined means that nothing was charged.
var ErrDeclined = errors.New("card declined")

// A Receipt is what the client gets, on its first request and on every retry.
type Receipt struct{ ChargeID string }

func openStore(path string) (*idemstore.Store, error) {
	return idemstore.Open(path, &idemstore.Options{
		Strict: true,                // an error may hide a charge, unless it says otherwise
		TTL:    30 * 24 * time.Hour, // longer than it takes anyone to look
	})
}

func pay(ctx context.Context, store *idemstore.Store, gateway Gateway, order string, cents int) (Receipt, error) {
	reference := "pay-" + order
	receipt, _, err := idemstore.Do(ctx, store, order, func(ctx context.Context, _ *idemstore.Claim) (Receipt, error) {
		id, err := gateway.Charge(ctx, reference, cents)
		if errors.Is(err, ErrDeclined) {
			return Receipt{}, idemstore.NotDone(err)
		}
		return Receipt{ChargeID: id}, err
	}, idemstore.WithNote([]byte(reference)), idemstore.WithFingerprint(fmt.Append(nil, cents)))
	return receipt, err
}

// reconcile settles the interrupted payments that began before a given time. Any
// number of processes may run it at once.
func reconcile(ctx context.Context, store *idemstore.Store, gateway Gateway, before time.Time) error {
	var failures error
	for record, err := range store.List(ctx, idemstore.Filter{State: idemstore.Interrupted}) {
		if err == nil && record.StartedAt.Before(before) {
			err = settle(ctx, store, gateway, record.Key, before)
		}
		failures = errors.Join(failures, err)
	}
	return failures
}

func settle(ctx context.Context, store *idemstore.Store, gateway Gateway, key string, before time.Time) error {
	claim, record, err := store.Reclaim(ctx, key)
	switch {
	case errors.Is(err, idemstore.ErrInProgress), errors.Is(err, idemstore.ErrCompleted), errors.Is(err, idemstore.ErrNotFound):
		return nil // somebody else got there first
	case err != nil:
		return err
	}
	defer claim.Abandon() // unless it is settled below, the key stays interrupted

	if !record.StartedAt.Before(before) {
		return nil // a newer attempt, whose charge may still be on its way
	}
	if len(record.Note) == 0 { // other work's key: "not found" would say nothing about it
		return fmt.Errorf("%s has no reference to look up", key)
	}
	id, found, err := gateway.Find(ctx, string(record.Note))
	switch {
	case err != nil:
		return err
	case found:
		return idemstore.CompleteValue(claim, Receipt{ChargeID: id})
	default:
		return claim.Release()
	}
}
