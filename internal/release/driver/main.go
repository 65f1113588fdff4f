// Driver reads one request a line, makes that call on a store and prints the
// reply. Package release builds it against the released source, so it may use
// only released names.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/internal/release"
)

func main() {
	d := driver{claims: map[string]*idemstore.Claim{}}
	requests := json.NewDecoder(os.Stdin)
	replies := json.NewEncoder(os.Stdout)
	for {
		var request release.Request
		err := requests.Decode(&request)
		if errors.Is(err, io.EOF) {
			return
		}
		if err != nil {
			log.Fatal(err)
		}
		reply, err := d.call(context.Background(), request)
		if err != nil {
			reply.Error = err.Error()
		}
		if err := replies.Encode(reply); err != nil {
			log.Fatal(err)
		}
	}
}

type driver struct {
	store  *idemstore.Store
	claims map[string]*idemstore.Claim // the latest on each key
}

func (d *driver) call(ctx context.Context, q release.Request) (reply release.Reply, err error) {
	if d.store == nil && q.Op != release.Open {
		return reply, errors.New("driver: no store is open")
	}
	switch q.Op {
	case release.Open:
		d.store, err = idemstore.Open(q.Path, &idemstore.Options{Shared: q.Shared, MaxResultSize: q.MaxResultSize})
	case release.Close:
		err = d.store.Close()
	case release.Get:
		reply.Record, err = d.store.Get(ctx, q.Key)
	case release.Begin:
		return d.begin(ctx, q)
	case release.Step, release.Complete, release.Abort, release.Abandon:
		return d.callOnClaim(ctx, q)
	case release.Forget:
		err = d.store.Forget(ctx, q.Key)
	case release.Resolve:
		err = d.store.Resolve(ctx, q.Key, []byte(q.Value))
	case release.Do:
		reply.Value, reply.Ran, err = do(ctx, d.store, q, q.Value)
	case release.DoOrder:
		reply.Order, reply.Ran, err = do(ctx, d.store, q, q.Order)
	case release.DoTx:
		return d.doTx(ctx, q)
	case release.Put:
		err = d.store.Update(ctx, func(tx *idemstore.Tx) error { return tx.Put(q.Name, []byte(q.Value)) })
	default:
		err = fmt.Errorf("driver: unknown op %q", q.Op)
	}
	return reply, err
}

func (d *driver) begin(ctx context.Context, q release.Request) (release.Reply, error) {
	claim, record, err := d.store.Begin(ctx, q.Key, options(q)...)
	if err == nil {
		d.claims[q.Key] = claim
	}
	return release.Reply{Record: record}, err
}

func (d *driver) callOnClaim(ctx context.Context, q release.Request) (reply release.Reply, err error) {
	claim := d.claims[q.Key]
	if claim == nil {
		return reply, fmt.Errorf("driver: no claim on %q", q.Key)
	}
	switch q.Op {
	case release.Complete:
		return reply, claim.Complete([]byte(q.Value))
	case release.Abort:
		return reply, claim.Abort()
	case release.Abandon:
		return reply, claim.Abandon()
	}
	ran := false
	value, err := idemstore.Step(ctx, claim, q.Name, func(context.Context) (string, error) {
		ran = true
		return q.Value, nil
	})
	return release.Reply{Value: value, Ran: ran}, err
}

func do[T any](ctx context.Context, s *idemstore.Store, q release.Request, value T) (got T, ran bool, err error) {
	got, _, err = idemstore.Do(ctx, s, q.Key, func(context.Context, *idemstore.Claim) (T, error) {
		ran = true
		return value, nil
	}, options(q)...)
	return got, ran, err
}

func (d *driver) doTx(ctx context.Context, q release.Request) (release.Reply, error) {
	ran := false
	value, _, err := idemstore.DoTx(ctx, d.store, q.Key, func(tx *idemstore.Tx) (string, error) {
		ran = true
		return q.Value, tx.Put(q.Name, []byte(q.Value))
	}, options(q)...)
	return release.Reply{Value: value, Ran: ran}, err
}

func options(q release.Request) (opts []idemstore.Option) {
	if q.TTL != 0 {
		opts = append(opts, idemstore.WithTTL(q.TTL))
	}
	if q.Fingerprint != "" {
		opts = append(opts, idemstore.WithFingerprint([]byte(q.Fingerprint)))
	}
	if q.Resume {
		opts = append(opts, idemstore.WithResume())
	}
	if q.Force {
		opts = append(opts, idemstore.WithForce())
	}
	return opts
}
