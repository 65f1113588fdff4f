package main

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

type fixture struct {
	*testing.T
	*broker
	ctx    context.Context
	ledger ledgerBank
	store  *idemstore.Store
}

func newFixture(t *testing.T) *fixture {
	dir := t.TempDir()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	b, err := startBroker(ctx, dir)
	require.NoError(t, err)
	t.Cleanup(b.stop)
	store, err := openStore(dir)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close()) })
	return &fixture{T: t, broker: b, ctx: ctx, ledger: bankIn(dir), store: store}
}

// consume drains the stream with four workers, and returns the payees in the ledger.
func (f *fixture) consume(b bank, onAction func(string)) []string {
	c := &consumer{store: f.store, bank: b}
	var workers sync.WaitGroup
	for range 4 {
		workers.Go(func() {
			assert.NoError(f, drain(f.ctx, f.js, func(msg jetstream.Msg) error {
				action, err := c.handle(f.ctx, msg)
				onAction(action)
				return err
			}))
		})
	}
	workers.Wait()
	payees, err := f.ledger.payees()
	require.NoError(f, err)
	return payees
}

// A flakyBank fails each reference's first payout: after making it if the payee
// is marked "lost", and otherwise before.
type flakyBank struct {
	bank
	tried sync.Map
}

func (b *flakyBank) pay(reference, payee string) error {
	_, triedBefore := b.tried.LoadOrStore(reference, true)
	if triedBefore {
		return b.bank.pay(reference, payee)
	}
	if strings.HasPrefix(payee, "lost") {
		if err := b.bank.pay(reference, payee); err != nil {
			return err
		}
	}
	return io.ErrUnexpectedEOF
}

func TestAFlakyBankPaysEachMessageOnce(t *testing.T) {
	f := newFixture(t)
	var want []string
	for i := range 15 {
		lost, refused := fmt.Sprint("lost", i), fmt.Sprint("refused", i)
		require.NoError(t, f.publish(f.ctx, lost, lost))
		require.NoError(t, f.publish(f.ctx, "", refused))
		want = append(want, lost, refused)
	}
	assert.ElementsMatch(t, want, f.consume(&flakyBank{bank: f.ledger}, func(string) {}))
}

// A slowBank pays once it is told to go on.
type slowBank struct {
	bank
	goOn <-chan struct{}
}

func (b slowBank) pay(reference, payee string) error {
	<-b.goOn
	return b.bank.pay(reference, payee)
}

func TestARedeliveryDuringThePayoutDoesNotPayAgain(t *testing.T) {
	f := newFixture(t)
	require.NoError(t, f.publish(f.ctx, "", "ada"))
	waiting, goOn := context.WithCancel(f.ctx)
	defer goOn()
	payees := f.consume(slowBank{f.ledger, waiting.Done()}, func(action string) {
		if strings.Contains(action, idemstore.ErrInProgress.Error()) {
			goOn()
		}
	})
	assert.Equal(t, []string{"ada"}, payees)
}

func TestBadMessagesAreRejectedAndEqualOnesAreNotConfused(t *testing.T) {
	f := newFixture(t)
	require.NoError(t, f.publish(f.ctx, "payout-1", "ada"))
	f.consume(f.ledger, func(string) {})

	require.NoError(t, f.republish(f.ctx, "payout-1", "ben"))
	require.NoError(t, f.publish(f.ctx, "payout-2", "not a name"))
	require.NoError(t, f.publish(f.ctx, strings.Repeat("x", 2000), "cho"))
	require.NoError(t, f.publish(f.ctx, "", "dev"))
	require.NoError(t, f.publish(f.ctx, "", "dev"))
	assert.Equal(t, []string{"ada", "dev", "dev"}, f.consume(f.ledger, func(string) {}))
}
