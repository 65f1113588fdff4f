package idemgrpc_test

import (
	"context"
	"log/slog"
	"net"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/contrib/idemgrpc"
	"github.com/idemstore/idemstore/contrib/idemgrpc/internal/paypb"
)

var (
	order   = &paypb.ChargeRequest{Order: "17", Cents: 500, Source: &paypb.ChargeRequest_Card{Card: "4242"}}
	receipt = &paypb.Receipt{Id: "ch_1", Outcome: &paypb.Receipt_PaidCents{PaidCents: 500}}
	quiet   = slog.New(slog.DiscardHandler)
)

type work func(context.Context) (*paypb.Receipt, error)

func succeed(context.Context) (*paypb.Receipt, error) { return receipt, nil }

// A shop is a server whose handler adds a charge to a ledger and then does some
// work, and a client of it.
type shop struct {
	paypb.UnimplementedPaymentsServer
	work    work
	charges atomic.Int64

	store  *idemstore.Store
	server *grpc.Server
	conn   *grpc.ClientConn
	client paypb.PaymentsClient
	ended  chan struct{} // gets a value when the interceptor has returned
}

func (s *shop) Charge(ctx context.Context, _ *paypb.ChargeRequest) (*paypb.Receipt, error) {
	s.charges.Add(1)
	return s.work(ctx)
}

func openStore(t *testing.T, opts idemstore.Options) *idemstore.Store {
	opts.Logger = quiet
	store, err := idemstore.Open(filepath.Join(t.TempDir(), "keys.db"), &opts)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close()) })
	return store
}

func newShop(t *testing.T, opts idemgrpc.Options, w work) *shop {
	return newShopOn(t, openStore(t, idemstore.Options{}), opts, w)
}

func newShopOn(t *testing.T, store *idemstore.Store, opts idemgrpc.Options, w work, inner ...grpc.UnaryServerInterceptor) *shop {
	opts.Logger = quiet
	s := &shop{work: w, store: store, ended: make(chan struct{}, 1000)}
	s.server = grpc.NewServer(
		grpc.ChainUnaryInterceptor(s.signalEnd, recoverPanics, idemgrpc.UnaryServerInterceptor(store, accountOf, &opts)),
		grpc.ChainUnaryInterceptor(inner...),
		grpc.WaitForHandlers(true))
	paypb.RegisterPaymentsServer(s.server, s)
	var err error
	s.conn, err = connect(s.server)
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, s.conn.Close())
		s.server.Stop()
	})
	s.client = paypb.NewPaymentsClient(s.conn)
	return s
}

// connect starts server on a loopback port.
func connect(server *grpc.Server) (*grpc.ClientConn, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	go server.Serve(listener) //nolint:errcheck // it ends with the server's Stop
	return grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
}

func (s *shop) signalEnd(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	defer func() { s.ended <- struct{}{} }()
	return next(ctx, request)
}

func recoverPanics(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (reply any, err error) {
	defer func() {
		if recover() != nil {
			err = status.Error(codes.Internal, "panic")
		}
	}()
	return next(ctx, request)
}

// accountOf stands for authentication.
func accountOf(ctx context.Context) string {
	if accounts := metadata.ValueFromIncomingContext(ctx, "account"); len(accounts) > 0 {
		return accounts[0]
	}
	return "acme"
}

func withKey(ctx context.Context, key string) context.Context {
	return metadata.AppendToOutgoingContext(ctx, "idempotency-key", key)
}

// charge sends order under the key "k".
func (s *shop) charge(ctx context.Context, opts ...grpc.CallOption) (*paypb.Receipt, error) {
	return s.client.Charge(withKey(ctx, "k"), order, opts...)
}

func (s *shop) requireReceipt(t *testing.T, opts ...grpc.CallOption) {
	t.Helper()
	got, err := s.charge(t.Context(), opts...)
	require.NoError(t, err)
	requireEqual(t, receipt, got)
}

func (s *shop) requireCharges(t *testing.T, want int64) {
	t.Helper()
	require.Equal(t, want, s.charges.Load(), "charges in the ledger")
}

// requireInDoubt checks that the one charge so far waits for a reconciler.
func (s *shop) requireInDoubt(t *testing.T) {
	t.Helper()
	_, err := s.charge(t.Context())
	requireRefusal(t, err, codes.Unknown, "OUTCOME_UNKNOWN")
	record, err := s.store.Get(t.Context(), idemgrpc.StoreKey("acme", "k"))
	require.NoError(t, err)
	require.Equal(t, idemstore.Interrupted, record.State)
	s.requireCharges(t, 1)
}

func requireRefusal(t *testing.T, err error, code codes.Code, reason string) {
	t.Helper()
	st := status.Convert(err)
	require.Equal(t, code, st.Code(), "%v", err)
	require.NotEmpty(t, st.Details(), "%v", err)
	requireEqual(t, &errdetails.ErrorInfo{Domain: "idemstore", Reason: reason}, st.Details()[0].(proto.Message))
}

func requireEqual(t *testing.T, want, got proto.Message) {
	t.Helper()
	require.True(t, proto.Equal(want, got), "want %v, got %v", want, got)
}
