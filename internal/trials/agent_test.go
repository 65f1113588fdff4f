//go:build linux

package trials

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

// An Op names a call on a store.
type Op string

const (
	opOpen       Op = "Open"
	opClose      Op = "Close"
	opBegin      Op = "Begin"
	opStep       Op = "Step"
	opComplete   Op = "Complete"
	opAbort      Op = "Abort"
	opAbandon    Op = "Abandon"
	opDoTx       Op = "DoTx"
	opCompleteTx Op = "CompleteTx"
	opUpdate     Op = "Update" // pays for Key without a record
	opBatch      Op = "Batch"
	opGet        Op = "Get"
	opForget     Op = "Forget"
	opResolve    Op = "Resolve"
	opSweep      Op = "Sweep"
	opCompact    Op = "Compact"
	opCheck      Op = "Check"
	opBackup     Op = "Backup"
	opInstall    Op = "install"        // Value as a new, durable file at Path
	opPayments   Op = "count payments" // that were tried, committed or not
	opWork       Op = "work"           // until killed
)

// A Request is a call with its arguments.
type Request struct {
	Op                          Op
	Path, Key, Name, Value      string
	Keys                        []string
	Claim                       int64 // the caller's name for a claim
	From                        int   // the first item of opWork
	TTL, Timeout, Sweep         time.Duration
	Fingerprint                 string
	Shared, Wait, Resume, Force bool
	Decline                     bool // a transaction reads, and returns errDeclined
}

// A Reply is what a call returned.
type Reply struct {
	Record           idemstore.Record
	Value            string
	Claimed, Resumed bool
	Ran              bool // the call's function
	Count            int64
	Failure          *Failure
}

func (r Reply) err() error {
	if r.Failure == nil {
		return nil
	}
	return r.Failure
}

var (
	errDied     = errors.New("the process died")
	errDeclined = errors.New("declined")
	// causes are the errors that a Failure can wrap.
	causes = []error{
		idemstore.ErrCompleted, idemstore.ErrInProgress, idemstore.ErrInterrupted, idemstore.ErrMismatch,
		idemstore.ErrNotFound, idemstore.ErrNotRecorded, idemstore.ErrClosed, idemstore.ErrCorrupt,
		context.DeadlineExceeded, syscall.EIO, syscall.ENOSPC, errDied, errDeclined,
	}
)

// A Failure is an error that can pass between processes.
type Failure struct {
	Text   string
	Causes []int
}

func failure(err error) *Failure {
	if err == nil {
		return nil
	}
	f := &Failure{Text: err.Error()}
	for i, cause := range causes {
		if errors.Is(err, cause) {
			f.Causes = append(f.Causes, i)
		}
	}
	return f
}

func (f *Failure) Error() string { return f.Text }
func (f *Failure) Is(target error) bool {
	return slices.Contains(f.Causes, slices.Index(causes, target))
}

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

// A caller is an Agent in this process or another.
type caller interface{ call(Request) Reply }

// An Agent makes calls on one store.
type Agent struct {
	store    atomic.Pointer[idemstore.Store]
	claims   sync.Map
	payments atomic.Int64
}

// Call is call, for net/rpc.
func (a *Agent) Call(q Request, r *Reply) error {
	*r = a.call(q)
	return nil
}

func (a *Agent) call(q Request) (r Reply) {
	ctx, cancel := context.WithTimeout(context.Background(), cmp.Or(q.Timeout, patience))
	defer cancel()
	r.Failure = failure(a.serve(ctx, q, &r))
	return r
}

func (a *Agent) serve(ctx context.Context, q Request, r *Reply) (err error) {
	s := a.store.Load()
	held, _ := a.claims.Load(q.Claim)
	claim, _ := held.(*idemstore.Claim)
	payment := func(tx *idemstore.Tx) (string, error) {
		defer a.payments.Add(1)
		r.Ran = true
		if err := pay(tx, q.Key, q.Value); err != nil || !q.Decline {
			return q.Value, err
		}
		return "", errDeclined
	}
	switch q.Op {
	case opOpen:
		if s, err = open(q.Path, q.Shared, q.Sweep); err == nil {
			a.store.Store(s)
		}
	case opClose:
		err = s.Close()
	case opBegin:
		if claim, r.Record, err = s.Begin(ctx, q.Key, q.options()...); claim != nil {
			r.Claimed, r.Resumed = true, claim.Resumed()
			a.claims.Store(q.Claim, claim)
		}
	case opStep:
		r.Value, err = idemstore.Step(ctx, claim, q.Name, func(context.Context) (string, error) {
			r.Ran = true
			return q.Value, nil
		})
	case opComplete:
		err = claim.Complete([]byte(q.Value))
	case opAbort:
		err = claim.Abort()
	case opAbandon:
		err = claim.Abandon()
	case opDoTx:
		r.Value, _, err = idemstore.DoTx(ctx, s, q.Key, payment, q.options()...)
	case opCompleteTx:
		r.Value, err = idemstore.CompleteTx(claim, payment)
	case opUpdate:
		err = s.Update(ctx, func(tx *idemstore.Tx) error { _, err := payment(tx); return err })
	case opBatch:
		var counts idemstore.BatchCounts
		counts, err = runBatch(ctx, s, q.Keys, func(key string) string { return key + q.Value }, nil)
		r.Count = int64(counts.Done)
	case opGet:
		r.Record, err = s.Get(ctx, q.Key)
	case opForget:
		err = s.Forget(ctx, q.Key)
	case opResolve:
		err = s.Resolve(ctx, q.Key, []byte(q.Value))
	case opSweep:
		_, err = s.Sweep(ctx)
	case opCompact:
		err = s.Compact(ctx)
	case opCheck:
		err = s.Check(ctx)
	case opBackup:
		err = s.Backup(ctx, q.Path)
	case opInstall:
		err = install(q.Path, []byte(q.Value))
	case opPayments:
		r.Count = a.payments.Load()
	case opWork:
		err = work(s, q.Path, q.From)
	default:
		err = fmt.Errorf("unknown op %q", q.Op)
	}
	return err
}

