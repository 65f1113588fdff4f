package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idemhttp"
	"github.com/idemstore/idemstore/idempg"
)

// A service takes orders. Its replicas share nothing but the database and the gateway.
type service struct {
	pool    *pgxpool.Pool
	store   *idemstore.Store
	gateway gateway
	schema  string // of the store's tables, and of the table orders
}

func openService(ctx context.Context, databaseURL, schema string, gateway gateway) (*service, error) {
	pool, err := pgxpool.New(ctx, databaseURL)
	if err != nil {
		return nil, err
	}
	store, err := idempg.Open(ctx, pool, &idempg.Options{Schema: schema, Grace: grace})
	if err != nil {
		pool.Close()
		return nil, err
	}
	return &service{pool: pool, store: store, gateway: gateway, schema: schema}, nil
}

func (s *service) close() error {
	defer s.pool.Close()
	return s.store.Close()
}

func (s *service) routes() http.Handler {
	// A real service scopes keys by account, in place of Global.
	guard := idemhttp.Middleware(s.store, idemhttp.Global, &idemhttp.Options{
		RequireKey: true,
		Note:       func(r *http.Request) []byte { return []byte(r.PathValue("order")) },
	})
	mux := http.NewServeMux()
	mux.Handle("POST /orders/{order}", guard(http.HandlerFunc(s.placeOrder)))
	return mux
}

func (s *service) placeOrder(w http.ResponseWriter, r *http.Request) {
	claim, order := idemhttp.ClaimFrom(r.Context()), r.PathValue("order")
	charge, err := s.gateway.charge(order)
	if err == nil {
		err = s.record(r.Context(), claim, order, charge)
	}
	if err != nil {
		log.Print(order, ": ", errors.Join(err, claim.Abandon())) // the card may have been charged
		http.Error(w, "the order is being looked into", http.StatusInternalServerError)
		return
	}
	w.WriteHeader(http.StatusCreated)
	fmt.Fprint(w, charge)
}

// record commits the order's row together with the response that retries get.
func (s *service) record(ctx context.Context, claim *idemstore.Claim, order, charge string) error {
	tx, err := s.pool.Begin(ctx)
	if err != nil {
		return err
	}
	if _, err := tx.Exec(ctx, "INSERT INTO "+s.schema+".orders VALUES ($1, $2)", order, charge); err != nil {
		return errors.Join(err, tx.Rollback(ctx))
	}
	return idempg.CompleteTx(claim, tx, idemhttp.Result(http.StatusCreated, nil, []byte(charge)))
}

// reconcile asks the gateway about each order whose replica died. A real service
// first leaves the gateway time to finish what it has received.
func (s *service) reconcile(ctx context.Context) (failures error) {
	for record, err := range s.store.List(ctx, idemstore.Filter{State: idemstore.Interrupted}) {
		if err == nil {
			err = s.settle(ctx, record.Key)
		}
		failures = errors.Join(failures, err)
	}
	return failures
}

func (s *service) settle(ctx context.Context, key string) error {
	claim, record, err := s.store.Reclaim(ctx, key)
	if err != nil {
		return err
	}
	defer claim.Abandon() // unless it is settled below, the key stays interrupted

	order := string(record.Note)
	charges, err := s.gateway.chargesFor(order)
	switch {
	case err != nil:
		return err
	case len(charges) == 0:
		return claim.Release()
	}
	return s.record(ctx, claim, order, charges[0])
}
