package main

import (
	"context"
	"errors"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

// checkout is a payment with a second effect after it.
func checkout(ctx context.Context, store *idemstore.Store, gateway Gateway, ship func() error, order string) (Receipt, error) {
	receipt, _, err := idemstore.Do(ctx, store, order, func(ctx context.Context, claim *idemstore.Claim) (Receipt, error) {
		id, err := idemstore.Step(ctx, claim, "charge", func(ctx context.Context) (string, error) {
			return gateway.Charge(ctx, claim.StepKey("charge"), 1500)
		})
		if err != nil {
			return Receipt{}, err
		}
		return Receipt{ChargeID: id}, ship()
	})
	return receipt, err
}

func TestAFailedShipmentIsRetriedWithoutACharge(t *testing.T) {
	store, gateway := setUp(t)
	noCourier := errors.New("no courier")
	_, err := checkout(t.Context(), store, gateway, func() error { return idemstore.NotDone(noCourier) }, "order-1")
	require.ErrorIs(t, err, noCourier)

	receipt, err := checkout(t.Context(), store, gateway, func() error { return nil }, "order-1")
	require.NoError(t, err)
	require.Equal(t, "ch_1", receipt.ChargeID)
	requireCharges(t, gateway, 1)
}

func TestAReconcilerSeesTheFinishedStep(t *testing.T) {
	store, gateway := setUp(t)
	_, err := checkout(t.Context(), store, gateway, func() error { return io.ErrUnexpectedEOF }, "order-1")
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)

	claim, _, err := store.Reclaim(t.Context(), "order-1")
	require.NoError(t, err)
	id, charged, err := idemstore.StepValue[string](claim, "charge")
	require.NoError(t, err)
	require.True(t, charged)
	require.Equal(t, "ch_1", id)
	require.NoError(t, claim.Release())

	_, err = checkout(t.Context(), store, gateway, func() error { return nil }, "order-1")
	require.NoError(t, err)
	requireCharges(t, gateway, 1)
}

// settleCheckout settles a checkout that has shipped nothing.
func settleCheckout(ctx context.Context, claim *idemstore.Claim, gateway Gateway) error {
	id, found, err := gateway.Find(ctx, claim.StepKey("charge"))
	if err == nil && found { // Step does nothing if the charge is on record already
		_, err = idemstore.Step(ctx, claim, "charge", func(context.Context) (string, error) { return id, nil })
	}
	if err != nil {
		return err
	}
	return claim.Release() // once you know that nothing was shipped
}

func TestAStepInDoubtIsNotChargedAgain(t *testing.T) {
	store, gateway := setUp(t)
	ship := func() error { return nil }
	losing := gateway
	losing.afterCharge = func() error { return io.ErrUnexpectedEOF }
	_, err := checkout(t.Context(), store, losing, ship, "order-1")
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	require.ErrorContains(t, reconcile(t.Context(), store, gateway, time.Now()), "no reference")

	claim, _, err := store.Reclaim(t.Context(), "order-1")
	require.NoError(t, err)
	require.NoError(t, settleCheckout(t.Context(), claim, gateway))
	receipt, err := checkout(t.Context(), store, gateway, ship, "order-1")
	require.NoError(t, err)
	require.Equal(t, "ch_1", receipt.ChargeID)
	requireCharges(t, gateway, 1)
}
