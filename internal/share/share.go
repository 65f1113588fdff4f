// Package share decides when a process has a store's file: for as long as the store
// is open, or in turns with other processes.
package share

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/idemstore/idemstore/internal/storeerr"
)

// A File can be had by one process at a time. Its Try methods report false, with no
// error, if another process is in the way.
type File interface {
	TryCreate() (bool, error)
	// TryValidate checks, without changing anything, that the file is a store.
	TryValidate() (bool, error)
	TryAttach() (bool, error)
	// Suspend lets go of the file, for a short time. Detach lets go for longer.
	Suspend() error
	Detach() error
}

// Config says how to get at a file.
type Config struct {
	ReadOnly     bool
	LockTimeout  time.Duration // for a process that holds the file unshared
	ShareTimeout time.Duration // for other sharers
	Logger       *slog.Logger
	// Closing is closed before Drain is called.
	Closing <-chan struct{}
}

// A Use says what a file is held for.
type Use int

// The uses. The last two can be combined.
const (
	// Brief runs only the store's own code.
	Brief Use = 0
	// NoTimeout waits for the file however long it takes.
	NoTimeout Use = 1
	// Long lets other uses of this process in while it lasts, as it must if it runs
	// the caller's code.
	Long Use = 2
)

// An Access keeps a file attached while it is in use.
type Access interface {
	// Hold keeps the file in this process until Release. Holds that are not Long must
	// not nest, nor last while their goroutine waits for another's.
	Hold(ctx context.Context, use Use) error
	Release(use Use)

	// Drain waits for the holds under way, but not for Long ones: their code may be
	// what is closing the store.
	Drain()
	// TryLastHold reports, after Drain, whether the file could be had without waiting.
	TryLastHold() bool
	// Close lets go of the file for good.
	Close() error
}

// noTimeout is a timeout that never ends, not even when the store closes.
const noTimeout time.Duration = -1

// A patience bounds one wait. File locks offer no wait that can be cancelled, so
// every wait is a loop of tries and pauses.
type patience struct {
	ctx     context.Context
	closing <-chan struct{}
	start   time.Time
	timeout time.Duration
}

func (c *Config) patience(ctx context.Context, timeout time.Duration) patience {
	p := patience{ctx: ctx, closing: c.Closing, start: time.Now(), timeout: timeout}
	if timeout == noTimeout {
		p.closing = nil
	}
	return p
}

func (p patience) isSpent() bool { return p.timeout != noTimeout && time.Since(p.start) >= p.timeout }

// shortPause starts small, and levels off early.
func (p patience) shortPause() time.Duration {
	return min(200*time.Microsecond+time.Since(p.start)/4, 2*time.Millisecond)
}

// pause fails if the wait is over. why says what is being waited for.
func (p patience) pause(d time.Duration, why string) error {
	if p.isSpent() {
		return fmt.Errorf("%w: %s (waited %v)", storeerr.ErrLocked, why, time.Since(p.start).Round(time.Millisecond))
	}
	select {
	case <-time.After(d):
		return nil
	case <-p.ctx.Done():
		return p.ctx.Err()
	case <-p.closing:
		return storeerr.ErrClosed
	}
}

// poll calls try until it succeeds.
func (p patience) poll(why string, try func() (bool, error)) error {
	for {
		if ok, err := try(); ok || err != nil {
			return err
		}
		if err := p.pause(p.shortPause(), why); err != nil {
			return err
		}
	}
}

func create(file File, config Config) error {
	if config.ReadOnly {
		return nil
	}
	wait := config.patience(context.Background(), max(config.LockTimeout, config.ShareTimeout))
	return wait.poll("another process is creating it", file.TryCreate)
}

type exclusive struct{ file File }

// Exclusive attaches a file until Close. It creates it first, unless config is ReadOnly.
func Exclusive(file File, config Config) (Access, error) {
	if err := create(file, config); err != nil {
		return nil, err
	}
	wait := config.patience(context.Background(), config.LockTimeout)
	if err := wait.poll("another process, or another Open in this one, has the file", file.TryAttach); err != nil {
		return nil, errors.Join(err, file.Detach())
	}
	return exclusive{file}, nil
}

func (exclusive) Hold(context.Context, Use) error { return nil }
func (exclusive) Release(Use)                     {}
func (exclusive) Drain()                          {}
func (exclusive) TryLastHold() bool               { return true }
func (e exclusive) Close() error                  { return e.file.Detach() }
