package values_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-multierror"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/idemstore/idemstore"
)

func newStore(t *testing.T, opts idemstore.Options) *idemstore.Store {
	s, err := idemstore.Open(filepath.Join(t.TempDir(), "store.db"), &opts)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return s
}

// A guard runs work under the key "k".
type guard func(ctx context.Context, s *idemstore.Store, work func(context.Context) error) error

var guards = map[string]guard{
	"Do": func(ctx context.Context, s *idemstore.Store, work func(context.Context) error) error {
		_, _, err := idemstore.Do(ctx, s, "k", func(ctx context.Context, _ *idemstore.Claim) (int, error) { return 0, work(ctx) })
		return err
	},
	"Step": func(ctx context.Context, s *idemstore.Store, work func(context.Context) error) error {
		_, _, err := idemstore.Do(ctx, s, "k", func(ctx context.Context, c *idemstore.Claim) (int, error) {
			_, err := idemstore.Step(ctx, c, "pay", func(ctx context.Context) (int, error) { return 0, work(ctx) })
			return 0, idemstore.NotDone(err) // leaves the verdict to the step
		})
		return err
	},
	"Batch": func(ctx context.Context, s *idemstore.Store, work func(context.Context) error) error {
		var itemErr error
		_, err := idemstore.Batch[string]{
			Key:      func(key string) string { return key },
			Do:       func(ctx context.Context, _ *idemstore.Claim, _ string) ([]byte, error) { return nil, work(ctx) },
			Progress: func(_ string, err error, _ idemstore.BatchCounts) { itemErr = err },
		}.Run(ctx, s, func(yield func(string, error) bool) { yield("k", nil) })
		return errors.Join(itemErr, err)
	},
}

// retryIsRefused runs failing work, retries it, and reports whether the key was
// found interrupted.
func retryIsRefused(t *testing.T, run guard, opts idemstore.Options, work func(context.Context) error) bool {
	s := newStore(t, opts)
	require.Error(t, run(t.Context(), s, work))
	return errors.Is(run(t.Context(), s, work), idemstore.ErrInterrupted)
}

func forEachGuard(t *testing.T, name string, test func(*testing.T, guard)) {
	for guardName, run := range guards {
		t.Run(name+"/"+guardName, func(t *testing.T) { test(t, run) })
	}
}

// grpcGateway serves every method with handle, and returns a function that calls it.
func grpcGateway(t *testing.T, handle func(context.Context) error) (charge func(context.Context) error, stop func()) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	gateway := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error { return handle(stream.Context()) }))
	go func() { _ = gateway.Serve(listener) }()
	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	stop = func() { gateway.Stop(); _ = listener.Close() }
	t.Cleanup(func() { stop(); assert.NoError(t, conn.Close()) })
	return func(ctx context.Context) error {
		return conn.Invoke(ctx, "/Gateway/Charge", &emptypb.Empty{}, &emptypb.Empty{})
	}, stop
}

// An expiring context reaches its deadline when it is cancelled, so that a test
// can place the deadline after the charge.
type expiring struct{ context.Context }

// Value hides the inner context, whose own error derived contexts would inherit.
func (expiring) Value(any) any { return nil }

func (e expiring) Err() error {
	if e.Context.Err() != nil {
		return context.DeadlineExceeded
	}
	return nil
}

func TestAGRPCCallThatIsCutShortChargesOnce(t *testing.T) {
	other := status.Error(codes.NotFound, "no such card")
	wrappings := map[string]func(error) error{
		"bare":       func(err error) error { return err },
		"wrapped":    func(err error) error { return fmt.Errorf("charge: %w", err) },
		"joined":     func(err error) error { return fmt.Errorf("pay: %w", errors.Join(other, err)) },
		"multierror": func(err error) error { return multierror.Append(other, err, io.EOF) },
	}
	for _, code := range []codes.Code{codes.DeadlineExceeded, codes.Canceled} {
		for name, wrap := range wrappings {
			forEachGuard(t, code.String()+"/"+name, func(t *testing.T, run guard) {
				var ledger atomic.Int32
				giveUp := make(chan context.CancelFunc, 1)
				charge, _ := grpcGateway(t, func(ctx context.Context) error {
					ledger.Add(1)
					(<-giveUp)()
					<-ctx.Done()
					return ctx.Err()
				})
				assert.True(t, retryIsRefused(t, run, idemstore.Options{}, func(ctx context.Context) error {
					ctx, cancel := context.WithCancel(ctx)
					giveUp <- cancel
					if code == codes.DeadlineExceeded {
						ctx = expiring{ctx}
					}
					err := charge(ctx)
					assert.Equal(t, code, status.Code(err))
					return wrap(err)
				}))
				assert.EqualValues(t, 1, ledger.Load())
			})
		}
	}
}

func TestOtherGRPCFailuresFreeTheKey(t *testing.T) {
	forEachGuard(t, "declined, then unreachable", func(t *testing.T, run guard) {
		charge, stop := grpcGateway(t, func(context.Context) error {
			return status.Error(codes.FailedPrecondition, "context deadline exceeded")
		})
		assert.False(t, retryIsRefused(t, run, idemstore.Options{}, charge))
		stop()
		assert.False(t, retryIsRefused(t, run, idemstore.Options{}, charge))
	})
}

func TestAKilledChildChargesOnce(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no death by a signal")
	}
	forEachGuard(t, "killed", func(t *testing.T, run guard) {
		ledger := filepath.Join(t.TempDir(), "ledger")
		assert.True(t, retryIsRefused(t, run, idemstore.Options{}, func(ctx context.Context) error {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			child := exec.CommandContext(ctx, "sh", "-c", `echo charge >>"$1"; echo; exec sleep 600`, "sh", ledger)
			child.Stdout = cancelOnWrite(cancel)
			return fmt.Errorf("charge: %w", errors.Join(exec.Command("sh", "-c", "exit 3").Run(), child.Run()))
		}))
		charges, err := os.ReadFile(ledger)
		require.NoError(t, err)
		assert.Equal(t, []string{"charge"}, strings.Fields(string(charges)))
	})
	forEachGuard(t, "exited", func(t *testing.T, run guard) {
		assert.False(t, retryIsRefused(t, run, idemstore.Options{}, func(ctx context.Context) error {
			return exec.CommandContext(ctx, "sh", "-c", "exit 3").Run()
		}))
	})
}

type cancelOnWrite context.CancelFunc

func (cancel cancelOnWrite) Write(p []byte) (int, error) {
	cancel()
	return len(p), nil
}

func TestUnderStrictANATSTimeoutChargesOnce(t *testing.T) {
	broker, err := server.NewServer(&server.Options{DontListen: true, NoSigs: true})
	require.NoError(t, err)
	broker.Start()
	defer broker.Shutdown()
	require.True(t, broker.ReadyForConnections(time.Minute))
	conn, err := nats.Connect("", nats.InProcessServer(broker), nats.Timeout(time.Minute))
	require.NoError(t, err)
	defer conn.Close()

	forEachGuard(t, "no reply", func(t *testing.T, run guard) {
		subject := nats.NewInbox()
		ledger, err := conn.SubscribeSync(subject)
		require.NoError(t, err)
		assert.True(t, retryIsRefused(t, run, idemstore.Options{Strict: true}, func(context.Context) error {
			_, err := conn.Request(subject, []byte("charge"), time.Millisecond)
			assert.ErrorIs(t, err, nats.ErrTimeout)
			return err
		}))
		require.NoError(t, conn.Flush())
		charges, _, err := ledger.Pending()
		require.NoError(t, err)
		assert.Equal(t, 1, charges)
	})
}