func open(path string, shared bool, sweep time.Duration) (*idemstore.Store, error) {
	return idemstore.Open(path, &idemstore.Options{
		Shared: shared, SweepInterval: sweep, LockTimeout: patience, Logger: slog.New(slog.DiscardHandler),
	})
}

// install writes a file two new folders deep, and syncs it and its name.
func install(path string, content []byte) error {
	err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, content, 0o600))
	for range 4 {
		f, openErr := os.Open(path)
		err = errors.Join(err, openErr, f.Sync(), f.Close())
		path = filepath.Dir(path)
	}
	return err
}

func (q Request) options() (opts []idemstore.Option) {
	add := func(wanted bool, option idemstore.Option) {
		if wanted {
			opts = append(opts, option)
		}
	}
	add(q.TTL != 0, idemstore.WithTTL(q.TTL))
	add(q.Fingerprint != "", idemstore.WithFingerprint([]byte(q.Fingerprint)))
	add(q.Wait, idemstore.WithWait())
	add(q.Resume, idemstore.WithResume())
	add(q.Force, idemstore.WithForce())
	return opts
}

func runBatch(ctx context.Context, s *idemstore.Store, keys []string,
	do func(key string) string, progress func(string, error, idemstore.BatchCounts),
) (idemstore.BatchCounts, error) {
	return idemstore.Batch[string]{
		Key: func(key string) string { return key }, Workers: 2, Ahead: max(6, len(keys)/10), Progress: progress,
		Do: func(_ context.Context, _ *idemstore.Claim, key string) ([]byte, error) { return []byte(do(key)), nil },
	}.Run(ctx, s, func(yield func(string, error) bool) {
		for _, key := range keys {
			if !yield(key, nil) {
				return
			}
		}
	})
}

// pay is the trials' transaction: it files a receipt and counts it.
func pay(tx *idemstore.Tx, key, value string) error {
	n, err := total(tx)
	if err != nil {
		return err
	}
	return errors.Join(tx.Put("receipt/"+key, []byte(value)), tx.Put("total", []byte(strconv.Itoa(n+1))))
}

func total(tx *idemstore.Tx) (int, error) {
	text, err := tx.Get("total")
	if errors.Is(err, idemstore.ErrNotFound) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	return strconv.Atoi(string(text))
}

type pipes struct {
	io.Reader
	io.WriteCloser
}

func serveAgent() {
	if err := rpc.Register(new(Agent)); err != nil {
		panic(err)
	}
	rpc.ServeConn(pipes{os.Stdin, os.Stdout})
}

// A process is an Agent in a child. Besides being killable, it keeps maps of a
// FUSE file out of the server's process, where a page fault could deadlock.
type process struct {
	cmd    *exec.Cmd
	client *rpc.Client
	killed atomic.Bool
	stop   func() // kills it and waits until it has gone
}

func spawn(t *testing.T) *process {
	t.Helper()
	p := &process{cmd: self("agent")}
	p.cmd.Env = append(p.cmd.Env, "GORACE=halt_on_error=1")
	in, err := p.cmd.StdinPipe()
	require.NoError(t, err)
	out, err := p.cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, p.cmd.Start())
	p.client = rpc.NewClient(pipes{out, in})
	p.stop = sync.OnceFunc(func() {
		p.kill()
		if err := p.cmd.Wait(); p.cmd.ProcessState.Exited() {
			t.Errorf("a process ended before it was killed: %v", err)
		}
	})
	t.Cleanup(p.stop)
	return p
}

func (p *process) kill() {
	p.killed.Store(true)
	_ = p.cmd.Process.Kill() // fails only if it has gone
}

func (p *process) call(q Request) (r Reply) {
	if err := p.client.Call("Agent.Call", q, &r); err != nil {
		return Reply{Failure: failure(fmt.Errorf("%w: %w", errDied, err))}
	}
	return r
}

func (p *process) hasThread(id uint32) bool {
	_, err := os.Stat(fmt.Sprintf("/proc/%d/task/%d", p.cmd.Process.Pid, id))
	return err == nil
}
