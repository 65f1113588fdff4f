package main

import (
	"io"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

func openForTest(t *testing.T, path string) *idemstore.Store {
	store, err := openStore(path)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	return store
}

func setUp(t *testing.T) (*idemstore.Store, ledgerGateway) {
	dir := t.TempDir()
	return openForTest(t, storeIn(dir)), gatewayIn(dir)
}

func requireCharges(t *testing.T, gateway ledgerGateway, want int) {
	charges, err := gateway.ledger.Entries()
	require.NoError(t, err)
	require.Len(t, charges, want)
}

func TestDuplicatesChargeOnce(t *testing.T) {
	store, gateway := setUp(t)
	var clients sync.WaitGroup
	for range 20 {
		clients.Go(func() {
			if receipt, err := pay(t.Context(), store, gateway, "order-1", 1500); err == nil {
				assert.Equal(t, "ch_1", receipt.ChargeID)
			} else {
				assert.ErrorIs(t, err, idemstore.ErrInProgress)
			}
		})
	}
	clients.Wait()
	requireCharges(t, gateway, 1)
}

func TestALostReplyIsNotChargedAgain(t *testing.T) {
	store, gateway := setUp(t)
	gateway.afterCharge = func() error { return io.ErrUnexpectedEOF }
	_, err := pay(t.Context(), store, gateway, "order-1", 1500)
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)

	_, err = pay(t.Context(), store, gateway, "order-1", 1500)
	require.ErrorIs(t, err, idemstore.ErrInterrupted)
	requireCharges(t, gateway, 1)
}

func TestADeclinedCardCanBeTriedAgain(t *testing.T) {
	store, gateway := setUp(t)
	declining := gateway
	declining.beforeCharge = func() error { return ErrDeclined }
	_, err := pay(t.Context(), store, declining, "order-1", 1500)
	require.ErrorIs(t, err, ErrDeclined)

	_, err = pay(t.Context(), store, gateway, "order-1", 1500)
	require.NoError(t, err)
	requireCharges(t, gateway, 1)
}

func TestACrashAfterTheChargeIsReconciled(t *testing.T) {
	store, gateway := setUp(t)
	afterCrash := filepath.Join(t.TempDir(), "crashed.db")
	gateway.afterCharge = func() error { return store.Backup(t.Context(), afterCrash) }
	_, err := pay(t.Context(), store, gateway, "order-1", 1500)
	require.NoError(t, err)

	restarted := openForTest(t, afterCrash)
	require.NoError(t, reconcile(t.Context(), restarted, gateway, time.Now()))
	receipt, err := pay(t.Context(), restarted, gateway, "order-1", 1500)
	require.NoError(t, err)
	require.Equal(t, "ch_1", receipt.ChargeID)
	requireCharges(t, gateway, 1)
}

func TestAnOrderIsRememberedForFourWeeks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, gateway := setUp(t)
		for range 2 {
			_, err := pay(t.Context(), store, gateway, "order-1", 1500)
			require.NoError(t, err)
			time.Sleep(28 * 24 * time.Hour)
		}
		requireCharges(t, gateway, 1)
	})
}
