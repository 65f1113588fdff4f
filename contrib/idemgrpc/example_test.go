package idemgrpc_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"sync"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/contrib/idemgrpc"
	"github.com/idemstore/idemstore/contrib/idemgrpc/internal/paypb"
)

// A gateway takes the money for each order, and then its reply is lost.
type gateway struct {
	paypb.UnimplementedPaymentsServer
	ledger sync.Map // from order to receipt
}

func (g *gateway) Charge(_ context.Context, request *paypb.ChargeRequest) (*paypb.Receipt, error) {
	fmt.Println("charged order", request.GetOrder())
	g.ledger.Store(request.GetOrder(), &paypb.Receipt{Id: "ch_1"})
	return nil, status.Error(codes.Unavailable, "connection reset")
}

// find returns nil if the order was not charged.
func (g *gateway) find(order string) *paypb.Receipt {
	found, _ := g.ledger.Load(order)
	receipt, _ := found.(*paypb.Receipt)
	return receipt
}

func orderOf(_ context.Context, _ string, request proto.Message) []byte {
	return []byte(request.(*paypb.ChargeRequest).GetOrder())
}

func settle(ctx context.Context, store *idemstore.Store, gateway *gateway, key string) error {
	claim, record, err := store.Reclaim(ctx, key)
	if err != nil {
		return err
	}
	defer claim.Abandon()

	receipt := gateway.find(string(record.Note))
	if receipt == nil {
		return claim.Release() // a retry runs
	}
	result, err := idemgrpc.Result(receipt)
	if err != nil {
		return err
	}
	return claim.Complete(result) // a retry gets the receipt
}

func reasonOf(err error) string {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok && info.GetDomain() == "idemstore" {
			return info.GetReason()
		}
	}
	return "" // the handler's own status, or the transport's
}

// A payment's reply is lost. Retries are refused until a reconciler has found the
// charge, and then get its receipt.
func Example() {
	dir, err := os.MkdirTemp("", "idemgrpc")
	if err != nil {
		log.Fatal(err)
	}
	if err := errors.Join(payAndSettle(context.Background(), dir), os.RemoveAll(dir)); err != nil {
		log.Fatal(err)
	}
	// Output:
	// charged order 17
	// Unavailable ""
	// Unknown "OUTCOME_UNKNOWN"
	// ch_1 replayed: [true]
}

func payAndSettle(ctx context.Context, dir string) error {
	store, err := idemstore.Open(filepath.Join(dir, "keys.db"), &idemstore.Options{Strict: true, Codec: idemgrpc.Codec})
	if err != nil {
		return err
	}
	defer store.Close()

	guard := idemgrpc.UnaryServerInterceptor(store, accountOf, &idemgrpc.Options{
		Methods:    []string{paypb.Payments_Charge_FullMethodName},
		RequireKey: true,
		Note:       orderOf,
	})
	server := grpc.NewServer(grpc.ChainUnaryInterceptor(recoverPanics, guard))
	defer server.Stop()
	payments := &gateway{}
	paypb.RegisterPaymentsServer(server, payments)

	conn, err := connect(server)
	if err != nil {
		return err
	}
	defer conn.Close()
	client := paypb.NewPaymentsClient(conn)
	request := &paypb.ChargeRequest{Order: "17", Cents: 500}

	ctx = metadata.AppendToOutgoingContext(ctx, "idempotency-key", "order-17")
	for range 2 {
		_, err := client.Charge(ctx, request)
		fmt.Printf("%v %q\n", status.Code(err), reasonOf(err))
	}
	if err := settle(ctx, store, payments, idemgrpc.StoreKey("acme", "order-17")); err != nil {
		return err
	}
	var header metadata.MD
	receipt, err := client.Charge(ctx, request, grpc.Header(&header))
	fmt.Println(receipt.GetId(), "replayed:", header["idempotent-replayed"])
	return err
}
