package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idemkey"
)

// retryDelay is how long the broker keeps a message that could not be handled yet.
const retryDelay = 200 * time.Millisecond

// A consumer makes one payout for each message, however often that is delivered.
type consumer struct {
	store *idemstore.Store
	bank  bank
}

// handle acknowledges msg only once its outcome is in the store. It returns what it did.
func (c *consumer) handle(ctx context.Context, msg jetstream.Msg) (string, error) {
	key, err := keyOf(msg)
	if err != nil {
		return "", err
	}
	_, replayed, err := idemstore.Do(ctx, c.store, key,
		func(_ context.Context, claim *idemstore.Claim) (struct{}, error) {
			return struct{}{}, c.bank.pay(claim.StepKey("pay"), string(msg.Data()))
		}, idemstore.WithFingerprint(msg.Data()))

	switch {
	case err == nil && replayed:
		return "already paid", msg.DoubleAck(ctx)
	case err == nil:
		return "paid", msg.DoubleAck(ctx)
	case errors.Is(err, idemstore.ErrInterrupted):
		return c.settle(ctx, key), msg.NakWithDelay(retryDelay)
	case errors.Is(err, idemstore.ErrMismatch), errors.Is(err, idemstore.ErrInvalidKey), errors.Is(err, errBadPayee):
		return "rejected: " + err.Error(), msg.Term()
	default: // another worker has the key, or the bank or the store has failed
		return "will retry: " + err.Error(), msg.NakWithDelay(retryDelay)
	}
}

// keyOf prefers the publisher's id, which also covers a message that was published twice.
func keyOf(msg jetstream.Msg) (string, error) {
	if id := msg.Headers().Get(jetstream.MsgIDHeader); id != "" {
		return idemkey.Join("payouts", id), nil
	}
	meta, err := msg.Metadata()
	if err != nil {
		return "", err
	}
	// Sequence numbers start again if the stream is recreated, but times do not.
	return idemkey.Join("payouts", meta.Stream, fmt.Sprint(meta.Sequence.Stream), fmt.Sprint(meta.Timestamp.UnixNano())), nil
}

// settle resolves an interrupted key for the next delivery. It returns what it did.
func (c *consumer) settle(ctx context.Context, key string) string {
	paid, err := c.reconcile(ctx, key)
	switch {
	case err != nil:
		return "interrupted, and not settled: " + err.Error()
	case paid:
		return "interrupted; the bank has the payout, so the key is completed"
	default:
		return "interrupted; the bank has no payout, so the key is released"
	}
}

func (c *consumer) reconcile(ctx context.Context, key string) (paid bool, err error) {
	claim, _, err := c.store.Reclaim(ctx, key)
	if err != nil {
		return false, err
	}
	defer claim.Abandon()

	paid, err = c.bank.hasPaid(claim.StepKey("pay"))
	switch {
	case err != nil:
		return false, err
	case paid:
		return true, idemstore.CompleteValue(claim, struct{}{})
	default:
		// This bank's "no" is final. If yours may still be working on the payment,
		// release only a key whose record's StartedAt is old enough.
		return false, claim.Release()
	}
}
